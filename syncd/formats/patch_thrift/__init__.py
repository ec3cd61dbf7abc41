"""The binary (Thrift) format of RDF Patch."""
