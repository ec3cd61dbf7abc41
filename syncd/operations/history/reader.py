"""Reads the states of members, and their changes, from the versions in a store."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from syncd import terms
from syncd.errors import Unavailable, UsageError
from syncd.filesystem.external_sort import split_batches
from syncd.operations.history.catalog import VersionCatalog, VersionEntry
from syncd.stores.base import Store
from syncd.stores.paged_results import select_all, wrap_in_graph
from syncd.transforms.versioning import version_iris
from syncd.transforms.versioning.member_comparison import (
    Description,
    describe_node,
    list_properties,
)

_SUBJECTS_PER_QUERY = 100


class Version(NamedTuple):
    """A version with its triples."""

    entry: VersionEntry
    description: Description
    """The member as it was then, under its own IRI. Empty for a tombstone."""


class VersionChange(NamedTuple):
    """The difference between a version and its predecessor in the same graph."""

    entry: VersionEntry
    change: str
    added: list[str]
    deleted: list[str]


@dataclass
class HistoryReader:
    """Reads the versions that `catalog` lists from `store`, in batches."""

    store: Store
    catalog: VersionCatalog

    def read_states(self, time: datetime) -> Iterator[Version]:
        """Return each member's last version in each graph at `time`, including tombstones.

        Raises `UsageError` before any result if `keep-versions` may have deleted one of them.
        """
        oldest_entries = (e for entries in self.catalog for e in entries if e.deleted_count)
        limit = max(oldest_entries, default=None)
        if limit and time < limit.effective_time:
            earliest_time = limit.effective_time.isoformat()
            raise UsageError(
                f"--at {time.isoformat()} is before the oldest version of {limit.member} that "
                "keep-versions retained",
                code="history-not-retained",
                where=self.store.name,
                hint=f"Use --at {earliest_time} or later.",
            )
        return self._read_versions(
            entry for entries in self.catalog for entry in _select_latest_entries(entries, time)
        )

    def read_changes(self, since: datetime | None) -> Iterator[VersionChange]:
        """Yield the change that each version made, from the effective time `since` inclusive."""
        selected = (
            entry for entries in self.catalog for entry in _select_entries_since(entries, since)
        )
        member = ""
        states: dict[str, list[str]] = {}
        for entry, description in self._read_versions(selected):
            if entry.member != member:
                member, states = entry.member, {}
            before = [] if entry.deleted_count else states.get(entry.graph, [])
            after = states[entry.graph] = (
                list_properties(description, member) if description else []
            )
            if since is None or entry.effective_time >= since:
                first_change = "retained" if entry.deleted_count else "created"
                change = "deleted" if not after else "changed" if before else first_change
                yield VersionChange(
                    entry,
                    change,
                    _subtract_properties(after, before),
                    _subtract_properties(before, after),
                )

    def _read_versions(self, entries: Iterator[VersionEntry]) -> Iterator[Version]:
        for batch in split_batches(entries, _SUBJECTS_PER_QUERY):
            subjects = self._read_descriptions([(entry.graph, entry.name.term) for entry in batch])
            for entry in batch:
                yield self._build_version(entry, subjects[entry.graph])

    def _build_version(self, entry: VersionEntry, subjects: Description) -> Version:
        term = entry.name.term
        description = describe_node(subjects, term)
        if not description[term]:
            raise Unavailable(
                f"version {term} was deleted while the history was being read",
                code="version-deleted-during-read",
                where=self.store.name,
                hint="Run the command again.",
            )
        pairs = entry.properties.extract_member_pairs(
            entry.member, entry.name, description.pop(term)
        )
        return Version(entry, {entry.member: pairs, **description} if pairs else {})

    def _read_descriptions(self, roots: list[tuple[str, str]]) -> dict[str, Description]:
        """Fetch each graph and subject of `roots`, then their blank nodes, one level at a time."""
        graphs: dict[str, Description] = {}
        for graph, root in roots:
            graphs.setdefault(graph, {})[root] = []
        while roots:
            requested, roots = roots, []
            for batch in split_batches(requested, _SUBJECTS_PER_QUERY):
                keys = [version_iris.parse_copied_label(term) or term for _, term in batch]
                for index, p, o in self._read_triples(batch):
                    subjects = graphs[graph := batch[index][0]]
                    if label := version_iris.parse_copied_label(o):
                        if label not in subjects:
                            subjects[label] = []
                            roots.append((graph, o))
                        o = label
                    subjects[keys[index]].append((p, o))
        return graphs

    def _read_triples(self, subjects: list[tuple[str, str]]) -> list[tuple[int, str, str]]:
        """Return each subject as its index, since a result would relabel a blank node."""
        pattern = " UNION ".join(
            f"{{ {wrap_in_graph(self.store, graph, f'{subject} ?p ?o')} BIND({index} AS ?n) }}"
            for index, (graph, subject) in enumerate(subjects)
        )
        names = ["?n", "?p", "?o"]
        if self.store.dialect.native_template is not None:  # In Jena, <_:label> is a blank node.
            pattern += ' BIND(IF(isBlank(?o), STR(IRI(?o)), "") AS ?label)'
            names.append("?label")
        triples = set()
        for row in select_all(self.store, pattern, " ".join(names)):
            label = "label" in row and terms.parse_literal(row["label"]).lexical
            number = int(terms.parse_literal(row["n"]).lexical)
            triples.add(
                (number, row["p"], terms.format_unchecked_iri(label) if label else row["o"])
            )
        return sorted(triples)


def _select_latest_entries(entries: list[VersionEntry], time: datetime) -> list[VersionEntry]:
    """Return the last of one member's `entries` in each graph, at `time` inclusive."""
    return sorted({e.graph: e for e in entries if e.effective_time <= time}.values())


def _select_entries_since(
    entries: list[VersionEntry], since: datetime | None
) -> Iterable[VersionEntry]:
    """Return one member's `entries` from `since`, after their predecessor in each graph."""
    if since is None:
        return entries
    recent = [entry for entry in entries if entry.effective_time >= since]
    predecessors = {entry.graph: entry for entry in entries if entry.effective_time < since}
    graphs = {entry.graph for entry in recent}
    return [*(entry for entry in predecessors.values() if entry.graph in graphs), *recent]


def _subtract_properties(properties: list[str], removed: list[str]) -> list[str]:
    return list((Counter(properties) - Counter(removed)).elements())
