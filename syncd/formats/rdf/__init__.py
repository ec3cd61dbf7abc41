"""RDF documents: N-Quads, Turtle, TriG, RDF/XML and JSON-LD."""
