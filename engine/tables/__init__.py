"""Pairs as a table: what its columns are called, and which types they have."""
