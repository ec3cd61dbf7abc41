"""The Python API for replication. The commands call the same functions."""
