"""Starts, watches and stops task processes."""
