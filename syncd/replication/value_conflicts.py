"""Finds the transaction before which a batch must end."""

from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter

from syncd.terms import Row
from syncd.terms.literal_values import LiteralMerging, get_value_key

_Property = tuple[str, str, str]
"""A subject, a predicate and a graph."""

_get_subject = itemgetter(1)


def may_have_lexical_variants(term: str) -> bool:
    """Return whether `term` is a typed literal, or a triple term, which may contain one."""
    return term[-1] == ">" and (term[0] == '"' or term[1] == "<")


class LiteralConflictDetector:
    """Detects a delete of a value that the batch has added in another lexical form."""

    def __init__(self) -> None:
        self._terms: defaultdict[_Property, set[str]] = defaultdict(set)
        self._terms_by_key: dict[_Property, defaultdict[str, set[str]]] = {}
        self._unindexed: list[Sequence[Row]] = []
        self._subjects: set[str] = set()
        """Rows are indexed only once a delete has one of the batch's subjects."""

    def add_transaction(self, rows: Sequence[Row]) -> None:
        """Record a transaction of the batch."""
        self._unindexed.append(rows)
        self._subjects.update(map(_get_subject, rows))

    def has_conflict(self, rows: Sequence[Row], merging: LiteralMerging) -> bool:
        """Return whether `rows` delete a value that the batch adds in another form."""
        subjects = self._subjects
        deletes = [
            row
            for row in rows
            if row[0] == "D" and row[1] in subjects and may_have_lexical_variants(row[3])
        ]
        if not deletes or merging is LiteralMerging.NONE:
            return False
        self._index_rows(merging)
        return any(self._has_other_form((s, p, g), o, merging) for _, s, p, o, g in deletes)

    def _has_other_form(self, property_key: _Property, term: str, merging: LiteralMerging) -> bool:
        added = self._terms.get(property_key)
        if not added or (len(added) == 1 and term in added):
            return False
        if property_key not in self._terms_by_key:
            self._terms_by_key[property_key] = defaultdict(set)
            for other in added:
                self._terms_by_key[property_key][get_value_key(other, merging)].add(other)
        equal_terms = self._terms_by_key[property_key].get(get_value_key(term, merging), ())
        return any(other != term for other in equal_terms)

    def _index_rows(self, merging: LiteralMerging) -> None:
        for rows in self._unindexed:
            for op, s, p, o, g in rows:
                if o[-1] != ">" or not may_have_lexical_variants(o):
                    continue
                groups = [self._terms[s, p, g]]
                if (terms_by_key := self._terms_by_key.get((s, p, g))) is not None:
                    groups.append(terms_by_key[get_value_key(o, merging)])
                for group in groups:
                    (group.add if op == "A" else group.discard)(o)
        self._unindexed.clear()
