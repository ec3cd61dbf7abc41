"""Commits a large transaction to the embedded store in parts, to bound the store's memory.

Oxigraph needs about 20 times a request's text to apply it. No other process can open the store
between the parts, so only a crash exposes them, and a marker record then shows the repair.
"""

from syncd.errors import Refused
from syncd.filesystem.external_sort import split_batches
from syncd.formats.sparql_update import compute_net_changes
from syncd.replication.batch import Batch
from syncd.replication.batch_queue import estimate_size
from syncd.replication.sparql.committer import Committer
from syncd.replication.sparql.failure_handler import FailureHandler
from syncd.replication.target import CommitResult, CursorUpdate
from syncd.stores.base import BulkLoadStore

MAX_ATOMIC_SIZE = 8 * 2**20
PART_SIZE = 2**20


class LargeTransactionWriter:
    """Validates every part of a transaction, and only then applies them."""

    def __init__(
        self, store: BulkLoadStore, committer: Committer, failure_handler: FailureHandler
    ) -> None:
        self._store = store
        self._committer = committer
        self._failure_handler = failure_handler

    def accepts_batch(self, batch: Batch) -> bool:
        """Return whether `batch` is one transaction of more than `MAX_ATOMIC_SIZE` characters."""
        return len(batch.entries) == 1 and estimate_size(batch.entries[0]) > MAX_ATOMIC_SIZE

    def commit_batch(self, batch: Batch, update: CursorUpdate) -> CommitResult:
        """Commit `batch`. If the store refuses a row, raise `Refused` and write nothing."""
        (entry,) = batch.entries
        part_rows = max(len(entry.rows) * PART_SIZE // estimate_size(entry), 1)
        self._validate_parts(batch, update, part_rows)
        with self._store.hold_lock():
            return self._failure_handler.commit_in_parts(batch, update, part_rows, (Refused,))

    def _validate_parts(self, batch: Batch, update: CursorUpdate, part_rows: int) -> None:
        """Have the store parse each part, in a request whose guard does not exist."""
        committer = self._committer
        no_op = CursorUpdate(update.guard.copy_with_new_token(), update.new, [])
        for rows in batch.changes:
            for part in split_batches(rows, part_rows):
                payload = committer.build_payload(compute_net_changes(part))
                committer.store.update(
                    committer.cursor.prepare_request(no_op, payload, committer.template)
                )
