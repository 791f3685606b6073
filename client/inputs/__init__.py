"""Lists a job's input files, and uploads those that workers cannot see."""
