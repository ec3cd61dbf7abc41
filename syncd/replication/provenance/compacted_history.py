"""Replays a compacted log for a versioned pipeline, whose snapshot lacks the earlier versions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime

from syncd.filesystem.external_sort import ExternalSorter, decode_row
from syncd.position import Position, SortKey
from syncd.sources.base import LogEntry
from syncd.sources.delta.snapshot import is_in_snapshot
from syncd.stores.base import Store
from syncd.stores.quad_scanner import QuadScanner
from syncd.terms import Row, format_iri
from syncd.transforms.base import TransactionContext
from syncd.transforms.versioning.version_iris import parse_date_timestamp


@dataclass
class CompactedHistory:
    """Adapts the contexts of a replay that begins with a log's snapshot.

    A rebuild of the index takes the versions up to the cursor from the store. A verification
    derives only versions that are later than the snapshot, since their names do not depend on it.
    """

    read_target_rows: Callable[[], Iterator[Row]]
    default_graph: str | None
    is_verifying: bool = False
    _rebuild_end: SortKey | None = None
    _snapshot_time: datetime | None = None

    def adapt_context(
        self, context: TransactionContext, entry: LogEntry, position: Position, cursor: SortKey
    ) -> TransactionContext:
        """Return the context of `entry`, given the sort key of the store's `cursor`."""
        is_first_final_part = entry.finalizing_chunk == 1 and is_in_snapshot(position)
        if is_first_final_part and self.is_verifying:
            timestamp = parse_date_timestamp(entry.transaction.headers["timestamp"])
            self._snapshot_time = timestamp and timestamp.instant
        elif is_first_final_part:
            self._rebuild_end = cursor if cursor > (0, 0) else None
            if self._rebuild_end:
                context = context._replace(read_stored_rows=self._read_stored_rows)
        elif self._rebuild_end and position.sort_key > min(self._rebuild_end, cursor):
            self._rebuild_end = None
        if self._rebuild_end:
            return context._replace(has_stored_versions=True)
        if self._snapshot_time:
            return context._replace(snapshot_time=self._snapshot_time)
        return context

    def _read_stored_rows(self) -> Iterator[Row]:
        """Yield each quad of the store, with `default_graph` mapped back to the default graph."""
        default_graph = self.default_graph and format_iri(self.default_graph)
        for row in self.read_target_rows():
            yield (*row[:4], "") if row[4] == default_graph else row


def read_store_rows(store: Store, state_graph: str, has_native_blank_nodes: bool) -> Iterator[Row]:
    """Yield each quad of `store` outside `state_graph`."""
    with ExternalSorter() as lines:
        scanner = QuadScanner(store, format_iri(state_graph), lines, has_native_blank_nodes)
        scanner.scan_graphs(None, (), all_subjects=True)
        for line in lines:
            yield decode_row("A", line)
