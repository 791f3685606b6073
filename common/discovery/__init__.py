"""How masters and workers find each other."""
