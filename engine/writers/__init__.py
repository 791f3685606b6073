"""The output formats whose columns have names. The kernel writes the others."""
