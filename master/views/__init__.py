"""Read-only answers about jobs and the cluster."""
