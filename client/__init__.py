"""Builds the wheel, submits the job and waits for it."""
