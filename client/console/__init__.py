"""What the client prints: progress, summaries and tables."""
