"""Jobs that carry typed records from JSON Lines or Parquet into Parquet."""
