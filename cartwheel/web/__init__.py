"""The web UI: a client of the master, with pages rendered on the server."""
