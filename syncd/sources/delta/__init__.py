"""Logs kept by an RDF Delta server."""
