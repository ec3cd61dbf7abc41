"""The text format of RDF Patch."""
