"""Reads the versions in a store: the states of members at a time, and their changes."""
