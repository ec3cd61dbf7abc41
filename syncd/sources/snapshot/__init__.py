"""Loads RDF dumps before a log."""
