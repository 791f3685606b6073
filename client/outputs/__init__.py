"""Decides where a job's output goes, and receives it when the master cannot write there."""
