"""The HTTP server of `syncd serve`: RDF Delta's protocol over a directory of logs."""
