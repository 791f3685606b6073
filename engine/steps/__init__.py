"""Calls costly functions: in batches, many at once, at a rate, and again if they fail."""
