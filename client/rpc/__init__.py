"""The client's calls to a master."""
