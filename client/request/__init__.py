"""Turns what the user asked for into a request that a cluster can run."""
