"""The jobs that run every day: reused work, partitioned tables and aggregates."""
