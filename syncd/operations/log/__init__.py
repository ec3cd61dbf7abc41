"""Lists a log's transactions, derives its data at any point, and restores that data."""
