"""Detects that a versioned pipeline is about to read a log whose start was trimmed.

An index built from such a log lacks the older members, whose changes would get no version.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from syncd.errors import DataError, UsageError
from syncd.position import Position, SortKey
from syncd.remedies import Remedy, RunCommand, SeekCursor
from syncd.replication.cursor_record import CursorRecord, decode_note, encode_note
from syncd.replication.provenance.times import WriteNotes
from syncd.replication.target import Cursor
from syncd.sources.base import LogEntry, PatchSource
from syncd.sources.delta.snapshot import is_in_snapshot

PREDICATE = "<urn:syncd:logStart>"
_SNAPSHOT_ARGUMENTS = ("--snapshot", "FILE", "--start-at", "POSITION")
RESTART_REMEDIES: tuple[Remedy, ...] = (
    RunCommand(
        "reset",
        ("--clear", "GRAPH", *_SNAPSHOT_ARGUMENTS),
        purpose="To delete the versions and start again from a dump of the source",
    ),
    RunCommand("sync", _SNAPSHOT_ARGUMENTS, purpose="Then"),
)
_ACCEPT_NEW_LOG = RunCommand(
    "sync",
    ("--accept-change",),
    purpose="If it is a new log of an initially empty dataset, set an empty version-graph, then",
)


class LogStartRecord(NamedTuple):
    """What the store knows about the log that its versions came from. It survives `reset`."""

    first_key: str | None = None
    """The position key of the first transaction; `None` if only format 1 has read it."""
    upgraded_at: SortKey | None = None
    last_position: dict[str, Any] | None = None
    """The cursor position before the latest `reset` or `seek`."""
    has_foreign_versions: bool = False
    """The store held versions before this pipeline read its first transaction."""

    def to_literal(self) -> str:
        """Return the stored literal."""
        return encode_note(
            {
                "first_key": self.first_key,
                "upgraded_at": self.upgraded_at,
                "last_position": self.last_position,
                "has_foreign_versions": self.has_foreign_versions,
            }
        )

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "LogStartRecord":
        """Parse the fields of the stored literal."""
        upgraded_at = fields["upgraded_at"] and tuple(fields["upgraded_at"])
        return cls(
            fields["first_key"],
            upgraded_at,
            fields["last_position"],
            fields["has_foreign_versions"],
        )


@dataclass
class LogStart:
    """Compares the log's first transaction with the one that the store has recorded."""

    cursor: Cursor
    log: PatchSource
    has_versions: Callable[[], bool] = lambda: True
    accept_change: bool = False
    has_versions_in_version_graph: Callable[[], bool] = lambda: False

    def __post_init__(self) -> None:
        self._literals: set[str] = set()
        self._stored: LogStartRecord | None = None
        self._current = LogStartRecord()
        self.cursor_record = CursorRecord(0, None, {})
        """The lowest one, as last read."""
        self.upgraded_at: SortKey | None = None
        """Transactions up to this rank are versioned by the rules of format 1."""

    @property
    def may_reuse_version_iris(self) -> bool:
        """Whether the store may hold versions that the log up to the cursor did not produce."""
        return self._current.last_position is not None or self._current.has_foreign_versions

    def is_replay(self, start: SortKey) -> bool:
        """Return whether a `reset` or `seek` left the cursor at a position after `start`."""
        previous = self._current.last_position
        return start < max(
            self.cursor_record.reached or start,
            Position.from_json(previous).sort_key if previous else start,
        )

    def load_record(self) -> None:
        """Read the stored record."""
        self._literals = self.cursor.read_notes(PREDICATE)
        records = [decode_note(text, LogStartRecord.from_json) for text in sorted(self._literals)]
        self._stored = records[-1] if records else None
        self._set_current_record(self._stored or LogStartRecord())

    def check_first_entry(self, entry: LogEntry) -> None:
        """Raise `DataError` if `entry`, the log's first, may not be the start of its data."""
        assert entry.position
        stored, first_key = self._stored, entry.position.key
        is_at_start = self.cursor_record.position is None
        if stored is None:
            has_foreign_versions = is_at_start and self.cursor.durable and self.has_versions()
            self._set_current_record(
                LogStartRecord(first_key, has_foreign_versions=has_foreign_versions)
            )
            return
        if stored.first_key == first_key and not (is_at_start and stored.upgraded_at):
            return
        is_compacted = is_in_snapshot(entry.position)
        previous = stored.last_position and Position.from_json(stored.last_position)
        located = self._locate_position(previous) if previous else None
        is_same_start = stored.first_key == first_key or (
            # Files are ranked from the first one present; versions and offsets start at 0 or 1.
            stored.first_key is None and bool(previous and located and located.key == previous.key)
            and entry.position.sort_key[0] <= 1 and not (is_compacted and is_at_start)
        )  # fmt: skip
        is_complete = (
            entry.is_document or entry.loading_chunk or (self.accept_change and is_at_start)
        )
        if is_complete and is_at_start and not is_same_start:
            # A new history would be neither named nor ordered after the stored one.
            is_complete = not self.has_versions_in_version_graph()
        if not (is_same_start or is_complete) and (located or self.has_versions()):
            remedies = [*RESTART_REMEDIES, _ACCEPT_NEW_LOG]
            if is_compacted and located:
                purpose = "If no graph was cleared, to continue after the stored versions"
                remedies.insert(0, SeekCursor(located.display_name, purpose=purpose))
            raise DataError(
                f"the log now starts with the transaction at {entry.position.display_name}, not "
                "with the one that versioning started from, so the state of older members is "
                "unknown",
                code="log-start-changed",
                where=entry.source,
                hint="Restore the log's earlier transactions.",
                remedies=remedies,
            )
        keeps_format_1 = is_same_start and (
            not is_at_start or (located is not None and self.has_versions())
        )
        upgraded_at = stored.upgraded_at if keeps_format_1 else None
        if is_compacted and not is_at_start and stored.first_key:
            first_key = stored.first_key  # An index rebuild derives no versions from the snapshot.
        self._set_current_record(stored._replace(first_key=first_key, upgraded_at=upgraded_at))

    def save_record(self, write_notes: WriteNotes) -> bool:
        """Write the record if it has changed. Returns false if another writer interfered."""
        if self._current == (self._stored or LogStartRecord()):
            return True
        literal = self._current.to_literal()
        deleted = [(PREDICATE, old) for old in self._literals if old != literal]
        if not write_notes([(PREDICATE, literal)], deleted):
            return False
        self._literals, self._stored = {literal}, self._current
        return True

    def copy_cursor_position(self) -> None:
        """Copy into the record what a `reset` or `seek` is about to remove from the cursor."""
        if position := self.cursor_record.position:
            self._current = self._current._replace(
                upgraded_at=self.upgraded_at, last_position=position.to_json()
            )

    def _set_current_record(self, record: LogStartRecord) -> None:
        self._current = record
        self.upgraded_at = self.cursor_record.upgraded_at or record.upgraded_at

    def _locate_position(self, position: Position) -> Position | None:
        """Return where the log now has the transaction that ended at `position`, if it does."""
        with suppress(UsageError, DataError):
            located = self.log.locate_position(position.display_name)
            if located and located.fingerprint == position.fingerprint:
                return located
        return None
