"""Targets that are patch logs: a log directory or a Kafka topic. Start reading at `target.py`."""
