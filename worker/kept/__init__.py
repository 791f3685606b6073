"""The finished work that `--reuse` keeps, and takes in place of running a task."""
