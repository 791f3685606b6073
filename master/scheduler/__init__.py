"""The pure core: events go in, commands come out, and there is no I/O and no clock."""
