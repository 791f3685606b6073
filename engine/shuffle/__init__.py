"""Run files, and merging them."""
