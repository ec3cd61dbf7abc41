"""SPARQL stores, remote and embedded. Each implements the `Store` protocol in `base`."""
