"""The master and the worker as long-running processes, wired to a way of finding each other."""
