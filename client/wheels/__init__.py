"""Reads, writes and repacks wheels, and caches what was built."""
