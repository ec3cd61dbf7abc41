"""Batches of whole transactions, whose net effect equals applying the transactions in order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from syncd.formats.packed_rows import PackedRows
from syncd.formats.sparql_update import NetChanges, compute_net_changes
from syncd.position import Position
from syncd.replication.cursor_record import SkipRecord
from syncd.terms import Row
from syncd.terms.literal_values import LiteralMerging

DEFAULT_BATCH_SIZE = 10_000
_MIN_PACKED_ROWS = 150_000


class BatchLimits(NamedTuple):
    """The limits at which a batch is closed. A transaction is never divided."""

    max_rows: int
    max_size: int
    """In characters, estimated."""
    max_grown_rows: int = 0
    """After each full batch `max_rows` doubles, up to this value."""
    merging: LiteralMerging = LiteralMerging.NONE
    """Which literals the target stores as one value."""


@dataclass(slots=True)
class BatchEntry:
    """One log entry, after the transformers."""

    rows: Sequence[Row]
    position: Position | None = None
    source: str = ""
    line: int = 0
    headers: Mapping[str, str] = field(default_factory=dict)
    """The patch headers in the source."""
    is_transaction: bool = True
    """False for an entry that only advances the position."""
    is_document: bool = False
    """It comes from an RDF document rather than a patch."""
    may_reject_rows: bool = False
    """Rows that the target refuses may be dead-lettered."""
    is_aborted: bool = False
    skip: SkipRecord | None = None
    uses_skolem_base: bool = False
    """Its blank nodes could collide with those of another pipeline in the same target."""
    bad_row_count: int = 0
    state_row_count: int = 0
    payload: Any = None
    """Whatever the target's sink collects in addition to `rows`."""

    @property
    def location(self) -> str:
        """The entry's location in the source, for error messages."""
        return f"the transaction at {self.source}, line {self.line}" if self.source else ""


class Batch:
    """Consecutive entries after the position `start`, which are committed together."""

    def __init__(self, start: Position | None, entries: list[BatchEntry]) -> None:
        self.start = start
        self.entries = entries
        self.payload: Any = None
        """Cached by `Target.prepare_batch`."""
        self.literal_styles: list[tuple[str, str, str | None]] | None = None
        """Cached by `LiteralTracker.scan_styles`."""
        self.lossy_value_count = 0

    @property
    def end(self) -> Position | None:
        """The position after the last entry."""
        return self.entries[-1].position if self.entries else self.start

    @cached_property
    def changes(self) -> NetChanges:
        """The net effect of all entries."""
        return compute_net_changes(chain.from_iterable(entry.rows for entry in self.entries))

    def pack_large_transaction(self) -> None:
        """Compress the rows of a single large entry, to free memory for its request."""
        entry = self.entries[0] if len(self.entries) == 1 else None
        if entry and len(entry.rows) >= _MIN_PACKED_ROWS and isinstance(entry.rows, list):
            source_rows, packed_rows = entry.rows, PackedRows(entry.rows)
            self.changes = NetChanges(
                *(packed_rows if rows == source_rows else PackedRows(rows) for rows in self.changes)
            )
            entry.rows = packed_rows
