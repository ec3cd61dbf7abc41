"""Publishes the version objects of a log as a Linked Data Event Stream."""
