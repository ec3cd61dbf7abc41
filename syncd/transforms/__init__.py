"""`RDFChanges` wrappers that transform transactions between a source and a store."""
