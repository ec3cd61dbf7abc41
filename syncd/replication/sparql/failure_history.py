"""Distinguishes a failure that persists at one position of the log from a transient one."""

from syncd.errors import SyncdError
from syncd.position import SortKey, get_sort_key
from syncd.replication.batch import Batch, BatchEntry

PERSISTENT_FAILURE_COUNT = 5


class FailureHistory:
    """Counts consecutive failed requests that start at the same position."""

    def __init__(self) -> None:
        self._start: SortKey | None = None
        self._failure_count = 0
        self._bisected_range: tuple[SortKey, SortKey] | None = None
        """The start and end of the batch that failed persistently."""
        self._probed_entry_key: object = None
        self._data_error: SyncdError | None = None

    def record_data_error(self, error: SyncdError) -> None:
        """Record that `error` came from a request with rows, which may therefore be its cause."""
        self._data_error = error

    def is_data_error(self, error: SyncdError) -> bool:
        """Return whether `error` is the last one passed to `record_data_error`."""
        return error is self._data_error

    def clear_data_error(self) -> None:
        """Release the recorded error, whose traceback references its batch."""
        self._data_error = None

    def record_failure(self, batch: Batch) -> bool:
        """Count a failure of `batch`, and return whether the failure is persistent."""
        start = get_sort_key(batch.start)
        self._failure_count = self._failure_count + 1 if start == self._start else 1
        self._start = start
        if self._bisected_range and self._bisected_range[0] <= start < self._bisected_range[1]:
            return True
        if self._failure_count < PERSISTENT_FAILURE_COUNT:
            return False
        self._bisected_range = (start, get_sort_key(batch.end))
        return True

    def was_probed(self, entry: BatchEntry) -> bool:
        """Return whether `entry` is the last one passed to `record_probe`."""
        return self._probed_entry_key == (entry.position or entry)

    def record_probe(self, entry: BatchEntry) -> None:
        """Record that the store accepted a request without data after `entry` failed."""
        self._probed_entry_key = entry.position or entry
