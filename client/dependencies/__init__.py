"""Resolves a plugin's dependencies, and gets their wheels."""
