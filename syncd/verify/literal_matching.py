"""Compares typed literals, which a store may normalise or merge.

The store reports which of the log's lexical forms it matches. This module pairs them with
the terms that it returned, and computes which forms remain after the log's deletes.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from syncd import terms
from syncd.diff.quad_history import Change, replay_forms
from syncd.replication.literals.tracker import LiteralTracker
from syncd.stores.dialects import Dialect
from syncd.terms.geometries import GEOMETRY_SUFFIXES
from syncd.terms.literal_values import LiteralMerging, get_value_key
from syncd.verify.discrepancy import Discrepancy, DiscrepancyKind

_DECIMAL = f"^^<{terms.XSD}decimal>"
_SCALED = re.compile(rf'"(-?\d+)\.(\d+)"{re.escape(_DECIMAL)}')
_MAX_TRAILING_ZEROS = 21
_UTC_OFFSET = re.compile(r'[+-](?!00:00)\d\d:\d\d(?="\^\^<[^"]*$)')


@dataclass
class LiteralGroup:
    """The typed objects of one subject and predicate in one graph."""

    literals: LiteralTracker
    prefix: str
    """The common prefix of the quad lines, up to the object."""
    history: dict[str, list[Change]]
    """The log's changes to each term, in order."""
    stored: set[str]
    _matched_terms: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._dialect = self.literals.store.dialect
        self.added = {term for term, changes in self.history.items() if changes[-1].adds}
        self._deleted = self.history.keys() - self.added

    def list_unverified_lines(self) -> list[str]:
        """Return the quad lines whose presence must be queried."""
        queried = self.added - self.stored
        if self._deleted and self.stored - self._expected:
            queried |= self._deleted
        return [self.prefix + term for term in queried]

    def match_returned_forms(self, returned_forms: dict[str, str]) -> Iterator[str]:
        """Yield the unverified lines that Virtuoso has, given the terms that it returns."""
        # It unescapes "&amp;{" in XML.
        stored_terms = {self._get_key(t.replace("&{", "&amp;{")): t for t in self.stored}
        stored_terms |= {self._get_key(term): term for term in self.stored}
        for line in self.list_unverified_lines():
            term = line[len(self.prefix) :]
            key = self._get_key(term)
            stored = stored_terms.get(self._get_key(returned_forms.get(term, term)))
            if not (stored := stored or stored_terms.get(key)):
                continue
            # One stored term represents all of a value's forms, and must be one of them.
            forms = self._expected_by_key[key] if term in self._expected else []
            forms = [*forms, *(returned_forms[form] for form in forms if form in returned_forms)]
            if not forms or _get_type_and_offset(stored) in map(_get_type_and_offset, forms):
                self._matched_terms[term] = stored
                yield line

    def find_discrepancies(self, matched_lines: set[str]) -> Iterator[Discrepancy]:
        """Yield the discrepancies. `matched_lines` are the unverified lines that the store has."""
        present = [t for t in self.added if t in self.stored or self.prefix + t in matched_lines]
        undeleted = [term for term in self._deleted if self.prefix + term in matched_lines]
        stored_forms, inferred_terms = self._pair_with_stored([*present, *undeleted])
        for term in self._expected - {t for t in present if self._is_stored_exactly(t)}:
            yield Discrepancy.from_line(
                DiscrepancyKind.MISSING, self.prefix + term, self.history[term][-1].log
            )
        expected_stored_terms = {
            stored_forms[term] for term in self._expected.intersection(present)
        }
        extra = [
            Discrepancy.from_line(
                DiscrepancyKind.DELETED, self.prefix + term, self.history[term][-1].log
            )
            for term in undeleted
            if stored_forms[term] in self.stored and stored_forms[term] not in expected_stored_terms
        ]
        unknown = self.stored.difference(stored_forms.values())
        extra += [
            Discrepancy.from_line(DiscrepancyKind.UNKNOWN, self.prefix + term) for term in unknown
        ]
        uncertain = inferred_terms & self._expected
        for discrepancy in extra:
            equal_terms = self._expected_by_key[self._get_key(discrepancy.o)]
            yield discrepancy._replace(retained_objects=tuple(uncertain.union(equal_terms)))

    @cached_property
    def _expected(self) -> set[str]:
        """The terms of `added` that no delete of another form has removed."""
        expected = set(self.added)
        if self._deleted or any(len(changes) > 1 for changes in self.history.values()):
            for forms in _group_by_value(self.history, self._dialect.merging).values():
                if len(forms) > 1:
                    history = {form: self.history[form] for form in forms}
                    remaining = replay_forms(history, self.literals.equality == "value")
                    expected.difference_update(history.keys() - remaining)
        return expected

    @cached_property
    def _expected_by_key(self) -> defaultdict[str, list[str]]:
        return _group_by_value(self._expected, self._dialect.merging)

    def _get_key(self, term: str) -> str:
        return get_value_key(term, self._dialect.merging)

    def _is_stored_exactly(self, term: str) -> bool:
        is_accepted = term in self.stored or self.literals.allow_lossy_values
        return is_accepted or not self._dialect.describe_loss(term)

    def _pair_with_stored(self, matched_terms: list[str]) -> tuple[dict[str, str], set[str]]:
        """Map each term to its stored term; also return those paired by elimination."""
        stored_forms = {term: self._matched_terms.get(term, term) for term in matched_terms}
        normalized = sorted(term for term in matched_terms if stored_forms[term] not in self.stored)
        if not normalized or not self.stored:
            return stored_forms, set()
        if len(self.stored) == 1:
            return dict.fromkeys(matched_terms, *self.stored), set()
        unclaimed_terms, unpaired = self.stored.difference(stored_forms.values()), []
        stored_by_key = _group_by_value(sorted(self.stored), self._dialect.merging)
        for term in normalized:
            if candidates := stored_by_key[self._get_key(term)]:
                stored_forms[term] = min(
                    candidates, key=lambda candidate: candidate not in unclaimed_terms
                )
                unclaimed_terms.discard(stored_forms[term])
            else:
                unpaired.append(term)
        stored_forms.update(zip(unpaired, sorted(unclaimed_terms), strict=False))
        return stored_forms, set(unpaired)


def list_indistinguishable_terms(dialect: Dialect, term: str) -> list[str]:
    """Return the terms that the store distinguishes, but returns as `term`."""
    if dialect.hides_decimal_scale and (decimal := _SCALED.fullmatch(term)):
        whole, fraction = decimal[1], decimal[2].rstrip("0")
        scales = (f"{whole}.{fraction}{'0' * count}" for count in range(_MAX_TRAILING_ZEROS))
        return [term, *(f'"{lexical.rstrip(".")}"{_DECIMAL}' for lexical in scales)]
    return [term]


def _group_by_value(objects: Iterable[str], merging: LiteralMerging) -> defaultdict[str, list[str]]:
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for term in objects:
        groups[get_value_key(term, merging)].append(term)
    return groups


def _get_type_and_offset(term: str) -> tuple[str, list[str]]:
    """Return what Virtuoso keeps of a term besides its value."""
    datatype = "" if term.endswith(GEOMETRY_SUFFIXES) else term.rpartition('"')[2]
    return datatype, _UTC_OFFSET.findall(term)
