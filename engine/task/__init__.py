"""A task process: it passes records through the user's functions into an output."""
