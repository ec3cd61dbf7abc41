"""The default style of each predicate's literals, which the cursor record stores.

The first style that the log uses for a predicate and a partition is the default. A value has at
most one form in that style, so nothing can collide until a second style appears.
"""

from functools import lru_cache
from hashlib import blake2b

StyleTable = dict[str, dict[str, str]]
"""By partition and style: the hashes of the predicates, separated by spaces, or "*" for all."""

_MIXED = "mixed"
_ALL_OTHERS = "*"
_MAX_LISTED_PREDICATES = 200


class MixedPredicates(dict[str, set[str]]):
    """Maps each predicate, on demand, to the partitions in which its styles are mixed."""

    def __init__(self, table: StyleTable) -> None:
        self._table = table

    def __missing__(self, predicate: str) -> set[str]:
        self[predicate] = {
            name for name in self._table if _has_mixed_forms(self._table, predicate, name)
        }
        return self[predicate]


def has_mixed_styles(table: StyleTable) -> bool:
    """Return whether any two literals of the log could have collided."""
    return any(_MIXED in styles for styles in table.values())


def _has_mixed_forms(table: StyleTable, predicate: str, partition: str) -> bool:
    """Return whether the log has added a literal that is not in the default style."""
    hashes = table.get(partition, {}).get(_MIXED, "")
    return hashes == _ALL_OTHERS or _hash_predicate(predicate) in hashes


def get_default_style(table: StyleTable, predicate: str, partition: str) -> str | None:
    """Return the style of the values that have no note, or `None` if there is none yet."""
    predicate_hash, fallback = _hash_predicate(predicate), None
    for style, hashes in table.get(partition, {}).items():
        if style != _MIXED:
            if predicate_hash in hashes:
                return style
            fallback = style if hashes == _ALL_OTHERS else fallback
    return fallback


def record_style(table: StyleTable, predicate: str, partition: str, style: str | None) -> None:
    """Update `table` for one added literal."""
    default_style = get_default_style(table, predicate, partition)
    if style is None or default_style not in (None, style):
        if _has_mixed_forms(table, predicate, partition):
            return
        style = _MIXED
    elif default_style:
        return
    styles = table.setdefault(partition, {})
    hashes = [*styles.get(style, "").split(), _hash_predicate(predicate)]
    styles[style] = _ALL_OTHERS if len(hashes) > _MAX_LISTED_PREDICATES else " ".join(hashes)


@lru_cache(maxsize=4096)
def _hash_predicate(predicate: str) -> str:
    """Predicates with equal hashes share a default style, which at worst costs notes."""
    return blake2b(predicate.encode(), digest_size=2).hexdigest()
