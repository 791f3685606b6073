"""Installs and caches the venvs that jobs run in."""
