"""Finds the discrepancies between a store's quads and a log's history."""

from collections.abc import Iterable, Iterator

from syncd import terms
from syncd.diff.quad_history import Change, is_addition
from syncd.filesystem.external_sort import (
    align_batches,
    get_property_prefix,
    map_last_tags,
    select_property_lines,
)
from syncd.replication.literals.tracker import LiteralTracker
from syncd.replication.value_conflicts import may_have_lexical_variants
from syncd.stores.term_queries import find_lexical_forms, find_stored_quads
from syncd.verify.discrepancy import Discrepancy, DiscrepancyKind
from syncd.verify.literal_matching import LiteralGroup

_QUERY_BATCH_SIZE = 1024


class Comparison:
    """Merge-joins a sorted history with a store's sorted quads, querying for uncertain ones."""

    def __init__(self, literals: LiteralTracker, default_is_union: bool) -> None:
        self.quads = 0
        """The number of quads that the replayed log contains."""
        self._literals = literals
        self._store = literals.store
        self._default_is_union = default_is_union
        self._prefix = ""
        self._tags_by_term: dict[str, list[str]] = {}
        self._stored_terms: set[str] = set()
        self._literal_groups: list[LiteralGroup] = []
        self._unscanned_quads: list[Discrepancy] = []
        self._unverified_lines: list[str] = []

    def find_discrepancies(
        self, history: Iterable[str], stored: Iterable[str]
    ) -> Iterator[Discrepancy]:
        """Yield the discrepancies between tagged lines `history` and quad lines `stored`."""
        for tagged_lines, stored_lines in align_batches(history, stored, is_left_tagged=True):
            yield from self._compare_batch(tagged_lines, stored_lines)
            if len(self._unverified_lines) >= _QUERY_BATCH_SIZE:
                yield from self._query_unverified_lines()
        yield from self._compare_literal_group()
        yield from self._query_unverified_lines()

    def _compare_batch(
        self, tagged_lines: list[str], stored_lines: list[str]
    ) -> Iterator[Discrepancy]:
        last_tags = map_last_tags(tagged_lines)
        lines = list(last_tags)
        added_lines = [line for line, tag in last_tags.items() if is_addition(tag)]
        self.quads += len(added_lines)
        # The first and the last property may have a difference in another batch.
        boundary_lines = [*lines[:1], *lines[-1:], *stored_lines[:1], *stored_lines[-1:]]
        prefixes = {*map(get_property_prefix, boundary_lines)}
        if not lines == added_lines == stored_lines:
            added, stored = set(added_lines), set(stored_lines)
            for line in stored.union(lines) - (added & stored):
                prefix = get_property_prefix(line)
                if may_have_lexical_variants(line[len(prefix) :]):
                    prefixes.add(prefix)
                elif line in added or line in stored:
                    yield from self._classify_difference(line, last_tags.get(line), line in added)
        for prefix in sorted(prefixes):
            if prefix != self._prefix:
                yield from self._compare_literal_group()
                self._prefix, self._tags_by_term, self._stored_terms = prefix, {}, set()
            self._extend_literal_group(tagged_lines, stored_lines)

    def _extend_literal_group(self, tagged_lines: list[str], stored_lines: list[str]) -> None:
        start = len(self._prefix)
        for line in select_property_lines(tagged_lines, self._prefix):
            term, _, tag = line[start:].partition("\t")
            if may_have_lexical_variants(term):
                self._tags_by_term.setdefault(term, []).append(tag)
        for line in select_property_lines(stored_lines, self._prefix):
            if may_have_lexical_variants(term := line[start:]):
                self._stored_terms.add(term)

    def _classify_difference(
        self, line: str, tag: str | None, added: bool
    ) -> Iterator[Discrepancy]:
        if tag is None:
            yield Discrepancy.from_line(DiscrepancyKind.UNKNOWN, line)
            return
        discrepancy = Discrepancy.from_line(
            DiscrepancyKind.MISSING if added else DiscrepancyKind.DELETED,
            line,
            Change.from_tag(tag).log,
        )
        if added and self._default_is_union and not discrepancy.g:
            self._unscanned_quads.append(discrepancy)
            self._unverified_lines.append(line)
        else:
            yield discrepancy

    def _compare_literal_group(self) -> Iterator[Discrepancy]:
        """Compare the typed objects of the current property."""
        tags_by_term, stored = self._tags_by_term, self._stored_terms
        added = {term for term, tags in tags_by_term.items() if is_addition(tags[-1])}
        if added == stored and len(added) in (0, len(tags_by_term)):
            return
        history = {term: [*map(Change.from_tag, tags)] for term, tags in tags_by_term.items()}
        group = LiteralGroup(self._literals, self._prefix, history, stored)
        if lines := group.list_unverified_lines():
            self._literal_groups.append(group)
            self._unverified_lines += lines
        elif len(group.stored) != len(group.added):
            yield from group.find_discrepancies(set())

    def _query_unverified_lines(self) -> Iterator[Discrepancy]:
        if self._store.dialect.finds_all_literals:
            matched_lines = find_stored_quads(self._store, self._unverified_lines)
        else:
            literals = {line.rpartition("\t")[2] for line in self._unverified_lines}
            returned_forms = find_lexical_forms(self._store, filter(terms.is_literal, literals))
            matched_lines = {
                line
                for group in self._literal_groups
                for line in group.match_returned_forms(returned_forms)
            }
        for group in self._literal_groups:
            yield from group.find_discrepancies(matched_lines)
        yield from (
            discrepancy
            for discrepancy in self._unscanned_quads
            if discrepancy.line not in matched_lines
        )
        self._literal_groups, self._unscanned_quads, self._unverified_lines = [], [], []
