"""Loads the parts of a snapshot through a store's `bulk_load` capability.

A bulk load is not transactional. So a marker record first shows that the store is being repaired
up to the batch's end, and the old record is deleted only after the load.
"""

from collections.abc import Callable
from functools import partial

import pyoxigraph

from syncd.background_request import start_request
from syncd.errors import Refused
from syncd.position import Position, get_position_key
from syncd.replication.batch import Batch, BatchLimits
from syncd.replication.literals.tracker import WritePlan
from syncd.replication.sparql.committer import Committer
from syncd.replication.target import CommitOutcome, CommitResult, CursorUpdate, PendingCommit
from syncd.sources.snapshot.source import build_changed_snapshot_error, is_chunk
from syncd.stores.base import BulkLoadStore

MAX_BULK_ROWS = 250_000
MIN_BULK_ROWS = 5_000
_MAX_BULK_SIZE = 64 * 2**20


class BulkLoader:
    """Commits batches of snapshot parts as N-Quads."""

    def __init__(self, store: BulkLoadStore, committer: Committer) -> None:
        self._store = store
        self._committer = committer
        self._dialect = committer.store.dialect

    def get_batch_limits(self, position: Position | None) -> BatchLimits | None:
        """Return the limits of a bulk load if `position` is in a snapshot."""
        if not is_chunk(position):
            return None
        return BatchLimits(MAX_BULK_ROWS, _MAX_BULK_SIZE, merging=self._dialect.merging)

    def serialize_batch(self, batch: Batch) -> bytes | None:
        """Return `batch` as N-Quads, or `None` if it needs SPARQL, which isolates invalid rows."""
        if not is_chunk(batch.end):
            return None
        deletes, inserts = batch.changes
        if deletes or len(inserts) < MIN_BULK_ROWS or any(entry.skip for entry in batch.entries):
            return None
        nquads = "".join([f"{s} {p} {o} {g}.\n" for _, s, p, o, g in inserts]).encode()
        try:
            self._dialect.check_storable(list(inserts))
            for _ in pyoxigraph.parse(nquads, pyoxigraph.RdfFormat.N_QUADS):
                pass
        except (Refused, SyntaxError, MemoryError):
            return None
        return nquads

    def check_same_dump(self, batch: Batch, update: CursorUpdate) -> None:
        """Raise if `update` supersedes the marker of an interrupted load of another dump."""
        markers = update.superseded[1:]
        keys = {get_position_key(entry.position) for entry in batch.entries} if markers else set()
        for marker in markers:
            if marker.position and is_chunk(marker.position) and marker.position.key not in keys:
                raise build_changed_snapshot_error(batch.entries[0].source, "part of it was loaded")

    def submit_load(
        self, nquads: bytes, update: CursorUpdate, plan: WritePlan, in_background: bool
    ) -> PendingCommit:
        """Write the marker and the notes of `plan`, then start to load `nquads`."""
        marker = update.new.copy_with_new_token()
        notes = self._committer.build_payload(plan.note_changes)
        result = self._committer.write_update(CursorUpdate(update.guard, marker, []), notes)
        if not result.is_applied:
            return PendingCommit.from_result(result)
        # Another process may have acquired the store's lock since the marker was written.
        precondition = f"ASK {{ GRAPH ?g {{ ?s ?p {update.guard.term} }} }}"
        wait_for_load = start_request(
            partial(self._store.bulk_load, nquads, precondition), in_background
        )
        update = update._replace(superseded=[*update.superseded, marker])
        return PendingCommit(partial(self._finish_load, wait_for_load, update))

    def _finish_load(self, wait_for_load: Callable[[], bool], update: CursorUpdate) -> CommitResult:
        if not wait_for_load():
            return CommitResult(CommitOutcome.RETRY)
        return self._committer.write_update(update)
