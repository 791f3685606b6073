"""Jobs, plans, tasks, failures and limits, defined once for every process."""
