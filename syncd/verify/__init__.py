"""Compares a replica with its source, and repairs it."""
