"""Jobs whose time goes to their own functions: slow records, async calls and a model."""
