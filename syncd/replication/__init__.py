"""Replicates a log into a target. Start reading at `pipeline.py`."""
