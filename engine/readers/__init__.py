"""The input formats, which turn pieces of files into records."""
