"""What the scheduler knows about its jobs and workers. The decisions are one folder up."""
