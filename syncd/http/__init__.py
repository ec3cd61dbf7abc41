"""The HTTP client, with authentication, response limits and redaction of secrets."""
