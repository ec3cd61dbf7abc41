"""The interface between a pipeline and the system that it writes to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Protocol

from syncd.changes.base import RDFChanges
from syncd.errors import OutcomeUnknown
from syncd.position import Position
from syncd.replication.batch import Batch, BatchEntry, BatchLimits
from syncd.replication.cursor_record import CursorRecord, SkipRecord

Note = tuple[str, str]
"""A key and a value that are stored with the cursor, both as RDF term text."""

MAX_CHAIN_SECONDS = 0.2
"""Bounds the delay before a chain's batches are reported. Safety does not depend on it."""


class CursorUpdate(NamedTuple):
    """A conditional write: if `guard` is present, insert `new` and delete `superseded`."""

    guard: CursorRecord
    new: CursorRecord
    superseded: list[CursorRecord]
    skips: tuple[SkipRecord, ...] = ()
    added_notes: Sequence[Note] = ()
    """Inserted together with `new`, before any data."""
    deleted_notes: Sequence[Note] = ()
    """Deleted together with `superseded`, after any data."""
    is_chained: bool = False
    """No read has returned `guard`, so the write also requires that its epoch has not ended."""


class CommitOutcome(Enum):
    """How a write ended. In every case but `APPLIED`, the pipeline tries again."""

    APPLIED = auto()
    RETRY = auto()
    """The guard was replaced, usually by another writer. Continue from the current records."""
    SPLIT = auto()
    """Divide the batch before the entry with the index `split_at`."""
    TOO_LARGE = auto()
    """Like `SPLIT`, and also limit later batches to half of this batch's size."""
    ROWS_REJECTED = auto()
    """Rows were removed from the batch's entries, so its net changes are out of date."""


@dataclass(frozen=True)
class CommitResult:
    """The result of a write to a target."""

    outcome: CommitOutcome
    records: list[CursorRecord] | None = None
    """The cursor records after the write, lowest first. Required if it was applied."""
    split_at: int = 0

    @property
    def is_applied(self) -> bool:
        """Whether the target holds the write."""
        return self.outcome is CommitOutcome.APPLIED


class ChainLink(NamedTuple):
    """Lets the next request be guarded on `record` before a read has confirmed that record."""

    record: CursorRecord
    wait_for_success: Callable[[Callable[[], None]], bool]
    """Returns whether the response reports success. It may call its argument while it waits."""
    accepts_batch: Callable[[Batch], bool]
    """Returns whether the request of a prepared batch can be built without reading the target."""


class PendingCommit(NamedTuple):
    """A write that may be in progress. Call `wait` once, to get its result or its error."""

    wait: Callable[[], CommitResult]
    chain_link: ChainLink | None = None

    @classmethod
    def from_result(cls, result: CommitResult) -> "PendingCommit":
        """Wrap the result of a write that has already finished."""
        return cls(lambda: result)


class Cursor(Protocol):
    """Reads the replication state that a target holds for one pipeline."""

    durable: bool
    """The records outlive the process, and guard each write."""
    reaches_store: bool
    """False in a dry run."""

    def read_records(self) -> list[CursorRecord]:
        """Return all the pipeline's records, lowest first. A failed read raises."""

    def create_record(self, record: CursorRecord) -> None:
        """Write `record` if the pipeline has no record."""

    def delete_records(self) -> bool:
        """Delete the records and skips, readable or not. Return whether there were any."""

    def read_skips(self) -> list[SkipRecord]:
        """Return the skipped transactions, oldest first."""

    def read_notes(self, predicate: str) -> set[str]:
        """Return the values of the notes whose key is `predicate`."""

    def read_other_pipelines(self) -> list[tuple[str, CursorRecord]]:
        """Return the records of the target's other pipelines, with their names."""


class EntrySink(NamedTuple):
    """The end of a pipeline's chain of transformers."""

    changes: RDFChanges
    fill_entry: Callable[[BatchEntry], None]
    """Moves all that `changes` has committed since the last call into the entry."""


class Target(Protocol):
    """Commits batches, each atomically with its cursor record."""

    @property
    def name(self) -> str:
        """The location, without secrets."""

    @property
    def cursor(self) -> Cursor:
        """The pipeline's replication state."""

    @property
    def has_default_graph(self) -> bool:
        """Whether rows without a graph can be written as they are."""

    def exists(self) -> bool:
        """Return false if the target is yet to be created."""

    def create_sink(self) -> EntrySink:
        """Return an empty sink. It is called each time that the pipeline rewinds."""

    def get_batch_limits(self, position: Position | None) -> BatchLimits:
        """Return the limits for the batch of the entry that ends at `position`."""

    def prepare_batch(self, batch: Batch) -> None:
        """Precompute, in `batch.payload`, whatever does not depend on the cursor."""

    def submit_batch(
        self, batch: Batch, update: CursorUpdate, in_background: bool
    ) -> PendingCommit:
        """Start to commit `batch` with `update`.

        `in_background` means that the caller has work to do before it waits for the result.
        """

    def write_cursor(self, update: CursorUpdate) -> CommitResult:
        """Commit `update` without data."""

    def release_lock(self) -> None:
        """Release any lock until the next use."""

    def close(self) -> None:
        """Release all resources."""


def build_missing_write_error(target_name: str) -> OutcomeUnknown:
    """Return the error for a write that was acknowledged, but that a read does not show."""
    return OutcomeUnknown(
        "the store reported success, but a query does not return the update",
        code="write-not-visible",
        where=target_name,
        hint="Check that the update URL and query-url refer to the same dataset, with no cache "
        "or replica between them.",
    )
