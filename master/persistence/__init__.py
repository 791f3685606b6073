"""What the master keeps in its store: journals, reports, logs and published plugins."""
