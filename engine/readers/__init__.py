"""The input formats, which turn ranges of files into records."""
