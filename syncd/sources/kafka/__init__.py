"""Logs stored as Kafka topics."""
