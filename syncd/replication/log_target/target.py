"""`PatchLogTarget`: appends each transaction as one patch, with the cursor in its headers."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from syncd.errors import ConfigError, RequestTooLargeError
from syncd.filesystem.external_sort import split_batches
from syncd.log_store.patches import EPOCH, Head, NewPatch
from syncd.position import Position
from syncd.remedies import SetOption
from syncd.replication.batch import DEFAULT_BATCH_SIZE, Batch, BatchEntry, BatchLimits
from syncd.replication.log_target.cursor import LogCursor
from syncd.replication.log_target.identical_copy import list_copied_ids
from syncd.replication.log_target.sink import PatchSink
from syncd.replication.log_target.storage import PatchStorage, read_final_rows
from syncd.replication.provenance import log_start
from syncd.replication.target import (
    CommitOutcome,
    CommitResult,
    CursorUpdate,
    EntrySink,
    PendingCommit,
)
from syncd.replication.transaction_reader import build_transaction_error
from syncd.sources.points import parse_timestamp

_MAX_BATCH_SIZE = 16 * 2**20

_PositionedPatches = list[tuple[NewPatch, Position | None]]


@dataclass(frozen=True)
class LogTargetOptions:
    """The pipeline settings that a `PatchLogTarget` uses."""

    batch_size: int = DEFAULT_BATCH_SIZE
    default_graph: str | None = None
    is_copy: bool = False
    """The source has numbered patches and no transformers, so its ids can be kept."""
    checks_labels: bool = True
    """Blank node labels may not be shared with a pipeline outside `siblings`."""
    siblings: Collection[str] = ()
    headers: dict[str, str] = field(default_factory=dict)
    """Terms to add to the headers of each patch that has rows."""


class PatchLogTarget:
    """Implements `Target`. Any prefix of a batch is valid, since each patch has its own cursor."""

    has_default_graph = True

    def __init__(self, storage: PatchStorage, cursor: LogCursor, options: LogTargetOptions) -> None:
        self.storage = storage
        self.name = storage.name
        self.cursor = cursor
        self._options = options

    def exists(self) -> bool:
        """Return false for a directory that holds no log yet."""
        return self.storage.exists()

    def create_sink(self) -> EntrySink:
        """Return a sink that keeps headers, prefixes and blank node labels."""
        sink = PatchSink(self._options.default_graph)
        return EntrySink(sink, sink.fill_entry)

    def get_batch_limits(self, position: Position | None) -> BatchLimits:
        """Return the limits of one append."""
        return BatchLimits(self._options.batch_size, _MAX_BATCH_SIZE)

    def prepare_batch(self, batch: Batch) -> None:
        """Do nothing, because the text of a patch depends on the head."""

    def submit_batch(
        self, batch: Batch, update: CursorUpdate, in_background: bool
    ) -> PendingCommit:
        """Append the patches of `batch`."""
        flags = {
            "plain" if entry.is_document else "used"
            for entry in batch.entries
            if any("<_:" in row[1] or "<_:" in row[3] or "<_:" in row[4] for row in entry.rows)
        }
        all_flags = tuple(sorted(flags.union(update.new.blank_nodes)))
        update = update._replace(new=replace(update.new, blank_nodes=all_flags))

        def convert_entries(head: Head) -> _PositionedPatches:
            is_first_use = "used" in flags and "used" not in update.guard.blank_nodes
            if is_first_use and self._options.checks_labels:
                self._check_labels_unshared()
            is_copy = self._options.is_copy
            if is_copy and (patch_ids := list_copied_ids(batch, head, self.storage)):
                return [*map(_convert_entry, batch.entries, patch_ids)]
            return [_convert_entry(entry) for entry in batch.entries if _needs_patch(entry)]

        try:
            return PendingCommit.from_result(self._commit_update(update, convert_entries))
        except RequestTooLargeError as error:
            if len(batch.entries) == 1:
                raise build_transaction_error(error, batch.entries[0]) from None
            split = CommitResult(CommitOutcome.SPLIT, split_at=len(batch.entries) // 2)
            return PendingCommit.from_result(split)

    def write_cursor(self, update: CursorUpdate) -> CommitResult:
        """Commit `update` as an empty patch, unless it can wait for the pipeline's first patch."""
        predicates = {predicate for predicate, _ in update.added_notes}
        if predicates == {log_start.PREDICATE} and self.cursor.defer_update(update):
            return CommitResult(CommitOutcome.APPLIED, [update.new])
        return self._commit_update(update, lambda head: [])

    def commit_patch(self, update: CursorUpdate, patch: NewPatch) -> CommitResult:
        """Commit `update` with `patch`, which does not come from the source."""
        return self._commit_update(update, lambda head: [(patch, update.new.position)])

    def list_prefilled_graphs(self) -> tuple[str, ...]:
        """Return all graphs, as `prefilled_graphs` denotes them, unless the log has no rows."""
        has_rows = any(transaction.rows for transaction in self.storage.read_transactions())
        return ("*", "") if has_rows else ()

    def clear_graph(self, graph: str) -> None:
        """Append patches that delete each quad of `graph`, a term or "" for the default graph."""
        rows = read_final_rows(self.storage, lambda row: row[4] == graph)
        for batch in split_batches(rows, DEFAULT_BATCH_SIZE):
            self._append_patch(NewPatch([("D", *row[1:]) for row in batch]))

    def release_lock(self) -> None:
        """Do nothing, because no lock is held between appends."""

    def close(self) -> None:
        """Close the storage."""
        self.storage.close()

    def _append_patch(self, patch: NewPatch) -> None:
        while not self.storage.append_patches(lambda head: [patch]):
            pass

    def _commit_update(
        self, update: CursorUpdate, list_patches: Callable[[Head], _PositionedPatches]
    ) -> CommitResult:
        cursor, new_record = self.cursor, update.new

        def build_patches(head: Head) -> list[NewPatch]:
            record = cursor.get_record()
            if record is None or record.token != update.guard.token:
                return []
            # An empty patch repeats the previous timestamp, so that no later one is clamped.
            patches = list_patches(head) or [(NewPatch(timestamp=EPOCH), None)]
            states = [
                cursor.encode_position(position, f"{new_record.token}.{index}")
                for index, (_, position) in enumerate(patches[:-1])
            ]
            deleted_notes = set(update.deleted_notes).difference(update.added_notes)
            states.append(
                cursor.encode_position(new_record.position, new_record.token)
                | cursor.encode_deleted_notes(deleted_notes)
            )
            states[0] |= cursor.encode_additions(update)
            for (patch, _), state in zip(patches, states, strict=True):
                patch.state = state
                if patch.rows and self._options.headers:
                    patch.headers = {**patch.headers, **self._options.headers}
            return [patch for patch, _ in patches]

        if not self.storage.append_patches(build_patches):
            return CommitResult(CommitOutcome.RETRY, cursor.read_records())
        record = cursor.get_record()
        assert record
        return CommitResult(CommitOutcome.APPLIED, [record])

    def _check_labels_unshared(self) -> None:
        for name, record in self.cursor.get_other_pipelines():
            is_scoped = "patch-labels" in record.settings
            if "used" in record.blank_nodes and not (is_scoped or name in self._options.siblings):
                raise ConfigError(
                    f"this source and the pipeline {name!r} both write blank nodes to the same "
                    "log; equal labels would merge",
                    code="blank-node-collision",
                    where=self.name,
                    remedies=[
                        SetOption(
                            "global-bnode-identity",
                            purpose="If equal labels are the same node, or labels are unique",
                        ),
                        SetOption(
                            "global-bnode-identity",
                            False,
                            purpose="If each label is valid only within its file or patch",
                        ),
                    ],
                )


def _needs_patch(entry: BatchEntry) -> bool:
    is_omitted = entry.is_aborted or (entry.skip and not entry.skip.rows_only)
    return bool(entry.rows) or (entry.is_transaction and not is_omitted)


def _convert_entry(
    entry: BatchEntry, patch_id: str | None = None
) -> tuple[NewPatch, Position | None]:
    headers, prefixes = entry.payload
    timestamp = parse_timestamp(headers) or parse_timestamp(entry.headers)
    if timestamp is None and not _needs_patch(entry):
        timestamp = EPOCH
    return NewPatch(entry.rows, prefixes, headers, id=patch_id, timestamp=timestamp), entry.position
