"""What the master, workers and task processes tell each other while a job runs."""
