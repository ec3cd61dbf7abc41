"""Positions in a log of numbered patches. The fingerprint is a hash of the patch's id."""

from hashlib import blake2b

from syncd import terms
from syncd.position import Position, SortKey
from syncd.sources.base import normalize_patch_id
from syncd.sources.message_offsets import format_sort_key

RESUME_STATE = {"kind": "delta"}
UNKNOWN_ID = terms.format_literal("")
"""The id term of a version that is not served, and that no served patch has as its `prev`."""


def create_position(sort_key: SortKey, id_term: str) -> Position:
    """Return the position at `sort_key`, which is in the patch with the id `id_term`."""
    patch_id, fingerprint = normalize_patch_id(id_term) or None, compute_fingerprint(id_term)
    return Position(sort_key, format_sort_key(sort_key), fingerprint, patch_id, RESUME_STATE)


def matches_id(position: Position, id_term: str) -> bool:
    """Return whether `id_term` may be the id of the patch at `position`."""
    fingerprints = {position.fingerprint, compute_fingerprint(id_term)}
    return len(fingerprints) == 1 or compute_fingerprint(UNKNOWN_ID) in fingerprints


def compute_fingerprint(id_term: str) -> str:
    """Return a hash that is the same for every form of one id."""
    return blake2b(normalize_patch_id(id_term).encode(errors="replace"), digest_size=8).hexdigest()
