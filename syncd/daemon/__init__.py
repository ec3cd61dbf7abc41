"""Follows logs on a schedule, under systemd."""
