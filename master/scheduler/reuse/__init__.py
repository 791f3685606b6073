"""Plans a stage around the work that `--reuse` has kept."""
