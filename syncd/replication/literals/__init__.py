"""Replicates typed literals as terms into stores that index them by value."""
