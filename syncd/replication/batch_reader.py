"""Reads batches from the log, up to one batch ahead of the target."""

from collections.abc import Iterator
from contextlib import suppress

from syncd.changes.base import RDFChanges
from syncd.errors import DataError, Refused, SyncdError, Waiting
from syncd.position import Position, get_position_key
from syncd.replication.batch import Batch, BatchEntry
from syncd.replication.batch_queue import BatchQueue
from syncd.replication.cursor_record import CursorRecord, SkipRecord
from syncd.replication.target import CommitResult, Target
from syncd.replication.transaction_reader import TransactionReader, build_transaction_error


class BatchReader:
    """Owns a pipeline's batch queue, and fills it through the chain of transformers."""

    def __init__(self, transaction_reader: TransactionReader, target: Target) -> None:
        self._transaction_reader = transaction_reader
        self._target = target
        self._queue = BatchQueue()
        self._sink = target.create_sink()
        self._chain: RDFChanges | None = None
        self._entries: Iterator[BatchEntry] | None = None
        self._deferred_error: Exception | None = None
        self._skips: dict[str, SkipRecord] = {}
        self._uncommitted_skips: list[SkipRecord] = []
        self._epoch = 0
        self._last_read_position: Position | None = None
        self.is_batching = True

    @property
    def can_prefetch(self) -> bool:
        """Whether there may be a batch after the current one."""
        return self._entries is not None or len(self._queue) > 1

    def read_batch(self, record: CursorRecord) -> Batch | None:
        """Return the batch that starts at `record`, or `None` at the head of the log.

        An error in the log is raised only after all batches before it were committed.
        """
        if (
            self._chain is None
            or record.epoch != self._epoch
            or get_position_key(self._queue.start) != get_position_key(record.position)
        ):
            self._rewind_to_record(record)
        if not self._queue and self._deferred_error is None:
            self._fill_queue(batch_count=1)
        if self._queue:
            return self._queue[0]
        error, self._deferred_error = self._deferred_error, None
        if error:
            if not isinstance(error, Waiting):
                self.discard_batches()  # The chain may hold part of a transaction.
            raise error
        return None

    def prefetch_batch(self) -> Batch | None:
        """Read, serialise and return the batch after the current one, if there is one."""
        if self._entries is not None:
            self._fill_queue(batch_count=2)
        if len(self._queue) < 2:
            return None
        with suppress(Refused):  # It is raised again when the batch is submitted.
            self._target.prepare_batch(self._queue[1])
        return self._queue[1]

    def apply_result(self, batch: Batch, result: CommitResult) -> None:
        """Remove, split or rebuild `batch` according to the `result` of its commit."""
        self._queue.apply_result(batch, result)

    def discard_batches(self) -> None:
        """Discard all that was read, so that the next batch is read from the cursor again."""
        chain, self._chain, self._entries, self._deferred_error = self._chain, None, None, None
        self._queue.clear()
        if chain is not None:
            self._sink.changes.txn_abort()
            with suppress(SyncdError):  # It would mask the error that led to this call.
                chain.finish()

    def disable_batching(self) -> None:
        """Put each further transaction into a batch of its own."""
        self.is_batching = False

    def add_skip(self, skip: SkipRecord) -> None:
        """Skip a transaction. `skip` is committed with the batch that contains it."""
        self._uncommitted_skips.append(skip)
        self.discard_batches()

    def _rewind_to_record(self, record: CursorRecord) -> None:
        self.discard_batches()
        self._queue.clear(record.position)
        skips = (*self._target.cursor.read_skips(), *self._uncommitted_skips)
        self._skips = {skip.key: skip for skip in skips}
        self._transaction_reader.restore_states(record.position, self._skips)
        self._epoch, self._last_read_position = record.epoch, record.position
        self._sink = self._target.create_sink()
        self._chain = self._transaction_reader.build_chain(self._sink.changes)

    def _fill_queue(self, batch_count: int) -> None:
        assert self._chain is not None
        if self._entries is None:
            self._entries = self._transaction_reader.replay_transactions(
                self._chain, self._last_read_position, self._skips
            )
        try:
            while len(self._queue) < batch_count and (entry := next(self._entries, None)):
                self._enqueue_entry(entry)
                self._last_read_position = entry.position
            if len(self._queue) >= batch_count:
                return
        except Exception as error:
            self._deferred_error = error
        self._entries = None
        self._queue.close_batch()

    def _enqueue_entry(self, entry: BatchEntry) -> None:
        try:
            self._sink.fill_entry(entry)
        except DataError as error:
            raise build_transaction_error(error, entry) from None
        self._queue.add_entry(entry, self._target.get_batch_limits(entry.position))
        if not self.is_batching:
            self._queue.close_batch()
