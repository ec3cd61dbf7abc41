"""A pipeline's state directory: dead letters and run reports."""
