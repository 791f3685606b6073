"""A task process: it feeds records through the user's functions into an output."""
