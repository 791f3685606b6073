"""Runs a job's flow, and turns it into stages."""
