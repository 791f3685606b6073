"""The master's connections to its workers."""
