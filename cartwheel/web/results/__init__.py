"""A finished job's outputs: what its page shows of them, and the files that they download as."""
