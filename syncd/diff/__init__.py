"""Differences between sets of quads."""
