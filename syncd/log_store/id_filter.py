"""A compact filter that resolves most lookups by patch id without reading an index file."""

from array import array
from collections.abc import Iterable

_BUCKET_COUNT = 2**13


class IdFilter:
    """A set of 45-bit hashes of patch ids, in about four bytes an id."""

    def __init__(self) -> None:
        self._buckets = [array("i") for _ in range(_BUCKET_COUNT)]
        self.last_version = 0
        """The ids of all retained patches up to this version have been added."""

    def add_ids(self, patch_ids: Iterable[bytes]) -> None:
        """Add `patch_ids` to the set."""
        buckets = self._buckets
        for value in map(hash, patch_ids):
            buckets[value % _BUCKET_COUNT].append(value >> 32)

    def may_contain(self, patch_id: bytes) -> bool:
        """Return `False` only if `patch_id` was never added."""
        value = hash(patch_id)
        return value >> 32 in self._buckets[value % _BUCKET_COUNT]
