"""The state that a versioned pipeline keeps in its target."""
