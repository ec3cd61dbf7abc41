"""The LDES client, which captures a Linked Data Event Stream into a relay log."""
