"""Reads and writes files: on a disk, in an object store or on the web."""
