"""Builds a plugin and its side files into wheels."""
