"""Stores the runs that tasks leave, and moves them between workers."""
