"""Groups entries into batches."""

import sys
from collections import deque
from operator import itemgetter

from syncd.position import Position
from syncd.replication.batch import DEFAULT_BATCH_SIZE, Batch, BatchEntry, BatchLimits
from syncd.replication.target import CommitOutcome, CommitResult
from syncd.replication.value_conflicts import LiteralConflictDetector

_ROW_OVERHEAD_SIZE = 120
# Long literals close a batch early, which bounds memory.
_MAX_AVERAGE_ROW_SIZE = 300
_MIN_SIZE_LIMIT = 2**20


class BatchQueue:
    """A queue of closed batches, oldest first, followed by one open batch."""

    def __init__(self) -> None:
        self._closed_batches: deque[Batch] = deque()
        self._limits: BatchLimits | None = None
        self._max_rows = 0
        self._max_accepted_size = sys.maxsize
        self._open_batch_at(None)

    def __len__(self) -> int:
        return len(self._closed_batches)

    def __getitem__(self, index: int) -> Batch:
        return self._closed_batches[index]

    @property
    def start(self) -> Position | None:
        """The position before the oldest entry."""
        return (self[0] if self._closed_batches else self._open_batch).start

    def clear(self, start: Position | None = None) -> None:
        """Discard all entries. The next one follows the position `start`."""
        self._closed_batches.clear()
        self._open_batch_at(start)

    def add_entry(self, entry: BatchEntry, limits: BatchLimits) -> None:
        """Append `entry`, and close batches as `limits` requires."""
        if limits != self._limits:
            self.close_batch()
            self._limits, self._max_rows = limits, limits.max_rows
        rows, size = entry.rows, estimate_size(entry)
        memory_limit = max(self._max_rows * _MAX_AVERAGE_ROW_SIZE, _MIN_SIZE_LIMIT)
        max_size = min(limits.max_size, memory_limit, self._max_accepted_size)
        # A batch's deletes run first, so they would miss a value that it adds in another form.
        if self._open_batch.entries and (
            self._size + size > max_size or self._detector.has_conflict(rows, limits.merging)
        ):
            self.close_batch()
        self._open_batch.entries.append(entry)
        self._row_count += len(rows) or 1
        self._size += size
        if self._row_count >= self._max_rows:
            # An entry takes more memory than a row, so batches of tiny transactions do not grow.
            if len(self._open_batch.entries) <= DEFAULT_BATCH_SIZE:
                self._max_rows = max(self._max_rows, min(2 * self._max_rows, limits.max_grown_rows))
            self.close_batch()
        else:
            self._detector.add_transaction(rows)

    def close_batch(self) -> None:
        """Close the open batch, unless it is empty."""
        if self._open_batch.entries:
            self._closed_batches.append(self._open_batch)
            self._open_batch_at(self._open_batch.end)

    def apply_result(self, batch: Batch, result: CommitResult) -> None:
        """Remove, split or rebuild `batch` according to `result`, if it is the oldest batch."""
        if not self or self[0] is not batch or result.outcome is CommitOutcome.RETRY:
            return
        self._closed_batches.popleft()
        if result.outcome is CommitOutcome.TOO_LARGE:
            size = sum(map(estimate_size, batch.entries))
            self._max_accepted_size = min(self._max_accepted_size, size // 2)
        if result.outcome is CommitOutcome.ROWS_REJECTED:
            self._closed_batches.appendleft(Batch(batch.start, batch.entries))
        elif not result.is_applied:
            head = Batch(batch.start, batch.entries[: result.split_at])
            tail = Batch(head.end, batch.entries[result.split_at :])
            self._closed_batches.extendleft([tail, head])

    def _open_batch_at(self, start: Position | None) -> None:
        self._open_batch = Batch(start, [])
        self._detector = LiteralConflictDetector()
        self._row_count = self._size = 0


def estimate_size(entry: BatchEntry) -> int:
    """Return the approximate length of the rows of `entry` as text."""
    return sum(map(len, map(itemgetter(3), entry.rows))) + _ROW_OVERHEAD_SIZE * len(entry.rows)
