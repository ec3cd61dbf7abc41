"""Keeps state in the target so that every writer of a pipeline derives the same versions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from syncd.errors import DataError, TryLater
from syncd.position import Position, get_sort_key
from syncd.replication.batch import Batch
from syncd.replication.cursor_record import CursorRecord
from syncd.replication.provenance.compacted_history import CompactedHistory
from syncd.replication.provenance.history_gaps import HistoryGapCheck, build_clock_mismatch_error
from syncd.replication.provenance.log_start import LogStart
from syncd.replication.provenance.time_records import TransactionTime
from syncd.replication.provenance.times import TransactionTimes
from syncd.replication.provenance.version_conflicts import VersionConflictCheck
from syncd.replication.target import CommitResult, CursorUpdate, Note, Target
from syncd.sources.base import LogEntry
from syncd.stores.base import Store
from syncd.transforms.base import TransactionContext, TransformerState

_MAX_ATTEMPTS = 20

CommitNotes = Callable[[Sequence[Note], Sequence[Note]], CommitResult]
"""Adds and deletes notes, and replaces the lowest cursor record by a registered one."""


@dataclass
class Provenance:
    """Keeps the transaction times and the log's start consistent with the cursor records."""

    times: TransactionTimes
    log_start: LogStart
    conflict_check: VersionConflictCheck | None = None
    compacted_history: CompactedHistory | None = None
    gap_check: HistoryGapCheck | None = None
    _is_loaded: bool = False

    def observe_records(self, records: list[CursorRecord]) -> bool:
        """Return false if another writer has written, which invalidates prepared batches."""
        if records:
            self.log_start.cursor_record = records[0]
        if self.times.observe_records(records) and self._is_loaded:
            return True
        self._is_loaded = False
        if records:
            self.log_start.load_record()
            self._is_loaded = True
        return False

    def register_record(self, record: CursorRecord) -> None:
        """Record that this writer is about to write `record`."""
        self.times.register_record(record)

    def create_context(self, entry: LogEntry, position: Position) -> TransactionContext:
        """Return the context of `entry`, which ends at `position`."""
        upgraded_at = self.log_start.upgraded_at
        is_format_1 = upgraded_at is not None and position.sort_key <= upgraded_at
        get_time = partial(self.times.assign_time, position, is_format_1)
        context = TransactionContext(
            entry.is_document, entry.loading_chunk, entry.finalizing_chunk, is_format_1, get_time
        )
        if entry.is_change_chunk:
            context = context._replace(is_change_chunk=True)
        if history := self.compacted_history:
            cursor_key = self.log_start.cursor_record.sort_key
            return history.adapt_context(context, entry, position, cursor_key)
        return context

    def migrate_clock_file(self, commit_notes: CommitNotes) -> bool:
        """Copy format 1's times to the target, once. Return false if another writer wrote."""
        return self.times.migrate_clock_file(
            partial(self._write_notes, commit_notes), self._check_migrated_times
        )

    def save_notes(self, commit_notes: CommitNotes) -> bool:
        """Store all that the prepared batches depend on. If it returns false, they are invalid."""
        write_notes = partial(self._write_notes, commit_notes)
        return self.log_start.save_record(write_notes) and self.times.record_pending_times(
            write_notes
        )

    def check_batch(self, batch: Batch, states: Sequence[TransformerState]) -> None:
        """Raise `DataError` if the versions in `batch` would conflict with the stored ones."""
        if self.conflict_check and self.log_start.may_reuse_version_iris:
            self.conflict_check.check_inserts(batch.changes.inserts)
        if error := self._find_history_gap(batch, states):
            # The store also differs if this or another writer has applied some of `batch`.
            sort_keys = [record.sort_key for record in self.log_start.cursor.read_records()]
            if sort_keys == [get_sort_key(batch.start)]:
                raise error

    def save_cursor_position(self, target: Target) -> None:
        """Store the fields that a `reset` or `seek` is about to remove from the cursor record."""

        def commit_notes(added: Sequence[Note], deleted: Sequence[Note]) -> CommitResult:
            guard = self.log_start.cursor_record
            self.register_record(record := guard.copy_with_new_token())
            return target.write_cursor(CursorUpdate(guard, record, [guard], (), added, deleted))

        for _ in range(_MAX_ATTEMPTS):
            records: list[CursorRecord] = []
            with suppress(DataError):  # `reset` is the remedy for an unreadable record.
                records = target.cursor.read_records()
            if not records:
                return
            self.observe_records(records)
            self.log_start.copy_cursor_position()
            if self.log_start.save_record(partial(self._write_notes, commit_notes)):
                return
        raise TryLater(
            f"another writer moved the cursor during each of {_MAX_ATTEMPTS} attempts",
            code="cursor-contention",
            hint="Stop the daemon, then retry.",
        )

    def _find_history_gap(
        self, batch: Batch, states: Sequence[TransformerState]
    ) -> DataError | None:
        start, reached = get_sort_key(batch.start), self.log_start.cursor_record.reached
        if self.gap_check is None or self.log_start.is_replay(start):
            return None
        if reached and start > reached and (error := self.gap_check.find_retention_error(batch)):
            return error
        if any(time is None for state in states for _, time in state.get_last_times()):
            return self.gap_check.find_order_error(batch)
        return None

    def _check_migrated_times(self, times: Iterator[TransactionTime]) -> list[TransactionTime]:
        """Each writer of format 1 had its own times, and only one writer's named the versions."""
        upgraded_at = self.log_start.upgraded_at
        if self.gap_check is None or upgraded_at is None:
            return []
        unused_times = self.gap_check.select_unused_times(
            time for time in times if time.rank <= upgraded_at
        )
        if unused_times and not self.log_start.accept_change:
            raise build_clock_mismatch_error(unused_times)
        return unused_times

    def _write_notes(
        self, commit_notes: CommitNotes, added: Sequence[Note], deleted: Sequence[Note]
    ) -> bool:
        result = commit_notes(added, deleted)
        if result.is_applied and self.times.observe_records(result.records or []):
            return True
        self._is_loaded = False
        return False


def has_versions(store: Store, version_of: str, graph: str | None = None) -> bool:
    """Return whether `graph`, by default any graph, uses the predicate `version_of`."""
    pattern = f"?s {version_of} ?o"
    default_graph = "" if graph else f"{{ {pattern} }} UNION"
    query = f"SELECT ?s WHERE {{ {default_graph} {{ GRAPH {graph or '?g'} {{ {pattern} }} }} }}"
    return bool(store.select(f"{query} LIMIT 1"))
