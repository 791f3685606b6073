"""A job's result as an Arrow table or a DataFrame."""
