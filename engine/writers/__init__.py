"""Writes pairs in each output format. model/job/formats.py lists the writers."""
