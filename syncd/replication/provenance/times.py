"""Agrees on a time for each undated transaction, in the target, before its versions are sent.

Some stores let two writers commit on the same cursor record, so this is Multi-Paxos with the
store as the only acceptor. A writer claims a term above all that it has read, then writes times
under that term. Each of these writes renews the cursor record, and counts only if the records
read back show no other writer. So a time that was used is adopted by every later term, and a
delayed write, having a lower term, loses to it.
"""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

from syncd.errors import ConfigError
from syncd.position import Position, SortKey, get_sort_key
from syncd.remedies import ResetPipeline, SeekCursor
from syncd.replication.cursor_record import CursorRecord
from syncd.replication.provenance.time_records import (
    TERM_PREDICATE,
    ClockFile,
    TermRecord,
    TransactionTime,
    decode_times,
    digest_key,
    encode_times,
    get_bucket,
)
from syncd.replication.target import Cursor, Note

WriteNotes = Callable[[Sequence[Note], Sequence[Note]], bool]
"""Adds and deletes notes, renewing the cursor record. Returns false if another writer wrote."""

CheckTimes = Callable[[Iterator[TransactionTime]], Collection[TransactionTime]]
"""Given the times that are about to be migrated, returns those to omit, or raises."""

_MIGRATION_BATCH_SIZE = 20_000
_MAX_CACHED_TIMES = 200_000


class TransactionTimes:
    """The times of one pipeline. `clock` returns seconds since 1970."""

    def __init__(
        self,
        cursor: Cursor,
        clock: Callable[[], float] = time.time,
        clock_path: Path | None = None,
    ) -> None:
        self._cursor = cursor
        self._clock = clock
        self._clock_file = ClockFile(clock_path) if clock_path else None
        self._latest_milliseconds = 0
        self._known_tokens: set[str] = set()
        self._is_leader = False
        self._term_literals: set[str] | None = None
        self._term_record = TermRecord()
        self._buckets: dict[str, dict[str, int]] = {}
        self._pending: list[TransactionTime] = []
        self._applied_rank = get_sort_key(None)

    def observe_records(self, records: list[CursorRecord]) -> bool:
        """Return false, and drop all that was read, if another writer wrote any of `records`."""
        tokens = {record.token for record in records}
        is_unchanged = bool(tokens) and tokens <= self._known_tokens
        self._known_tokens = tokens
        if not is_unchanged:
            self._is_leader, self._term_literals, self._buckets = False, None, {}
        return is_unchanged

    def register_record(self, record: CursorRecord) -> None:
        """Note that this writer is about to write `record`."""
        self._known_tokens.add(record.token)

    def discard_unrecorded_times(self, applied_rank: SortKey) -> None:
        """Drop the unrecorded times. Transactions up to `applied_rank` get no new time."""
        self._applied_rank, self._pending = applied_rank, []

    def find_time(self, position: Position) -> int | None:
        """Return the recorded time of the transaction that ends at `position`, or `None`."""
        milliseconds = self._find_stored_time(position.sort_key, digest_key(position.key))
        if milliseconds is None and self._clock_file and self._needs_migration():
            return self._clock_file.find_time(position.sort_key, position.fingerprint)
        return milliseconds

    def assign_time(self, position: Position, is_format_1: bool) -> int | None:
        """Return the transaction's time, which `record_pending_times` confirms if unapplied.

        Returns `None` for an applied transaction with no time: its versions cannot be derived.
        """
        if position.sort_key <= self._applied_rank:
            return self.find_time(position)
        digest = digest_key(position.key)
        milliseconds = self._find_stored_time(position.sort_key, digest)
        if milliseconds is None and is_format_1:
            milliseconds = self.find_time(position)
            if milliseconds is None:
                raise _create_lost_time_error(position)
        if milliseconds is None:
            milliseconds = max(self._latest_milliseconds, int(self._clock() * 1000))
            self._latest_milliseconds = milliseconds
        # A stored time is written again: a delayed write of a later term could still replace it.
        self._pending.append(TransactionTime(position.sort_key, digest, milliseconds))
        return milliseconds

    def record_pending_times(self, write_notes: WriteNotes) -> bool:
        """Make the assigned times final. If it returns false, they must be assigned again."""
        if not self._pending:
            return True
        if not self._is_leader:
            record = self._read_term_record()
            if not self._write_times(write_notes, record._replace(term=record.term + 1), [], 0):
                return False
            self._is_leader = True
        record = self._read_term_record()
        if not self._write_times(write_notes, record, self._pending, record.term):
            return False
        self._pending = []
        return True

    def migrate_clock_file(self, write_notes: WriteNotes, check_times: CheckTimes) -> bool:
        """Copy format 1's times to the store, once. Returns false if another writer interfered."""
        if not self._cursor.durable:
            return True
        if self._clock_file and self._needs_migration():
            omitted_times = set(check_times(self._list_missing_times(self._clock_file)))
            missing_times = (
                entry
                for entry in self._list_missing_times(self._clock_file)
                if entry not in omitted_times
            )
            while batch := list(islice(missing_times, _MIGRATION_BATCH_SIZE)):
                if not self._write_times(write_notes, self._read_term_record(), batch, 0):
                    return False
            record = self._read_term_record()
            record = record._replace(migrated=(*record.migrated, self._clock_checksum))
            if not self._write_times(write_notes, record, [], 0):
                return False
        self._clock_file = None
        return True

    @cached_property
    def _clock_checksum(self) -> str:
        return (self._clock_file and self._clock_file.compute_checksum()) or ""

    def _needs_migration(self) -> bool:
        checksum = self._clock_checksum
        return bool(checksum) and checksum not in self._read_term_record().migrated

    def _list_missing_times(self, clock_file: ClockFile) -> Iterator[TransactionTime]:
        for entry in clock_file.read_times():
            if self._find_stored_time(entry.rank, entry.digest) is None:
                yield entry

    def _write_times(
        self, write_notes: WriteNotes, record: TermRecord, times: list[TransactionTime], term: int
    ) -> bool:
        if times:
            highest_rank = max(times[-1].rank, record.highest_rank or times[-1].rank)
            record = record._replace(highest_rank=highest_rank)
        literal = record.to_literal()
        added = [(TERM_PREDICATE, literal), *encode_times(times, term)]
        deleted = [(TERM_PREDICATE, old) for old in self._term_literals or () if old != literal]
        # If the request raises, its outcome is unknown, so nothing that was read stays valid.
        is_leader, buckets = self._is_leader, self._buckets
        self._is_leader, self._term_literals, self._buckets = False, None, {}
        if not write_notes(added, deleted):
            return False
        self._is_leader, self._term_literals, self._buckets = is_leader, {literal}, buckets
        self._term_record = record
        for entry in times if buckets else ():
            buckets.get(get_bucket(entry.rank), {})[entry.digest] = entry.milliseconds
        return True

    def _read_term_record(self) -> TermRecord:
        if self._term_literals is None:
            literals = self._cursor.read_notes(TERM_PREDICATE)
            self._term_literals, self._term_record = literals, TermRecord.merge_literals(literals)
        return self._term_record

    def _find_stored_time(self, rank: SortKey, digest: str) -> int | None:
        highest_rank = self._read_term_record().highest_rank
        if highest_rank is None or rank > highest_rank:
            return None
        bucket = get_bucket(rank)
        if bucket not in self._buckets:
            if sum(map(len, self._buckets.values())) > _MAX_CACHED_TIMES:
                self._buckets.clear()
            self._buckets[bucket] = decode_times(self._cursor.read_notes(bucket))
        return self._buckets[bucket].get(digest)


def _create_lost_time_error(position: Position) -> ConfigError:
    return ConfigError(
        "the store may already contain versions for the transaction that ends at "
        f"{position.display_name}, and their time is lost: an earlier syncd stored it in "
        "clock.sqlite, in the state directory",
        code="transaction-time-lost",
        hint="A new time would duplicate them. Restore that file.",
        remedies=[
            SeekCursor(purpose="To move the cursor past the transactions that the store contains"),
            ResetPipeline(True, purpose="To delete the versions and start again"),
        ],
    )
