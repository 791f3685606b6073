"""What plugins are written against, and the loader that reads a plugin."""
