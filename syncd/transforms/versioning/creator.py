"""`VersionObjectCreator`: the wrapper that writes versions."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING

from syncd.changes.base import RDFChanges
from syncd.changes.transactional import TransactionalChanges
from syncd.errors import ConfigError
from syncd.formats.packed_rows import PackedRows
from syncd.formats.transactions import share_terms
from syncd.terms import Row, TermError
from syncd.terms.blank_nodes import rename_in_term
from syncd.transforms.versioning import ordering, version_iris
from syncd.transforms.versioning.member_changes import MemberChangeSet, Members
from syncd.transforms.versioning.member_graphs import update_member_graphs
from syncd.transforms.versioning.member_replacement import replace_members
from syncd.transforms.versioning.property_paths import compile_property_path
from syncd.transforms.versioning.retention import RetainedVersions
from syncd.transforms.versioning.subject_index import SubjectCache, SubjectEntry
from syncd.transforms.versioning.version_index import MemoryIndex, VersionIndex
from syncd.transforms.versioning.version_iris import Timestamp
from syncd.transforms.versioning.version_state import MEMBER_OWNER, VERSION_OWNER, VersionProperties
from syncd.transforms.versioning.vocabulary import (
    DATE_TIME,
    DELETED_VERSIONS,
    EFFECTIVE_TIME,
    GENERATED_AT,
    INTEGER,
    SEQUENCE,
    TIME_OWNER,
    TOMBSTONE,
    TYPE,
    VERSION_OF,
    expand_iri,
)

if TYPE_CHECKING:
    from rdflib import Graph
    from rdflib.term import Node

    from syncd.transforms.versioning.existing import ExistingDataLoader

_DEFERRED_NAMESPACE = "syncd-loading"
_MIN_PACKED_ROWS = 100_000
_MAX_CACHED_SUBJECTS = 30_000
_SHARED_BLOCK_ROWS = 2000


class VersionObjectCreator(TransactionalChanges):
    """Writes one complete version of each member that a transaction changes, at its commit.

    IRIs are given in full or with a common prefix. By default the source's state is held in
    memory. If the changes do not start from an empty dataset, pass as `existing` the rdflib
    datasets that hold the members and their versions. If `other` raises, the transaction is
    discarded and may be sent again.
    """

    def __init__(
        self,
        other: RDFChanges,
        member_type: str | Iterable[str],
        *,
        date_observed_property: str | None = None,
        delimiter: str = "/",
        generated_at_property: str = GENERATED_AT,
        version_of_property: str = VERSION_OF,
        keep_state: bool = False,
        version_graph: str | None = None,
        keep_versions: int | None = None,
        existing: Graph | Iterable[Graph] | None = None,
        index: MemoryIndex | VersionIndex | None = None,
    ) -> None:
        super().__init__()
        self.other = other
        self.index = index or MemoryIndex()
        path = date_observed_property
        try:
            type_names = [member_type] if isinstance(member_type, str) else member_type
            self._types = frozenset(map(expand_iri, type_names))
            self._date_path = compile_property_path(str(path)) if path else None
            self._generated_at = expand_iri(generated_at_property)
            self._version_of = expand_iri(version_of_property)
            self._version_graph = expand_iri(version_graph) if version_graph else None
            if keep_versions is not None and keep_versions < 1:
                raise TermError(f"keep_versions is {keep_versions}, and must be at least 1")
        except TermError as error:
            message = f"invalid argument of VersionObjectCreator: {error}"
            raise ConfigError(message, code="invalid-versioning-argument") from None
        self._type_pairs = [f"{TYPE} {term}" for term in self._types]
        self._inverted_predicates = self._date_path.inverted_predicates if self._date_path else ()
        is_observed = bool(self._date_path and self._date_path.predicate == self._generated_at)
        self._properties = VersionProperties(self._generated_at, self._version_of, is_observed)
        self._delimiter = version_iris.escape_delimiter(delimiter)
        self._keep_state = keep_state
        self._keep_versions = keep_versions
        self._timestamp_header = ""
        self._has_patch_body = False
        """A transaction has ended since the last header, so the next header starts a patch."""
        if existing is not None:
            self._load_existing_graphs(existing)

    def start(self) -> None:
        """Start `other`."""
        self._timestamp_header = ""
        self.other.start()

    def finish(self) -> None:
        """End the last transaction, and finish `other`."""
        try:
            super().finish()
        finally:
            self.other.finish()

    def on_header(self, field: str, value: str) -> None:
        """Forward the header. A `timestamp` is the time of each transaction of its patch."""
        super().on_header(field, value)
        if self._has_patch_body:
            self._timestamp_header, self._has_patch_body = "", False
        if field == "timestamp":
            self._timestamp_header = value
        self.other.header_text(field, value)

    def txn_begin(self) -> None:
        """Begin a transaction, also in `other`."""
        super().txn_begin()
        self.other.txn_begin()

    def txn_abort(self) -> None:
        """Discard the transaction, also in `other`."""
        super().txn_abort()
        self._end_patch_transaction()
        self.other.txn_abort()

    def segment(self) -> None:
        """Forward the end of a segment."""
        self.other.segment()

    def add_prefix(self, g: Node | None, prefix: str, iri: str) -> None:
        """Forward the prefix binding."""
        self.other.add_prefix(g, prefix, iri)

    def delete_prefix(self, g: Node | None, prefix: str) -> None:
        """Forward the removal of the prefix."""
        self.other.delete_prefix(g, prefix)

    def txn_commit(self) -> None:
        """Commit the transaction, beginning one in `other` if none is open."""
        if not self._begun:
            self.other.txn_begin()
        super().txn_commit()

    def on_commit(self, rows: list[Row]) -> None:
        """Send the transformed `rows` to `other`, then update the index."""
        timestamp_header = self._timestamp_header
        self._end_patch_transaction()
        subjects = SubjectCache()
        subjects.table = self.index.table
        try:
            self.other.rows(self._transform_rows(rows, subjects, timestamp_header))
            self.other.txn_commit()
            subjects.save_entries()
        except BaseException as error:
            subjects.revert_evictions()
            if isinstance(error, sqlite3.Error):
                raise self.index.handle_error(error) from None
            raise
        self.index.on_commit()

    def _end_patch_transaction(self) -> None:
        self._has_patch_body = True
        # A pipeline repeats the header for each transaction, and does not signal a patch's end.
        if isinstance(self.index, VersionIndex):
            self._timestamp_header = ""

    def _transform_rows(
        self, rows: list[Row], subjects: SubjectCache, timestamp_header: str
    ) -> list[Row]:
        context = self.index.context
        replaces_members = context.is_full_state and context.loading_chunk is None
        if replaces_members:
            replacement = replace_members(rows, subjects, self._types)
            rows = replacement.rows
        source_rows: Sequence[Row] = rows
        if len(rows) >= _MIN_PACKED_ROWS:
            source_rows = PackedRows(rows)
            rows.clear()  # The caller also refers to the list.
        changes = MemberChangeSet(
            source_rows, subjects, self._type_pairs, self._inverted_predicates, replaces_members
        )
        members = changes.members
        if replaces_members:
            for member in replacement.relabelled:
                members.pop(member, None)
        if context.loading_chunk is not None and context.is_change_chunk:
            _defer_changed_members(members, context.loading_chunk, subjects)
            members = {}
        elif context.finalizing_chunk is not None and context.is_change_chunk:
            members |= _pop_changed_members(context.finalizing_chunk, subjects)
        elif context.loading_chunk is not None:
            _defer_members(members, context.loading_chunk, subjects)
            members = {}
        elif context.finalizing_chunk is not None:
            members |= _pop_deferred_members(context.finalizing_chunk, subjects)
        if self._version_graph:
            remaining_members = update_member_graphs(members, subjects)
            if not context.is_format_1:
                members |= remaining_members
        if self._keep_state:
            output = [*source_rows, *changes.orphan_deletes]
        else:
            output = changes.list_passthrough_rows()
        del changes, source_rows
        if context.read_stored_rows:
            self._create_loader(subjects).load_versions(context.read_stored_rows())
        if context.has_stored_versions:
            return output
        sorted_members: Iterable[tuple[SubjectEntry, dict[str, SubjectEntry]]] = members.items()
        if len(members) > 1:
            sorted_members = self._iterate_members(members, subjects, output)
        for member, descendants in sorted_members:
            if timestamp := self._find_timestamp(member, descendants, subjects, timestamp_header):
                version_rows = self._create_version(member, descendants, timestamp, subjects)
                if context.snapshot_time is None:
                    output += version_rows
                elif timestamp.instant > context.snapshot_time and (
                    context.is_change_chunk or not context.finalizing_chunk
                ):
                    # The count of deleted versions depends on the compacted history.
                    output += [row for row in version_rows if row[2] != DELETED_VERSIONS]
        return output

    def _iterate_members(
        self, members: Members, subjects: SubjectCache, output: list[Row]
    ) -> Iterator[tuple[SubjectEntry, dict[str, SubjectEntry]]]:
        """Yield `members` in order, while the caller appends their versions to `output`.

        To save memory, a large transaction's entries are evicted and read again, and equal terms
        in `output` become one object.
        """
        if len(subjects) <= _MAX_CACHED_SUBJECTS:
            yield from ((member, members[member]) for member in self._sort_members(members))
            return
        keys = "\n".join(map(attrgetter("key"), self._sort_members(members)))
        members.clear()
        subjects.evict_entries()
        shared_count = len(output)
        for key in keys.split("\n"):
            if len(subjects) > _MAX_CACHED_SUBJECTS:
                subjects.evict_entries()
            if len(output) - shared_count > _SHARED_BLOCK_ROWS:
                output[shared_count:] = share_terms(output[shared_count:])
                shared_count = len(output)
            graph, _, term = key.partition(" ")
            member = subjects[term, graph]
            yield member, subjects.find_descendants(member) if member.is_versioned else {}

    def _sort_members(self, members: Members) -> list[SubjectEntry]:
        """Return the order in which the versions of one IRI in several graphs are numbered."""
        if self._version_graph and not self.index.context.is_format_1:
            # Tombstones first, so that a member that moves to another graph still exists.
            return sorted(members, key=attrgetter("is_versioned", "key"))
        return sorted(members, key=attrgetter("key"))

    def _create_version(
        self,
        member: SubjectEntry,
        descendants: dict[str, SubjectEntry],
        timestamp: Timestamp,
        subjects: SubjectCache,
    ) -> list[Row]:
        """Return the rows that add a version of `member`, and that delete its expired ones."""
        base = version_iris.build_version_base(member.term, self._delimiter)
        graph, text = self._version_graph or member.graph, timestamp.text
        base_entry, instant = subjects[base, ""], ordering.format_instant(timestamp.instant)
        order = None
        if not self.index.context.is_format_1:
            order = ordering.append_version(base_entry, graph, instant, text)
        number = ordering.claim_number(base_entry.version_names, instant)
        version = version_iris.build_version_term(base, self._delimiter, text, number)
        if member.is_versioned:
            rows = _copy_state(member, descendants, version, graph)
            if owner := self._find_time_owner(member, timestamp):
                rows.append(("A", version, TIME_OWNER, owner, graph))
        else:
            rows = [("A", version, TYPE, TOMBSTONE, graph)]
        if order:
            rows.append(("A", version, EFFECTIVE_TIME, f'"{order.text}"^^{DATE_TIME}', graph))
            rows.append(("A", version, SEQUENCE, f'"{order.sequence}"^^{INTEGER}', graph))
        rows.append(("A", version, self._generated_at, f'"{text}"^^{DATE_TIME}', graph))
        rows.append(("A", version, self._version_of, member.term, graph))
        if self._keep_versions:
            retained = RetainedVersions(member.term, graph, subjects)
            retained.append_version(version, rows)
            rows += retained.delete_expired_versions(self._keep_versions)
        return rows

    def _find_time_owner(self, member: SubjectEntry, timestamp: Timestamp) -> str | None:
        """Return the object of `TIME_OWNER`, or `None` if a reader infers it correctly."""
        properties, prefix = self._properties, f"{self._generated_at} "
        is_stated = f'{prefix}"{timestamp.text}"^^{DATE_TIME}' in member.triples
        if not (is_stated or properties.is_generated_at_observed) or self.index.context.is_format_1:
            return None
        owner = MEMBER_OWNER if is_stated else VERSION_OWNER
        inferred_owner = properties.infer_time_owner(timestamp.instant, member.list_objects(prefix))
        return None if owner == inferred_owner else owner

    def _find_timestamp(
        self,
        member: SubjectEntry,
        descendants: dict[str, SubjectEntry],
        subjects: SubjectCache,
        timestamp_header: str,
    ) -> Timestamp | None:
        """Return the member's date, else `timestamp_header`, else the recorded time."""
        is_format_1 = self.index.context.is_format_1
        if member.is_versioned and self._date_path:
            values = self._date_path.evaluate(subjects, (member.term,), member.graph)
            if descendants and not (values or is_format_1):
                values = self._date_path.evaluate(subjects, descendants, member.graph)
            latest = None
            for value in values:
                timestamp = version_iris.parse_date_timestamp(value)
                if timestamp is None and not is_format_1:
                    timestamp = version_iris.parse_day(value)
                if timestamp and (latest is None or timestamp > latest):
                    latest = timestamp
            if latest:
                return latest
            self.index.count_undated_version(member.term)
        timestamp = None if is_format_1 else version_iris.parse_date_timestamp(timestamp_header)
        return timestamp or self.index.get_timestamp()

    def _load_existing_graphs(self, graphs: Graph | Iterable[Graph]) -> None:
        subjects = SubjectCache()
        subjects.table = self.index.table
        rows = self._create_loader(subjects).load_graphs(graphs)
        changes = MemberChangeSet(
            rows, subjects, self._type_pairs, self._inverted_predicates, False
        )
        if self._version_graph:
            update_member_graphs(changes.members, subjects)
        subjects.save_entries()

    def _create_loader(self, subjects: SubjectCache) -> ExistingDataLoader:
        from syncd.transforms.versioning.existing import ExistingDataLoader

        return ExistingDataLoader(
            subjects,
            self._properties,
            self._delimiter,
            has_version_graph=self._version_graph is not None,
            has_retention=self._keep_versions is not None,
        )


def _copy_state(
    member: SubjectEntry, descendants: dict[str, SubjectEntry], version: str, graph: str
) -> list[Row]:
    """Return the triples of `member` under the IRI `version`, with copies of its blank nodes."""
    rows: list[Row] = []
    copies = {}
    for label in descendants:
        copies[label] = version_iris.build_copied_node(version, label)
    for entry in (member, *descendants.values()):
        subject = copies.get(entry.term, version)
        for pair in entry.triples:
            p, _, o = pair.partition(" ")
            if "<_:" in o:
                o = copies.get(o) or _replace_labels(o, copies)
            rows.append(("A", subject, p, o, graph))
    return rows


def _replace_labels(term: str, copies: dict[str, str]) -> str:
    return rename_in_term(term, lambda label: copies.get(label, label))


def _defer_members(members: Members, part: int, subjects: SubjectCache) -> None:
    """Store the new `members` of a snapshot's `part`, to version them once it is fully loaded."""
    deferred_keys = subjects[f'"{part}"', _DEFERRED_NAMESPACE].triples
    for member in members:
        if not member.was_versioned:
            deferred_keys[member.key] = None


def _pop_deferred_members(part: int, subjects: SubjectCache) -> Members:
    deferred_keys = subjects[f'"{part}"', _DEFERRED_NAMESPACE].triples
    members = {}
    for key in list(deferred_keys):
        del deferred_keys[key]
        graph, _, term = key.partition(" ")
        if (member := subjects[term, graph]).is_versioned:
            members[member] = subjects.find_descendants(member)
    return members


def _defer_changed_members(members: Members, part: int, subjects: SubjectCache) -> None:
    """Store each of `members` under the first `part` of a large change that affects it."""
    deferred_keys = subjects[f'"{part}"', _DEFERRED_NAMESPACE].triples
    for member in members:
        if not (marker := subjects[member.key, _DEFERRED_NAMESPACE].triples):
            marker[str(part)] = deferred_keys[member.key] = None


def _pop_changed_members(part: int, subjects: SubjectCache) -> Members:
    """Return the members of `part`. A deleted one is included, and gets a tombstone."""
    deferred_keys = subjects[f'"{part}"', _DEFERRED_NAMESPACE].triples
    members = {}
    for key in list(deferred_keys):
        del deferred_keys[key]
        del subjects[key, _DEFERRED_NAMESPACE].triples[str(part)]
        graph, _, term = key.partition(" ")
        member = subjects[term, graph]
        members[member] = subjects.find_descendants(member) if member.is_versioned else {}
    return members
