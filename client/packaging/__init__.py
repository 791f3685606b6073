"""Builds a plugin into a wheel, and divides its side files into pieces."""
