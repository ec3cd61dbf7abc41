"""Logs stored as files."""
