"""Venvs, task processes, and partitioning and serving runs."""
