"""Servers for tests and benchmarks, on loopback and free ports."""
