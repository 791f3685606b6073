"""Caches and transfers wheels, and finds the interpreters that can run them."""
