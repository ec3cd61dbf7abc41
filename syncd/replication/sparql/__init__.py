"""The SPARQL store as a replication target."""
