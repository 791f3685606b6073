"""A job's result as an Arrow table, a DataFrame, or a row at a time."""
