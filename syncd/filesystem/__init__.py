"""File system primitives: locks, atomic writes, decompression and external sorting."""
