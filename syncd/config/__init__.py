"""Validated settings, and the pipelines built from them."""
