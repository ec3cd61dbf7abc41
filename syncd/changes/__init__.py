"""The `RDFChanges` interface and its general implementations."""
