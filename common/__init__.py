"""What master, worker and client share."""
