"""The source's current quads, kept consistent with a pipeline's cursor."""

import json
import sqlite3
import time
import weakref
from collections.abc import Callable, Collection
from pathlib import Path

from syncd import event_log
from syncd.errors import Unavailable
from syncd.position import Position, format_position, get_position_key, get_sort_key
from syncd.transforms.base import TransactionContext
from syncd.transforms.versioning import undo_log
from syncd.transforms.versioning.index_database import IndexDatabase
from syncd.transforms.versioning.key_value_table import KeyValueTable
from syncd.transforms.versioning.sqlite_connection import build_access_error, is_corruption
from syncd.transforms.versioning.undo_log import UndoRecord
from syncd.transforms.versioning.version_iris import Timestamp, build_clock_timestamp

Clock = Callable[[], float]
"""Returns seconds since 1970."""

_CHECKPOINT_KEY = "place"
_LAST_TIME_KEY = "last-time"
_LAST_MISSING_TIME_KEY = "last-missing-time"
_MAX_BUFFERED_UNDO_SIZE = 10_000


class _BaseIndex:
    table: KeyValueTable

    def __init__(self) -> None:
        self.context = TransactionContext()
        """The context of the current transaction."""
        self.undated_count = 0
        """The number of versions that took the transaction's time, having no readable date."""
        self._timestamp: Timestamp | None = None
        self._unreported_count = 0
        self._undated_member = ""

    def count_undated_version(self, member: str) -> None:
        """Count a version of `member` for the next `date_fallback` warning."""
        self._unreported_count += 1
        self._undated_member = member

    def _report_undated_versions(self) -> None:
        if count := self._unreported_count:
            self.undated_count, self._unreported_count = self.undated_count + count, 0
            member = self._undated_member[1:-1]
            event_log.warning("date_fallback", count=count, total=self.undated_count, member=member)


class MemoryIndex(_BaseIndex):
    """An index in memory, for a `VersionObjectCreator` outside a pipeline."""

    def __init__(self, clock: Clock = time.time) -> None:
        super().__init__()
        self._clock = clock
        self._latest_milliseconds = 0
        self.table = KeyValueTable.create_in_memory()
        weakref.finalize(self, self.table.connection.close)

    def get_timestamp(self) -> Timestamp:
        """Return the current transaction's time, which never decreases."""
        if self._timestamp is None:
            self._latest_milliseconds = max(self._latest_milliseconds, int(self._clock() * 1000))
            self._timestamp = build_clock_timestamp(self._latest_milliseconds)
        return self._timestamp

    def on_commit(self) -> None:
        """End the current transaction."""
        self._timestamp = None
        self._report_undated_versions()

    def handle_error(self, error: sqlite3.Error) -> Exception:
        """Return the exception to raise for `error`."""
        return error


class VersionIndex(_BaseIndex):
    """A `TransformerState` in `directory`. It opens no file before the first `rewind_to_position`.

    `identity` encodes the settings that determine the content; an index with another is rebuilt.
    With `read_only`, nothing in `directory` changes. Without `durable`, no write is synced.
    """

    def __init__(
        self,
        directory: Path,
        identity: str = "",
        *,
        read_only: bool = False,
        durable: bool = True,
    ) -> None:
        super().__init__()
        self._identity = identity
        self._database = IndexDatabase(directory, read_only, durable)
        self._connection: sqlite3.Connection | None = None
        """`None` until the next rewind, if the uncommitted state is invalid."""
        self._error: Exception | None = None
        self._base: Position | None = None
        """The earliest position that the undo log can restore."""
        self._head: Position | None = None
        self._current: Position | None = None
        self._undo_buffer: list[UndoRecord] = []
        self._undo_buffer_size = 0
        self._replay_end = get_sort_key(None)
        """Transactions up to this sort key only rebuild the index, and need no undo record."""

    def check_format(self) -> None:
        """Raise `ConfigError` if the file has a newer format."""
        self._database.check_file_format()

    def rewind_to_position(
        self,
        position: Position | None,
        skipped_keys: Collection[str] = (),
        from_start: bool = False,
    ) -> Position | None:
        """Restore the state at or before `position`, and return the position reached."""
        self._replay_end = get_sort_key(position)
        self._current, self._error, self._unreported_count = None, None, 0
        try:
            try:
                self._restore_state(None if from_start else position, skipped_keys)
            except (sqlite3.Error, ValueError, LookupError, TypeError) as error:
                if isinstance(error, sqlite3.Error) and not is_corruption(error):
                    raise
                self._delete_corrupt_file(error)
                self._restore_state(None, skipped_keys)
        except (sqlite3.Error, OSError) as error:
            self.close()
            raise build_access_error(error, self._database.path) from None
        if get_position_key(self._head) != get_position_key(position):
            start, end = format_position(self._head), format_position(position)
            event_log.info("index_replay", start=start, end=end)
        return self._head

    def begin_transaction(self, position: Position, context: TransactionContext) -> None:
        """Start the transaction that ends at `position`."""
        self._current, self._timestamp, self.context = position, None, context
        self.table.undo = [] if position.sort_key > self._replay_end else None

    def end_transaction(self) -> None:
        """End the current transaction, and buffer its undo record."""
        position, undo = self._current, self.table.undo
        assert position
        self._head, self._current, self.table.undo = position, None, None
        try:
            if undo is None:
                self._base, self._unreported_count = position, 0
                if position.sort_key == self._replay_end:
                    self._commit_database()
                return
            self._undo_buffer.append((position.sort_key, position.key, undo))
            self._undo_buffer_size += 1 + len(undo)
            if self._undo_buffer_size > _MAX_BUFFERED_UNDO_SIZE:
                self._flush_undo_buffer()
        except (sqlite3.Error, OSError) as error:
            raise self.handle_error(error) from None

    def flush(self) -> bool:
        """Commit the index. Returns false if it was corrupt or closed, and needs a rewind."""
        if self._error:
            raise self._error
        if self._connection is None:
            return False
        if self._current and self.table.undo:  # The current transaction raised.
            self.table.apply_undo(self.table.undo)
            self.table.undo = None
        try:
            self._commit_database()
        except (sqlite3.Error, OSError) as error:
            translated_error = self.handle_error(error)
            if is_corruption(error):
                return False
            raise translated_error from None
        self._report_undated_versions()
        return True

    def confirm_position(self, position: Position | None) -> None:
        """Allow the undo records up to `position` to be deleted."""
        if get_sort_key(position) > get_sort_key(self._base):
            self._base = position
            self._head = max(self._head, position, key=get_sort_key)

    def delete_state(self) -> None:
        """Delete the index file."""
        self._connection = None
        try:
            self._database.delete_file()
        except OSError as error:
            raise build_access_error(error, self._database.path) from None

    def close(self) -> None:
        """Close the index without committing."""
        self._connection = None
        self._database.close()

    def get_timestamp(self) -> Timestamp | None:
        """Return the transaction's recorded time, or `None` if its versions cannot be derived."""
        position, get_time = self._current, self.context.get_time
        assert position and get_time
        if self._timestamp is None:
            milliseconds = get_time()
            key = _LAST_MISSING_TIME_KEY if milliseconds is None else _LAST_TIME_KEY
            major, minor = position.sort_key
            value = f"{milliseconds or 0} {major} {minor} {position.fingerprint}"
            self.table.put(key, value, self.table.get(key))
            if milliseconds is not None:
                self._timestamp = build_clock_timestamp(milliseconds)
        return self._timestamp

    def get_last_times(self) -> list[tuple[Position, int | None]]:
        """Return the last transaction that had a recorded time, and the last that lacked one."""
        try:
            values = {key: self.table.get(key) for key in (_LAST_TIME_KEY, _LAST_MISSING_TIME_KEY)}
        except sqlite3.Error as error:
            raise self.handle_error(error) from None
        times = []
        for key, value in values.items():
            if value:
                milliseconds, major, minor, fingerprint = value.split(" ", 3)
                position = Position((int(major), int(minor)), "", fingerprint, None, {})
                times.append((position, int(milliseconds) if key == _LAST_TIME_KEY else None))
        return times

    def on_commit(self) -> None:
        """Do nothing: the pipeline ends each transaction with `end`."""

    def handle_error(self, error: sqlite3.Error | OSError) -> Exception:
        """Close the index, or delete it if it is corrupt, and return the exception to raise."""
        if not is_corruption(error):
            self.close()
            self._error = build_access_error(error, self._database.path)
            return self._error
        self._delete_corrupt_file(error)
        return Unavailable(
            "the version index was corrupt, and has been deleted",
            code="version-index-corrupt",
            where=str(self._database.path),
            hint="The next run rebuilds it from the log.",
        )

    def _restore_state(self, position: Position | None, skipped_keys: Collection[str]) -> None:
        """This commits nothing, so a failed rebuild leaves the old index unchanged."""
        connection = self._connection = self._database.roll_back(may_be_empty=position is None)
        self.table = KeyValueTable(connection)
        self._undo_buffer, self._base, self._head = [], None, None
        if position and (checkpoint := self.table.get(_CHECKPOINT_KEY)):
            identity, *bounds = json.loads(checkpoint)
            base, head = (bound and Position.from_json(bound) for bound in bounds)
            is_reachable = (
                get_sort_key(base) < position.sort_key or get_position_key(base) == position.key
            )
            if identity == self._identity and is_reachable:
                self._base, self._head = base, head
                records = undo_log.pop_records(connection, get_sort_key(base))
                self._undo_transactions(records, position, skipped_keys)
                return
        self.table.clear()
        undo_log.clear_records(connection)

    def _undo_transactions(
        self, records: list[UndoRecord], position: Position, skipped_keys: Collection[str]
    ) -> None:
        retained = [record for record in records if record[0] <= position.sort_key]
        is_after_head = position.sort_key > get_sort_key(self._head)
        is_recorded = retained and retained[-1][1] == position.key
        has_skipped = any(undo and key in skipped_keys for _, key, undo in retained)
        if has_skipped or not (is_after_head or is_recorded):
            retained, self._head = [], self._base
        elif is_recorded:
            self._head = position
        for _, _, undo in reversed(records[len(retained) :]):
            self.table.apply_undo(undo)
        self._undo_buffer = retained

    def _flush_undo_buffer(self) -> None:
        if self._connection:
            undo_log.append_records(self._connection, self._undo_buffer)
        self._undo_buffer, self._undo_buffer_size = [], 0

    def _commit_database(self) -> None:
        if self._connection:
            bounds = (bound and bound.to_json() for bound in (self._base, self._head))
            self.table.put(_CHECKPOINT_KEY, json.dumps([self._identity, *bounds]), None)
            self.table.flush()
            self._flush_undo_buffer()
            undo_log.prune_records(self._connection, get_sort_key(self._base))
            self._connection = self._database.commit_transaction()
            if self._connection is not self.table.connection:
                self.table = KeyValueTable(self._connection)

    def _delete_corrupt_file(self, error: Exception) -> None:
        event_log.warning("index_damaged", path=str(self._database.path), cause=str(error))
        self.delete_state()
