"""Runs the command as `python -m syncd`."""

from syncd.cli import main

main()
