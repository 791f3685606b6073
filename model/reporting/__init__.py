"""What the master tells clients about jobs, workers and published plugins."""
