"""Keeps a connection to each worker on offer."""

from cartwheel.master.connections.worker import Links as ConnectionPool

__all__ = ["ConnectionPool"]
