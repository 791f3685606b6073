"""Pickles users' functions and values."""
