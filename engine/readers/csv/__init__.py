"""Reads CSV files, as people really save them."""
