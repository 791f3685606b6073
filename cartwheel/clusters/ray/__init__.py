"""The `ray` cluster: the usual master and workers, each in a process that a Ray actor looks after.

cluster.py  the only module that imports Ray. It runs in the client, and places the actors.
watcher.py  how the master's work stands, and scaling.py how many workers that calls for
bundle.py   Cartwheel and its libraries, as wheels for the nodes
node.py     the actors. They have only the standard library.
hosted.py   the master or worker itself, which learns of the others through its actor
"""
