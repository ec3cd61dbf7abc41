"""Turns state objects into version objects, as LDIO's Version Object Creator does."""

from syncd.transforms.versioning.creator import VersionObjectCreator
from syncd.transforms.versioning.version_index import VersionIndex

__all__ = ["VersionIndex", "VersionObjectCreator"]
