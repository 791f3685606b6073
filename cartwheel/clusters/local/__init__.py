"""The `local` cluster: a master and a worker in a child process."""
