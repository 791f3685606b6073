"""The `inline` cluster: the scheduler and the engine in the caller's own process."""
