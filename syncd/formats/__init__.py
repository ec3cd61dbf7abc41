"""Readers and writers of patches, RDF documents, SPARQL Update and SPARQL results."""
