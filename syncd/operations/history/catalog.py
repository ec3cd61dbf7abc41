"""Lists the versions in a store, by member and in log order."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from syncd import terms
from syncd.stores.base import Store
from syncd.stores.paged_results import stream_solutions, wrap_in_graph
from syncd.transforms.versioning import sqlite_connection, version_iris
from syncd.transforms.versioning.version_iris import Timestamp, VersionName
from syncd.transforms.versioning.version_state import VersionProperties
from syncd.transforms.versioning.vocabulary import DELETED_VERSIONS, EFFECTIVE_TIME, SEQUENCE

_SCHEMA = """CREATE TABLE versions (
    member, version, graph, version_of, effective_time, sequence, deleted_count
)"""
# A member's state may link to a shorter IRI with `version_of`, so the longest IRI is the owner.
_SELECT_VERSIONS = """
SELECT *, max(length(member)) FROM versions GROUP BY version, graph ORDER BY member
"""


class VersionEntry(NamedTuple):
    """A version without its triples. The entries of one member sort in log order."""

    effective_time: datetime
    sequence: int
    name: VersionName
    graph: str
    member: str
    properties: VersionProperties
    deleted_count: int
    """How many of the member's earlier versions `keep-versions` deleted, if this records it."""
    shares_timestamp: bool


class VersionCatalog:
    """The versions of `member`, or of all members if it is `None`, in a temporary database."""

    def __init__(
        self, store: Store, candidates: Iterable[VersionProperties], member: str | None
    ) -> None:
        self._member = member
        self._database = sqlite_connection.open_connection(None)
        self._database.execute(_SCHEMA)
        self._database.execute("BEGIN")
        self._properties: dict[str, VersionProperties] = {}
        """By the predicate `version_of`."""
        for properties in candidates:
            self._properties.setdefault(properties.version_of, properties)
        for properties in self._properties.values():
            rows = self._query_versions(store, properties)
            self._database.executemany("INSERT INTO versions VALUES (?,?,?,?,?,?,?)", rows)

    def __iter__(self) -> Iterator[list[VersionEntry]]:
        """Yield the entries of each member, oldest first."""
        for member, group in groupby(self._database.execute(_SELECT_VERSIONS), itemgetter(0)):
            if self._member in (None, member) and (
                entries := _parse_entries(group, self._properties)
            ):
                yield entries

    def close(self) -> None:
        """Delete the temporary database."""
        self._database.close()

    def _query_versions(
        self, store: Store, properties: VersionProperties
    ) -> Iterator[tuple[str, ...]]:
        pattern = (
            f"?v {properties.version_of} ?m OPTIONAL {{ ?v {EFFECTIVE_TIME} ?e }} "
            f"OPTIONAL {{ ?v {SEQUENCE} ?s }} OPTIONAL {{ ?v {DELETED_VERSIONS} ?d }} "
            "FILTER(isIRI(?v) && isIRI(?m))"
        )
        if self._member:
            pattern = f"?v {properties.version_of} {self._member} . {pattern}"
        for graph in ["?g", ""] if store.dialect.has_default_graph else ["?g"]:
            variables = f"?m ?v ?e ?s ?d {graph}"
            for row in stream_solutions(store, wrap_in_graph(store, graph, pattern), variables):
                if row["v"].startswith(row["m"][:-1]) and row["v"] != row["m"]:
                    ordering = (row.get(variable, "") for variable in "esd")
                    yield row["m"], row["v"], row.get("g", ""), properties.version_of, *ordering


def _parse_entries(
    rows: Iterable[tuple[str, ...]], properties: dict[str, VersionProperties]
) -> list[VersionEntry]:
    named_rows = [(name, row) for row in rows if (name := version_iris.parse_version(row[1]))]
    counts = Counter((name.instant, row[2]) for name, row in named_rows)
    entries = []
    for name, row in named_rows:
        member, _, graph, version_of, effective_time, sequence, deleted_count, _ = row
        timestamp = version_iris.parse_date_timestamp(effective_time) or Timestamp(
            name.instant, name.timestamp
        )
        entries.append(
            VersionEntry(
                effective_time=timestamp.instant,
                sequence=_parse_count(sequence) or 1,
                name=name,
                graph=graph,
                member=member,
                properties=properties[version_of],
                deleted_count=_parse_count(deleted_count),
                shares_timestamp=counts[name.instant, graph] > 1,
            )
        )
    return list(_clear_stale_counts(sorted(entries)))


def _clear_stale_counts(entries: list[VersionEntry]) -> Iterator[VersionEntry]:
    """Clear `deleted_count` where the predecessor exists, as after raising `keep-versions`."""
    version_counts: dict[str, int] = {}
    for entry in entries:
        earlier_count = version_counts.get(entry.graph, 0)
        version_counts[entry.graph] = max(earlier_count, entry.deleted_count) + 1
        yield entry if entry.deleted_count > earlier_count else entry._replace(deleted_count=0)


def _parse_count(term: str) -> int:
    text = terms.parse_literal(term).lexical if term.startswith('"') else ""
    return int(text) if text.isdecimal() else 0
