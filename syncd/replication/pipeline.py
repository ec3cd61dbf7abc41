"""Replicates one log into one target, in steps."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from typing import Any

from syncd import event_log
from syncd.errors import (
    ConfigError,
    InvalidTransactionError,
    SyncdError,
    TryLater,
    Unavailable,
    Waiting,
)
from syncd.position import Position, format_position, get_sort_key
from syncd.remedies import RunCommand, SeekCursor, SetOption, SkipTransaction
from syncd.replication import consistency_checks
from syncd.replication.batch import Batch
from syncd.replication.batch_reader import BatchReader
from syncd.replication.cursor_record import CursorRecord
from syncd.replication.manifest_pages import ManifestPages
from syncd.replication.sparql.committer import Committer
from syncd.replication.sparql.cursor_marker import CursorMarker
from syncd.replication.sparql.target import require_sparql_target
from syncd.replication.standby import Standby
from syncd.replication.statistics import SyncStatistics
from syncd.replication.target import (
    MAX_CHAIN_SECONDS,
    ChainLink,
    CommitOutcome,
    CommitResult,
    CursorUpdate,
    Note,
    PendingCommit,
    Target,
    build_missing_write_error,
)
from syncd.replication.transaction_reader import TransactionReader
from syncd.stores.base import Store

_MAX_CONFLICT_RETRIES = 3
_MAX_CURSOR_RECORDS = 8
_MAX_RECORD_AGE_SECONDS = 1.0


class StepResult(Enum):
    """The state of a pipeline after a step."""

    BUSY = "busy"
    """Call `step` again."""
    IDLE = "idle"
    """The target has reached the head of the log."""
    STANDBY = "standby"
    """Another daemon is the active writer."""


@dataclass(slots=True)
class _SentBatch:
    batch: Batch
    token: str
    """The token of the record at the end of `batch`."""
    seconds: float | None = None


@dataclass
class Pipeline:
    """Moves the transactions of `transaction_reader` into `target`, exactly once."""

    name: str
    transaction_reader: TransactionReader
    target: Target
    settings: dict[str, Any] = field(default_factory=dict)
    """The settings that determine the replicated data, as JSON."""
    accept_change: bool = False
    standby: Standby | None = None
    has_explicit_name: bool = True
    """If false, `name` is derived from the source's name, which may have changed."""
    siblings: Collection[str] = ()
    """The names of the pipelines that follow other partitions of the same log."""
    build_origin: Callable[[], dict[str, Any] | None] | None = None
    """Returns the origin for the first cursor record, or raises if the start is invalid."""
    cursor_marker: CursorMarker | None = None
    manifest: ManifestPages | None = None
    list_prefilled_graphs: Callable[[], tuple[str, ...]] = tuple
    clock: Callable[[], float] = time.monotonic
    min_prefetch_rows: int = 50
    """During a smaller batch's request, a thread would cost more than prefetching saves."""

    def __post_init__(self) -> None:
        self.source = self.transaction_reader.source
        self.cursor = self.target.cursor
        self.batch_reader = BatchReader(self.transaction_reader, self.target)
        self.statistics = SyncStatistics()
        self.records: list[CursorRecord] = []
        """The cursor records as last read, lowest first."""
        self._are_records_current = False
        """The last step ended with a read of `records`, so the next one need not repeat it."""
        self._last_commit: tuple[list[CursorRecord], float] | None = None
        """The records that confirmed the last commit, and the time of that read."""
        self._sent_batches: list[_SentBatch] = []
        """The batches of the current chain, which no read has confirmed yet."""
        self._chain_deadline = -math.inf
        self._conflict_retry_count = 0
        """An active writer may read the cursor between the requests of a seek that it delays."""
        self._is_log_checked = False

    @property
    def position(self) -> Position | None:
        """The position of the lowest cursor record, as last read."""
        return self.records[0].position if self.records else None

    @property
    def store(self) -> Store:
        """The SPARQL store. Raises `UsageError` for another kind of target."""
        return require_sparql_target(self.target).store

    @property
    def committer(self) -> Committer:
        """The writer of the SPARQL store. Raises `UsageError` for another kind of target."""
        return require_sparql_target(self.target).committer

    def run_step(self) -> StepResult:
        """Commit one batch, or one chain of batches. It may be called again after an error."""
        try:
            return self._run_step()
        except BaseException as error:
            self._are_records_current, self._last_commit = False, None
            # Prefetched batches stay valid only after a temporary failure.
            if not isinstance(error, TryLater):
                self.batch_reader.discard_batches()
                if isinstance(error, SyncdError) and len(self._sent_batches) > 1:
                    with suppress(SyncdError):
                        self._confirm_chain()
            if isinstance(error, InvalidTransactionError):
                self._add_skip_remedies(error)
            raise

    def read_records(self) -> list[CursorRecord]:
        """Read the cursor records into `records`, and return them."""
        self.records, self._are_records_current = self.cursor.read_records(), False
        return self.records

    def build_first_record(self, origin: dict[str, Any] | None = None) -> CursorRecord:
        """Return the record of a new cursor, which names the graphs that already hold data."""
        graphs = self.list_prefilled_graphs()
        return CursorRecord(0, None, self.settings, origin=origin, prefilled_graphs=graphs)

    def close(self) -> None:
        """Close the transformers' state, the log and the target."""
        self._release_state()
        self.source.close()
        self.target.close()

    def _run_step(self) -> StepResult:
        self._load_cursor()
        if not self.records:
            self._create_cursor()
            return StepResult.BUSY
        changed_settings = self._check_cursor()
        if self.standby and self.standby.should_wait(self.records, self._is_lagging):
            self._release_state()
            return StepResult.STANDBY
        # This precedes any write, which would replace the other writer's record.
        if (
            self.transaction_reader.provenance
            and not self.transaction_reader.provenance.observe_records(self.records)
        ):
            self.batch_reader.discard_batches()
        if self._normalize_cursor(changed_settings) or self._migrate_state():
            return StepResult.BUSY

        batch = self.batch_reader.read_batch(self.records[0])
        for state in self.transaction_reader.states:
            state.confirm_position(self.position)
        if batch is None:
            return self._handle_log_head()
        if self._claim_skolem_base(batch) and self._save_transformer_state():
            self._commit_batches(batch)
        return StepResult.BUSY

    def _commit_batches(self, batch: Batch) -> None:
        """Commit `batch`, and as many of the following batches as one chain allows."""
        if self.transaction_reader.provenance:
            self.transaction_reader.provenance.check_batch(batch, self.transaction_reader.states)
        records, deadline, self._chain_deadline = self.records, self._chain_deadline, -math.inf
        if len(records) > 1 or self.transaction_reader.states or not self.batch_reader.is_batching:
            deadline = -math.inf
        self._are_records_current = False
        while True:
            submit_time, start_time = self.clock(), time.monotonic()
            pending_commit, confirm_manifest = self._submit_batch(batch, records)
            link = pending_commit.chain_link
            on_sent = self._try_prefetch if submit_time < deadline else _do_nothing
            is_acknowledged = link is not None and link.wait_for_success(on_sent)
            if not (link and is_acknowledged and self.clock() < deadline):
                break
            seconds, next_batch = time.monotonic() - start_time, self.batch_reader.prefetch_batch()
            if not (next_batch and self._can_chain_batch(next_batch, link)):
                break
            self._sent_batches[-1].seconds = seconds
            # If no read confirms this, the queue and the manifest are reloaded from the cursor.
            self.batch_reader.apply_result(batch, CommitResult(CommitOutcome.APPLIED))
            confirm_manifest()
            batch, records = next_batch, [link.record]

        if len(self._sent_batches) > 1 and not is_acknowledged:
            self._confirm_chain()  # Handling the failure may replace the record that shows it.
        result = pending_commit.wait()
        self._update_records(result)
        self.batch_reader.apply_result(batch, result)
        if result.is_applied:
            self._last_commit = (result.records, self.clock()) if result.records else None
            self._chain_deadline = submit_time + MAX_CHAIN_SECONDS
            self._conflict_retry_count = _MAX_CONFLICT_RETRIES
            confirm_manifest()
            self._sent_batches[-1].seconds = time.monotonic() - start_time
            self._report_batches(len(self._sent_batches))
        else:
            self._sent_batches.pop()

    def _submit_batch(
        self, batch: Batch, records: list[CursorRecord]
    ) -> tuple[PendingCommit, Callable[[], None]]:
        """Return the commit that follows `records`, and a function that applies its manifest."""
        update = self._build_update(batch, records)
        confirm_manifest: Callable[[], None] = _do_nothing
        if self.manifest:
            manifest_update = self.manifest.prepare_batch_update(batch, update.guard.epoch)
            update = manifest_update.extend_cursor_update(update)
            confirm_manifest = partial(self.manifest.confirm_update, manifest_update, update.new)
        self._sent_batches.append(_SentBatch(batch, update.new.token))
        can_prefetch = self.batch_reader.can_prefetch and (
            sum(len(entry.rows) or 1 for entry in batch.entries) >= self.min_prefetch_rows
        )
        pending_commit = self.target.submit_batch(batch, update, in_background=can_prefetch)
        if can_prefetch:
            self.batch_reader.prefetch_batch()
        return pending_commit, confirm_manifest

    def _try_prefetch(self) -> None:
        with suppress(Exception):  # It is raised again by the next call of `prefetch_batch`.
            self.batch_reader.prefetch_batch()

    def _can_chain_batch(self, batch: Batch, link: ChainLink) -> bool:
        return link.accepts_batch(batch) and self._find_skolem_claim(batch, [link.record]) is None

    def _confirm_chain(self) -> None:
        """Report the batches before the last one that was sent, if a read shows them."""
        last_batch = self._sent_batches[-1]
        self.read_records()
        count = self._count_applied_batches()
        self._report_batches(min(count, len(self._sent_batches) - 1))
        self._sent_batches = [last_batch]

    def _count_applied_batches(self) -> int:
        """Return how many sent batches end at or before the lowest record, if it is one's."""
        tokens = [sent.token for sent in self._sent_batches]
        lowest_token = self.records[0].token if self.records else None
        return tokens.index(lowest_token) + 1 if lowest_token in tokens else 0

    def _build_update(self, batch: Batch, records: list[CursorRecord]) -> CursorUpdate:
        guard, entries = records[0], batch.entries
        flags = {flag for record in records for flag in record.blank_nodes}
        for entry in entries:
            if entry.uses_skolem_base:
                flags |= {"used", "plain"} if entry.is_document else {"used"}
        states = (entry.position.resume_state for entry in reversed(entries) if entry.position)
        origin = next((state["origin"] for state in states if "origin" in state), guard.origin)
        return CursorUpdate(
            guard,
            self._create_record(
                guard, position=batch.end, blank_nodes=tuple(sorted(flags)), origin=origin
            ),
            [record for record in records if record.sort_key <= get_sort_key(batch.end)],
            skips=tuple(entry.skip for entry in entries if entry.skip),
            is_chained=bool(self._sent_batches),
        )

    def _load_cursor(self) -> None:
        if not self._is_log_checked:
            self.source.check_access()  # A mistyped source must not create a store or a cursor.
            self._is_log_checked = True
        if not (self._are_records_current or self._can_continue_last_commit()):
            self.read_records()
        self._are_records_current = False
        if count := self._count_applied_batches():  # Their step ended without a confirmation.
            result = CommitResult(CommitOutcome.APPLIED, self.records)
            self.batch_reader.apply_result(self._sent_batches[count - 1].batch, result)
            self._report_batches(count)
        self._sent_batches.clear()
        if self.cursor_marker:
            self.cursor_marker.observe_records(self.records)

    def _can_continue_last_commit(self) -> bool:
        """Return whether a followed log has a batch for the records that a recent commit read.

        Its request is guarded, so an older read is as safe as a slower request. Only a new read
        shows that there is nothing to do.
        """
        last_commit, self._last_commit = self._last_commit, None
        return bool(
            self.standby
            and last_commit
            and last_commit[0] is self.records
            and self.clock() - last_commit[1] < _MAX_RECORD_AGE_SECONDS
            and self.batch_reader.read_batch(self.records[0])
        )

    def _create_cursor(self) -> None:
        self.batch_reader.discard_batches()
        # Under a new name, undated transactions would get new times, and so second versions.
        if not self.has_explicit_name or self.transaction_reader.provenance:
            consistency_checks.check_not_renamed(self.cursor, self.source, self.settings)
        origin = self.build_origin() if self.build_origin else None
        self.cursor.create_record(self.build_first_record(origin))
        if not self.read_records():
            raise build_missing_write_error(self.target.name)
        self._are_records_current = True

    def _check_cursor(self) -> list[str]:
        """Raise if the records forbid replication. Return the accepted changes of settings."""
        if self._conflict_retry_count and len({record.epoch for record in self.records}) > 1:
            self._conflict_retry_count -= 1
            raise Unavailable("a seek is in progress", code="cursor-contention", hint="Try again.")
        consistency_checks.check_single_epoch(self.records, self.target.name)
        changes = consistency_checks.list_changed_settings(
            self.records[0], self.settings, self.target
        )
        if changes and not self.accept_change:
            raise consistency_checks.build_settings_drift_error(changes)
        return changes

    def _normalize_cursor(self, changed_settings: list[str]) -> bool:
        """Record `changed_settings`, or merge redundant records. Return whether it wrote."""
        records = self.records
        if changed_settings:
            position = format_position(self.position)
            event_log.warning("change_accepted", changes=changed_settings, stale_up_to=position)
            self._replace_records(records[:1])
        elif len(records) > _MAX_CURSOR_RECORDS:
            # Failed requests leave records on Virtuoso. Only the lowest and the highest matter.
            self._replace_records(records[:-1])
        elif len(records) > 1 and records[1].sort_key == records[0].sort_key:
            self._replace_records([r for r in records if r.sort_key == records[0].sort_key])
        else:
            return False
        return True

    def _migrate_state(self) -> bool:
        """Write the state that `seek` or format 1 omitted. Return whether the step must end."""
        if self.manifest and (
            result := self.manifest.write_baseline(self.records[0], self._create_record)
        ):
            self._update_records(result)
            return True
        provenance = self.transaction_reader.provenance
        return bool(provenance and not provenance.migrate_clock_file(self._write_notes))

    def _handle_log_head(self) -> StepResult:
        if len(self.records) > 1:
            raise _build_incomplete_repair_error(self.records[-1])
        if self.manifest and (
            result := self.manifest.write_deletions(self.records[0], self._create_record)
        ):
            self._update_records(result)
            return StepResult.BUSY
        self._are_records_current = False
        return StepResult.IDLE

    def _claim_skolem_base(self, batch: Batch) -> bool:
        """Return true if `batch` may use the skolem base; otherwise take a step towards that.

        The claim is written before a second check, so of two racing pipelines at least one halts.
        """
        if (first_index := self._find_skolem_claim(batch, self.records)) is None:
            return True
        try:
            consistency_checks.check_skolem_base_unused(self.cursor, self.settings, self.siblings)
        except ConfigError:
            if first_index == 0:
                raise
            split = CommitResult(CommitOutcome.SPLIT, split_at=first_index)
            self.batch_reader.apply_result(batch, split)
            return False
        is_claimed = any(record.blank_nodes for record in self.records)
        if is_claimed and self.records[0].settings == self.settings:
            return True
        self._replace_records(self.records[:1], blank_nodes=("claimed",))
        return False

    def _find_skolem_claim(self, batch: Batch, records: list[CursorRecord]) -> int | None:
        """Return the index of the first entry that needs a claim on the skolem base, if any."""
        is_declared = self.transaction_reader.global_bnode_identity is not None
        is_used = any("used" in record.blank_nodes for record in records)
        if is_used or is_declared or self.source.has_unique_labels:
            return None
        return next((i for i, entry in enumerate(batch.entries) if entry.uses_skolem_base), None)

    def _save_transformer_state(self) -> bool:
        """Return false, and discard the batches, if another writer has invalidated them."""
        provenance = self.transaction_reader.provenance
        # An index is committed only after the times that it used are final.
        is_saved = (not provenance or provenance.save_notes(self._write_notes)) and all(
            state.flush() for state in self.transaction_reader.states
        )
        if not is_saved:
            self.batch_reader.discard_batches()
        return is_saved

    def _replace_records(self, records: list[CursorRecord], **changes: Any) -> None:
        update = CursorUpdate(records[0], self._create_record(**changes), records)
        self._update_records(self.target.write_cursor(update))

    def _write_notes(self, added: Sequence[Note], deleted: Sequence[Note]) -> CommitResult:
        guard = self.records[0]
        update = CursorUpdate(guard, self._create_record(), [guard], (), added, deleted)
        result = self.target.write_cursor(update)
        self._update_records(result)
        return result

    def _create_record(self, guard: CursorRecord | None = None, **changes: Any) -> CursorRecord:
        writer = self.standby.writer if self.standby else ""
        record = (guard or self.records[0]).copy_with_new_token(
            settings=self.settings, writer=writer, **changes
        )
        if self.transaction_reader.provenance:
            self.transaction_reader.provenance.register_record(record)
        return record

    def _update_records(self, result: CommitResult) -> None:
        self._are_records_current = result.records is not None
        if result.records is not None:
            self.records = result.records

    def _report_batches(self, count: int) -> None:
        """Count and log the first `count` sent batches, which a read has confirmed."""
        confirmed, self._sent_batches = self._sent_batches[:count], self._sent_batches[count:]
        for sent in confirmed:
            batch = sent.batch
            self.statistics.count_batch(batch)
            event_log.info(
                "batch_applied",
                position=format_position(batch.end),
                transactions=sum(entry.is_transaction for entry in batch.entries),
                added=len(batch.changes.inserts),
                deleted=len(batch.changes.deletes),
                **({} if sent.seconds is None else {"seconds": round(sent.seconds, 4)}),
            )

    def _release_state(self) -> None:
        self.batch_reader.discard_batches()
        for state in self.transaction_reader.states:
            state.close()

    def _is_lagging(self) -> bool:
        try:
            entries = self.source.read_entries(self.position)
            if read_limit := self.transaction_reader.read_limit:
                entries = read_limit.limit_entries(entries, self.position)
            return any(entry.position for entry in entries)
        except SyncdError:
            return False

    def _add_skip_remedies(self, error: InvalidTransactionError) -> None:
        prefix = "All earlier transactions are applied. " if self.cursor.reaches_store else ""
        error.hint = f"{error.hint}\n{prefix}Correct the log and run again.".lstrip()
        position, rows_purpose = format_position(self.position), "To skip only its invalid rows"
        if not self.cursor.durable:
            if error.bad_rows:
                error.remedies.append(SetOption("ignore-bad-tuples", purpose=rows_purpose))
            return
        with suppress(SyncdError):  # A partly applied transaction has left a second record.
            self.read_records()
        if len(self.records) == 1:
            error.remedies.append(SkipTransaction(position, purpose="To skip the transaction"))
        if error.bad_rows:
            error.remedies.append(SkipTransaction(position, True, purpose=rows_purpose))


def _do_nothing() -> None:
    pass


def _build_incomplete_repair_error(highest_record: CursorRecord) -> Waiting:
    return Waiting(
        "the store is being repaired, and needs the log up to position "
        f"{format_position(highest_record.position)}, which is beyond its head",
        code="repair-beyond-head",
        hint="Check that the source is the complete log.",
        remedies=[
            SeekCursor("end", purpose="If the log was truncated on purpose"),
            RunCommand("verify", purpose="Then check the data"),
        ],
    )
