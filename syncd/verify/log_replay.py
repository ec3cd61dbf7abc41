"""Replays a pipeline's log up to its cursor, yielding the rows that the store received."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from syncd.diff.quad_history import RowCollector
from syncd.errors import ConfigError, DataError, TryLater, UsageError
from syncd.filesystem.external_sort import ExternalSorter
from syncd.position import Position, SortKey, format_position, get_position_key, get_sort_key
from syncd.remedies import RunCommand
from syncd.replication import consistency_checks
from syncd.replication.batch import BatchEntry
from syncd.replication.cursor_record import CursorRecord, SkipRecord, get_max_sort_key
from syncd.replication.pipeline import Pipeline
from syncd.sources.base import reaches_position
from syncd.sources.snapshot.origin import ReplicaOrigin
from syncd.sources.snapshot.source import SnapshotSource, is_in_log
from syncd.state.dead_letters import DeadLetter, DeadLetterFile, format_row
from syncd.terms import Row

_MAX_SORT_KEY = (2**62, 0)
_RESTORE_LOG_HINT = "Verification requires the unmodified log up to the cursor. Restore it."


class _NullDeadLetterFile(DeadLetterFile):
    def append_letters(self, key: str, letters: Iterable[DeadLetter]) -> None:
        pass


class LogReplayer:
    """Replays the log of `pipeline` incrementally, omitting skipped and dead-lettered rows."""

    has_cursor = True
    is_live = False
    """The replay continues past the cursor, to the current content of a mirrored source."""
    is_behind = False
    """A live replay includes changes that a sync has yet to apply."""

    def __init__(self, pipeline: Pipeline, dead_letters: DeadLetterFile) -> None:
        self.pipeline = pipeline
        self.records: list[CursorRecord] = []
        """The cursor records of the last read, in ascending order."""
        self.starts_late = False
        """Whether the store was loaded from a dump that the replay does not include."""
        self._dead_letters = dead_letters
        # An invalid row before the cursor was rejected, regardless of the current settings.
        self._reader = replace(
            pipeline.transaction_reader, ignore_bad_tuples=True, dead_letters=_NullDeadLetterFile()
        )
        # Every replayed transaction is already applied, so no version may get a new timestamp.
        self._reader.restore_states(None, self._read_skips(), applied=_MAX_SORT_KEY)
        if (provenance := self._reader.provenance) and provenance.compacted_history:
            provenance.compacted_history.is_verifying = True
        self._collector = RowCollector()
        self._chain = self._reader.build_chain(self._collector)
        self._position: Position | None = None

    def read_cursor(self) -> list[CursorRecord]:
        """Read the cursor records, and check that they are consistent with this replay."""
        pipeline, previous_records = self.pipeline, self.records
        records = pipeline.cursor.read_records()
        if previous_records and not (
            records
            and records[0].sort_key >= previous_records[0].sort_key
            and all(record.epoch == previous_records[0].epoch for record in records)
        ):
            raise TryLater(
                f"the cursor {pipeline.name!r} was reset or moved by a seek during verification",
                code="verify-interrupted",
                hint="Verify again.",
            )
        if not records:
            raise UsageError(
                f"the store has no cursor named {pipeline.name!r}, so there is nothing to verify",
                code="verify-cursor-missing",
                where=pipeline.target.name,
                hint="Check the pipeline's name and target.",
                remedies=[RunCommand("sync", purpose="To replicate the log first")],
            )
        changes = consistency_checks.list_changed_settings(
            records[0], pipeline.settings, pipeline.target
        )
        if changes:
            raise ConfigError(
                f"the store was written with other settings: {'; '.join(changes)}",
                code="verify-settings-mismatch",
                hint="Verify with the settings that the cursor record has.",
            )
        if self._reader.provenance:
            self._reader.provenance.observe_records(records)
        self.records = records
        return records

    def adapt_stored_lines(self, lines: ExternalSorter, state_graph: str) -> None:
        """Rewrite the store's quad `lines` before they are compared. By default, do nothing."""

    def replay_applied(self) -> Iterator[list[Row]]:
        """Yield the rows of each further transaction that the store has certainly applied."""
        end = self._locate_end(self.read_cursor()[0])
        yield from self._replay_until(get_sort_key(end))
        with suppress(DataError):
            if reaches_position(self._reader.source, self._position, end):
                return
        raise DataError(
            "the log, read from its start, does not reach the cursor at " + format_position(end),
            code="verify-log-mismatch",
            hint=f"It was trimmed or rewritten, or is another log.\n{_RESTORE_LOG_HINT}",
        )

    def replay_attempted(self) -> Iterator[list[Row]]:
        """Yield the rows of each further transaction that the store may have applied."""
        return self._replay_until(get_max_sort_key(self.read_cursor()))

    def _locate_end(self, record: CursorRecord) -> Position | None:
        return record.position

    def _replay_until(self, sort_key: SortKey) -> Iterator[list[Row]]:
        if sort_key <= get_sort_key(self._position):
            return
        sink = self.pipeline.target.create_sink()
        skips, refused = self._read_skips(), self._read_refused_rows()
        self.pipeline.target.release_lock()  # Do not block an embedded store's daemon.
        for entry in self._read_entries(skips, sort_key):
            sink.changes.rows(self._collector.take_rows())
            sink.changes.txn_commit()
            sink.fill_entry(entry)
            if self._position is None and entry.position:
                origin = ReplicaOrigin.from_json(entry.position.resume_state.get("origin"))
                self.starts_late = bool(origin.start and not origin.snapshot)
            self._position = entry.position
            if refused_rows := refused.get(get_position_key(entry.position)):
                yield [row for row in entry.rows if format_row(("", *row[1:])) not in refused_rows]
            else:
                yield list(entry.rows)

    def _read_entries(self, skips: dict[str, SkipRecord], until: SortKey) -> Iterator[BatchEntry]:
        try:
            yield from self._reader.replay_transactions(self._chain, self._position, skips, until)
        except DataError as error:
            # The error's remedies apply to a sync, and would move a cursor that is correct.
            error.hint, error.remedies = _RESTORE_LOG_HINT, []
            raise

    def _read_skips(self) -> dict[str, SkipRecord]:
        return {skip.key: skip for skip in self.pipeline.cursor.read_skips()}

    def _read_refused_rows(self) -> dict[str, set[str]]:
        refused = defaultdict(set)
        for letter in self._dead_letters.read_letters():
            if letter["by"] == "store":
                refused[letter["transaction"]].add(letter["text"][2:])
        return refused


class RetainedLogReplayer(LogReplayer):
    """Replays from the oldest retained transaction, ignoring `start-at` and the snapshot."""

    def __init__(self, pipeline: Pipeline, dead_letters: DeadLetterFile) -> None:
        super().__init__(pipeline, dead_letters)
        if isinstance(pipeline.source, SnapshotSource):
            self._reader.source = pipeline.source.inner

    def _locate_end(self, record: CursorRecord) -> Position | None:
        end = record.position
        if not is_in_log(end):
            end = ReplicaOrigin.from_json(record.origin).position
        if end and self._reader.source.has_relative_sort_keys:  # Trimming renumbers the files.
            with suppress(UsageError):
                located = self._reader.source.locate_position(end.display_name)
                if located and located.fingerprint == end.fingerprint:
                    return located
        return end
