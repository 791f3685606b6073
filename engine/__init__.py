"""All that runs in a job's venv."""
