"""The cursors of a SPARQL target: in the store's state graph, or in memory."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from itertools import count
from typing import Protocol
from urllib.parse import quote, unquote

from syncd import terms
from syncd.errors import DataError, OutcomeUnknown, Refused, RequestTooLargeError, Unavailable
from syncd.formats.sparql_update import NetChanges, build_data_operations, format_quads
from syncd.replication.cursor_record import (
    CursorRecord,
    SkipRecord,
    create_reset_marker,
    is_reset_marker,
)
from syncd.replication.literals.notes import FormNotes
from syncd.replication.target import Cursor, CursorUpdate, Note
from syncd.stores.base import BulkLoadStore, Store, build_store_refusal_error
from syncd.stores.update_templates import ConditionalUpdate, UpdatePayload, UpdateTemplate
from syncd.terms import Row

DEFAULT_STATE_GRAPH = "urn:syncd:state"
MANIFEST = "<urn:syncd:manifest>"

_SUBJECT_PREFIX = "urn:syncd:pipeline:"
_CURSOR_PREDICATE = "<urn:syncd:cursor>"
_SKIP_PREDICATE = "<urn:syncd:skipped>"
_ENDED_EPOCH_PREDICATE = "<urn:syncd:endedEpoch>"
_STATE_PREDICATES = (_SKIP_PREDICATE, MANIFEST, _ENDED_EPOCH_PREDICATE, _CURSOR_PREDICATE)
_PAGE_SIZE = 500
_MAX_READ_ATTEMPTS = 3


class SparqlCursor(Cursor, Protocol):
    """A cursor that is updated by the same SPARQL request as the data."""

    @property
    def form_notes(self) -> FormNotes | None:
        """The pipeline's notes on lexical forms, if it has a state graph."""

    def prepare_request(
        self, update: CursorUpdate, payload: UpdatePayload, template: UpdateTemplate
    ) -> str:
        """Return the request that commits `payload` with `update`, or "" if none is needed."""

    def acknowledge_update(self, update: CursorUpdate) -> None:
        """Record that the store reported success for the request of `update`."""


class StoreCursor:
    """Implements `SparqlCursor` with triples about the pipeline `name` in `state_graph`."""

    durable = reaches_store = True

    def __init__(self, store: Store, name: str, state_graph: str = DEFAULT_STATE_GRAPH) -> None:
        self.name = name
        self._store = store
        self._graph = terms.format_iri(state_graph)
        encoded_name = quote(name, safe="", errors="surrogateescape")
        self._subject = terms.format_iri(_SUBJECT_PREFIX + encoded_name)
        self.form_notes = FormNotes(store, self._graph, self._subject)

    def read_records(self) -> list[CursorRecord]:
        """Return all the pipeline's records, lowest first. A reset marker hides them all."""
        try:
            records = _parse_records(self.read_notes(_CURSOR_PREDICATE))
        except DataError:  # A torn read can return a wrong value once; an invalid one persists.
            records = _parse_records(self.read_notes(_CURSOR_PREDICATE))
        if len(records) > 1:  # Any of them may be copied, and must then have the maximum.
            upgraded_at = max(filter(None, (r.upgraded_at for r in records)), default=None)
            records = [replace(record, upgraded_at=upgraded_at) for record in records]
        return sorted(records, key=lambda record: (record.sort_key, record.token))

    def create_record(self, record: CursorRecord) -> None:
        """Write `record` if the pipeline has no record."""
        try:
            if marker := next(filter(is_reset_marker, self.read_notes(_CURSOR_PREDICATE)), None):
                self._replace_reset_marker(marker, record)
            else:
                self._insert_first_record(record)
        except Refused as refusal:
            raise build_store_refusal_error(refusal, self._store.name) from None

    def _replace_reset_marker(self, marker: str, record: CursorRecord) -> None:
        """Also delete whatever requests that overlapped the reset have left."""
        guard_row, payload = (
            self._build_note_row((_CURSOR_PREDICATE, marker)),
            UpdatePayload("", ""),
        )
        update = ConditionalUpdate(
            guard_row, [self.build_record_row(record)], payload, self._read_state_rows()
        )
        try:
            self._store.update(self._store.dialect.template.build_guarded(update))
        except (Refused, OutcomeUnknown):
            if marker in self.read_notes(_CURSOR_PREDICATE):  # Otherwise the guard was stale.
                raise

    def _insert_first_record(self, record: CursorRecord) -> None:
        # Virtuoso ignores a FILTER NOT EXISTS that is the only pattern.
        update = (
            f"INSERT {{{format_quads([self.build_record_row(record)])}\n}}\n"
            f"WHERE {{ {{ SELECT (COUNT(*) AS ?n) {{ {self._build_pattern(_CURSOR_PREDICATE)} }} }}"
            " FILTER(?n = 0) }"
        )
        if rows := self._read_state_rows([_ENDED_EPOCH_PREDICATE]):  # Of a lost cursor.
            update = f"DELETE {{{format_quads(rows)}\n}}\n{update}"
        self._store.update(update)

    def prepare_request(
        self, update: CursorUpdate, payload: UpdatePayload, template: UpdateTemplate
    ) -> str:
        """Return the conditional request that commits `payload` with `update`."""
        inserted_rows = [
            self.build_record_row(update.new),
            *map(self.build_record_row, update.skips),
        ]
        inserted_rows += map(self._build_note_row, update.added_notes)
        deleted_rows = [*map(self._build_note_row, update.deleted_notes)]
        deleted_rows += map(self.build_record_row, update.superseded)
        guard_row = self.build_record_row(update.guard)
        guard_filter = ""
        if not self._store.is_exclusive:
            ended_epochs = {record.epoch for record in update.superseded} - {update.new.epoch}
            inserted_rows += map(self._build_epoch_end_row, sorted(ended_epochs))
            if update.is_chained:
                # One exact quad: a search for other records would scan Oxigraph's deleted keys.
                quad = format_quads([self._build_epoch_end_row(update.guard.epoch)])
                guard_filter = f"\nFILTER NOT EXISTS {{{quad} }}"
        return template.build_guarded(
            ConditionalUpdate(guard_row, inserted_rows, payload, deleted_rows, guard_filter)
        )

    def begin_epoch(self, record: CursorRecord) -> None:
        """Add `record` with no guard, and end the preceding epoch, which stops its chains."""
        rows = [self.build_record_row(record)]
        if not self._store.is_exclusive:
            rows.append(self._build_epoch_end_row(record.epoch - 1))
        self._store.update(" ;\n".join(build_data_operations(NetChanges([], rows))))

    def acknowledge_update(self, update: CursorUpdate) -> None:
        """Do nothing: only `read` shows whether the update was applied."""

    def read_skips(self) -> list[SkipRecord]:
        """Return the skipped transactions, oldest first."""
        skips = map(SkipRecord.from_literal, self.read_notes(_SKIP_PREDICATE))
        return sorted(skips, key=lambda skip: skip.time)

    def read_other_pipelines(self) -> list[tuple[str, CursorRecord]]:
        """Return the records of the store's other pipelines, with their names."""
        return _read_cursor_records(self._store, self._graph, self._subject)

    def delete_records(self) -> bool:
        """Delete the records, skips and manifest. Return whether there were any.

        On a server, a concurrent request may commit a record at any later time. That record would
        become the cursor, and cleared data would never be replayed, so a marker voids it.
        """
        store = self._store
        with store.hold_lock() if isinstance(store, BulkLoadStore) else nullcontext():
            if rows := self._read_state_rows():
                operations = [*build_data_operations(NetChanges(rows, []), 1000)]
                if not store.is_exclusive:
                    marker_row = self._build_note_row((_CURSOR_PREDICATE, create_reset_marker()))
                    operations[:0] = build_data_operations(NetChanges([], [marker_row]))
                store.update(" ;\n".join(operations))
        return not all(is_reset_marker(row[3]) for row in rows)

    def read_notes(self, predicate: str) -> set[str]:
        """Return the pipeline's values of `predicate`, in pages if the store limits results."""
        query = f"SELECT ?o WHERE {{ {self._build_pattern(predicate)} }}"
        try:
            return {row["o"] for row in _select_bound(self._store, query, "o")}
        except RequestTooLargeError:
            if predicate == _CURSOR_PREDICATE:  # Records must come from one consistent read.
                raise
        values: set[str] = set()
        page_query = f"SELECT ?o WHERE {{ {{ {query} ORDER BY ?o }} }} LIMIT {_PAGE_SIZE}"
        for offset in count(0, _PAGE_SIZE):
            if not (page := _select_bound(self._store, f"{page_query} OFFSET {offset}", "o")):
                break
            values.update(row["o"] for row in page)
        return values

    def build_record_row(self, record: CursorRecord | SkipRecord) -> Row:
        """Return the quad that stores `record`."""
        predicate = _CURSOR_PREDICATE if isinstance(record, CursorRecord) else _SKIP_PREDICATE
        return self._build_note_row((predicate, record.term))

    def _read_state_rows(self, predicates: Iterable[str] = _STATE_PREDICATES) -> list[Row]:
        return [
            ("D", self._subject, predicate, value, self._graph)
            for predicate in predicates
            for value in self.read_notes(predicate)
        ]

    def _build_epoch_end_row(self, epoch: int) -> Row:
        return self._build_note_row((_ENDED_EPOCH_PREDICATE, terms.format_literal(str(epoch))))

    def _build_pattern(self, predicate: str) -> str:
        return f"GRAPH {self._graph} {{ {self._subject} {predicate} ?o }}"

    def _build_note_row(self, note: Note) -> Row:
        return ("A", self._subject, *note, self._graph)


class MemoryCursor:
    """Implements `SparqlCursor` in memory: requests hold only data, and responses are trusted.

    A dry run starts from the state of `stored_cursor`.
    """

    durable = False

    def __init__(self, stored_cursor: StoreCursor | None = None, reaches_store: bool = True):
        self.reaches_store = reaches_store
        self._stored_cursor = stored_cursor
        self.form_notes = stored_cursor.form_notes if stored_cursor else None
        self._records: list[CursorRecord] | None = None

    def read_records(self) -> list[CursorRecord]:
        """Return the records in memory."""
        if self._records is None:
            self._records = self._stored_cursor.read_records()[:1] if self._stored_cursor else []
        return self._records

    def create_record(self, record: CursorRecord) -> None:
        """Replace the records by `record`."""
        self._records = [record]

    def delete_records(self) -> bool:
        """Delete the records in memory. Return false, since none was stored."""
        self._records = []
        return False

    def prepare_request(
        self, update: CursorUpdate, payload: UpdatePayload, template: UpdateTemplate
    ) -> str:
        """Return the unconditional request for `payload`."""
        return template.build_unguarded(payload)

    def acknowledge_update(self, update: CursorUpdate) -> None:
        """Apply `update` to the records in memory."""
        remaining = [record for record in self.read_records() if record not in update.superseded]
        self._records = [*remaining, update.new]

    def read_skips(self) -> list[SkipRecord]:
        """Return the skips of the stored cursor, if there is one."""
        return self._stored_cursor.read_skips() if self._stored_cursor else []

    def read_notes(self, predicate: str) -> set[str]:
        """Return the notes of the stored cursor, if there is one."""
        return self._stored_cursor.read_notes(predicate) if self._stored_cursor else set()

    def read_other_pipelines(self) -> list[tuple[str, CursorRecord]]:
        """Return the other pipelines in the stored cursor's store, if there is one."""
        return self._stored_cursor.read_other_pipelines() if self._stored_cursor else []


def list_cursors(store: Store, state_graph: str) -> list[tuple[str, CursorRecord]]:
    """Return each cursor record in `state_graph`, with its pipeline's name."""
    return _read_cursor_records(store, terms.format_iri(state_graph))


def _read_cursor_records(
    store: Store, graph: str, excluded_subject: str | None = None
) -> list[tuple[str, CursorRecord]]:
    query = f"SELECT ?s ?o WHERE {{ GRAPH {graph} {{ ?s {_CURSOR_PREDICATE} ?o }} }}"
    literals: dict[str, set[str]] = {}
    for row in _select_bound(store, query, "s", "o"):
        literals.setdefault(row["s"], set()).add(row["o"])
    return [
        (unquote(subject[1:-1].removeprefix(_SUBJECT_PREFIX)), record)
        for subject in literals
        if subject != excluded_subject
        for record in _parse_records(literals[subject])
    ]


def _parse_records(literals: set[str]) -> list[CursorRecord]:
    if any(map(is_reset_marker, literals)):
        return []
    return [*map(CursorRecord.from_literal, literals)]


def _select_bound(store: Store, query: str, *variables: str) -> list[dict[str, str]]:
    """Retry if one of `variables` is unbound, as on Virtuoso during a concurrent write."""
    for _ in range(_MAX_READ_ATTEMPTS):
        solutions = store.select(query)
        if all(name in solution for solution in solutions for name in variables):
            return solutions
    raise Unavailable(
        f"{_MAX_READ_ATTEMPTS} reads of the cursor were inconsistent: a value is missing",
        code="inconsistent-cursor-read",
        where=store.name,
        hint="Try again.",
    )
