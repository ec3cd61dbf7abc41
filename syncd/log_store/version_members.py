"""Extracts the version objects that one patch adds. The result depends on that patch alone."""

import sqlite3
from collections.abc import Generator, Iterable
from contextlib import closing
from datetime import datetime
from itertools import chain, groupby
from operator import itemgetter
from typing import NamedTuple, Self

from syncd import terms
from syncd.errors import Unavailable
from syncd.formats.registry import read_events
from syncd.log_store.patches import REPAIR_HEADER
from syncd.log_store.reader import LogReader
from syncd.log_store.version_properties import (
    DATE_OBSERVED_HEADER,
    DEFAULT_PROPERTIES,
    GENERATED_AT_HEADER,
    VERSION_OF_HEADER,
    DeclaredProperties,
)
from syncd.sources.delta.snapshot import PART_HEADER
from syncd.transforms.versioning.version_iris import (
    VersionName,
    parse_date_timestamp,
    parse_version,
)
from syncd.transforms.versioning.version_state import MEMBER_OWNER, VersionProperties
from syncd.transforms.versioning.vocabulary import (
    BOOKKEEPING,
    EFFECTIVE_TIME,
    SEQUENCE,
    TIME_OWNER,
    TOMBSTONE,
    TYPE,
)

SEQUENCE_NUMBERS_PER_PATCH = 10**7
"""A patch has at most 20 million rows, and a version at least three."""
_VERSION_MARKERS = (DEFAULT_PROPERTIES[VERSION_OF_HEADER].encode(), VERSION_OF_HEADER.encode())

Pair = tuple[str, str]
"""A predicate and an object."""


class DividedSnapshotError(Exception):
    """A patch is one part of another log's snapshot, so its versions may be incomplete."""


class Member(NamedTuple):
    """A version object."""

    name: VersionName
    entity: str
    graph: str
    metadata: list[Pair]
    """The pairs that the version has in addition to the entity's state."""
    triples: list[tuple[str, str, str]]
    """The state of `entity` and of its blank nodes. Empty for a tombstone."""


class CommittedMember(NamedTuple):
    """A version object, with its position in the log."""

    sequence: int
    commit_time: datetime
    member: Member


def read_members(log: LogReader, first: int, last: int) -> Generator[CommittedMember, None, None]:
    """Yield the members of the patches from version `first` to `last`, in log order."""
    with MemberExtractor() as extractor:
        for version, chunks in enumerate(log.read_patches(first, last), first):
            if _may_have_versions(chunks):
                commit_time = log.describe_version(version).timestamp
                assert commit_time
                patch = chain.from_iterable(log.read_patches(version, version))
                first_sequence = version * SEQUENCE_NUMBERS_PER_PATCH
                with closing(extractor.extract_members(patch)) as members:
                    for sequence, member in enumerate(members, first_sequence):
                        yield CommittedMember(sequence, commit_time, member)


def _may_have_versions(chunks: Iterable[bytes]) -> bool:
    """Search the text, so that a patch of other data is not parsed."""
    overlap, text = max(map(len, _VERSION_MARKERS)), b""
    for chunk in chunks:
        text = text[-overlap:] + chunk
        if any(marker in text for marker in _VERSION_MARKERS):
            return True
    return False


class MemberExtractor:
    """Groups the rows of a patch in a temporary database, so they may be in any order."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # It spills to a temporary file once it is large.
        self._database.execute("CREATE TABLE quads (s, g, p, o)")
        self._database.execute("CREATE INDEX subjects ON quads (s, g)")
        self._properties = DeclaredProperties()
        self._is_snapshot_part = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def extract_members(self, chunks: Iterable[bytes]) -> Generator[Member, None, None]:
        """Yield the versions in the patch `chunks`. Those of one entity are in history order."""
        try:
            self._load_patch(chunks)
            predicates = self._properties.list_predicates(VERSION_OF_HEADER)
            query = (
                f"SELECT o, s, g FROM quads WHERE p IN ({', '.join('?' * len(predicates))}) "
                "AND instr(s, substr(o, 1, length(o) - 1)) = 1 GROUP BY o, s, g ORDER BY o, s, g"
            )
            with closing(self._database.execute(query, predicates)) as links:
                for _, entity_links in groupby(links, itemgetter(0)):
                    if self._is_snapshot_part:
                        if any(parse_version(link[1]) for link in entity_links):
                            raise DividedSnapshotError
                        continue
                    members = (self._read_member(*link) for link in entity_links)
                    yield from _sort_history([member for member in members if member])
        except sqlite3.OperationalError as error:
            raise Unavailable(
                f"cannot write temporary files: {error}", code="temporary-file-failed"
            ) from None

    def _load_patch(self, chunks: Iterable[bytes]) -> None:
        self._database.execute("DELETE FROM quads")
        self._properties, self._is_snapshot_part = DeclaredProperties(), False
        for kind, value, _, _ in read_events(chunks):
            if kind == "ROWS":
                quads = [(s, g, p, o) for op, s, p, o, g in value if op == "A"]
                self._database.executemany("INSERT INTO quads VALUES (?, ?, ?, ?)", quads)
            elif kind == "H" and value[0] == REPAIR_HEADER:
                return
            elif kind == "H" and value[0] == PART_HEADER:
                self._is_snapshot_part = True
            elif kind == "H":
                self._properties.add_header(value[0], value[1])

    def _read_pairs(self, subject: str, graph: str) -> list[Pair]:
        query = "SELECT p, o FROM quads WHERE s = ? AND g = ? ORDER BY rowid"
        return self._database.execute(query, (subject, graph)).fetchall()

    def _read_member(self, entity: str, version: str, graph: str) -> Member | None:
        """Return `None` unless `version` has a version's IRI and time, and belongs to `entity`."""
        if not (name := parse_version(version)):
            return None
        pairs = self._read_pairs(version, graph)
        links = [
            (p, o)
            for predicate in self._properties.list_predicates(VERSION_OF_HEADER)
            for p, o in pairs
            if p == predicate and o != version and version.startswith(o[:-1])
        ]
        times = [
            (p, o)
            for predicate in self._properties.list_predicates(GENERATED_AT_HEADER)
            for p, o in reversed(pairs)
            if p == predicate and name.matches_time(o)
        ]
        # The state may link to a shorter IRI with the same predicate.
        link = max(links, key=lambda pair: len(pair[1]), default=None)
        if not (times and link and link[1] == entity):
            return None
        metadata = [link, times[0]]
        for pair in metadata:
            pairs.remove(pair)  # A second occurrence is part of the state.
        metadata += [pair for pair in pairs if pair[0] in (EFFECTIVE_TIME, SEQUENCE)]
        state = [pair for pair in dict.fromkeys(pairs) if pair[0] not in BOOKKEEPING]
        if state == [(TYPE, TOMBSTONE)]:
            return Member(name, entity, graph, metadata + state, [])
        if times[0] not in state and self._is_time_stated(name, link[0], times[0][0], pairs):
            state.append(times[0])  # A snapshot has each quad once.
        triples = [(entity, p, o) for p, o in state]
        visited_nodes = set()
        for _, _, node in triples:  # The list grows during the loop.
            if terms.is_blank(node) and node not in visited_nodes:
                visited_nodes.add(node)
                triples += [(node, p, o) for p, o in dict.fromkeys(self._read_pairs(node, graph))]
        return Member(name, entity, graph, metadata, triples)

    def _is_time_stated(
        self, name: VersionName, version_of: str, generated_at: str, pairs: list[Pair]
    ) -> bool:
        """Return whether the entity itself states the `generated_at` triple of its version."""
        is_observed = generated_at in self._properties.list_predicates(DATE_OBSERVED_HEADER)
        properties = VersionProperties(generated_at, version_of, is_observed)
        values = (o for p, o in pairs if p == generated_at)
        owner = dict(pairs).get(TIME_OWNER) or properties.infer_time_owner(name.instant, values)
        return owner == MEMBER_OWNER


def _sort_history(members: list[Member]) -> list[Member]:
    """Sort one entity's versions. A graph that it has left precedes a graph that it is in."""
    if len(members) > 1:
        members.sort(key=_get_history_key)
        exists_in_graph = {member.graph: bool(member.triples) for member in members}
        members.sort(key=lambda member: exists_in_graph[member.graph])
    return members


def _get_history_key(member: Member) -> tuple[datetime, int, str, VersionName]:
    values = dict(member.metadata)
    effective_time = parse_date_timestamp(values.get(EFFECTIVE_TIME, "")) or member.name
    sequence = values.get(SEQUENCE, "")  # A longer canonical integer is greater.
    return effective_time.instant, len(sequence), sequence, member.name
