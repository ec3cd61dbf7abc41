"""Captures a SPARQL endpoint or an embedded store."""

import os
from contextlib import suppress

from syncd.capture.base import CaptureContext
from syncd.capture.dataset import DatasetCapturer, DatasetOptions, DatasetState
from syncd.capture.endpoint_scanner import EndpointScanner
from syncd.errors import ConfigError
from syncd.replication.interrupted_writes import check_no_interrupted_write
from syncd.stores.base import Store


class EndpointCapturer(DatasetCapturer):
    """Queries `store` for all its quads. `location` identifies it without secrets."""

    source_type = "endpoint"

    def __init__(self, store: Store, location: str, options: DatasetOptions) -> None:
        super().__init__(location, options)
        self._store = store

    def check_access(self) -> None:
        """Raise unless the store answers a query."""
        self._store.select("SELECT ?n WHERE { BIND(1 AS ?n) }")

    def read_state(self, state: DatasetState, context: CaptureContext) -> bool:
        """Scan the selected graphs."""
        try:
            self._scan_store(state, context)
        finally:
            self._store.disconnect()
        return True

    def close(self) -> None:
        """Close the store."""
        self._store.close()

    def _scan_store(self, state: DatasetState, context: CaptureContext) -> None:
        options, is_captured = self.options, self.options.build_graph_filter()
        graphs = options.graphs.list_selected_graphs()
        scanner = EndpointScanner(self._store, options.state_graphs[0], graphs, context)
        state.lines.extend(
            line for line in scanner.scan_lines() if is_captured(line[: line.index("\t")])
        )


class EmbeddedStoreCapturer(EndpointCapturer):
    """Scans the embedded store in `location`, if it was opened since the last scan."""

    source_type = "store"

    def check_access(self) -> None:
        """Raise `ConfigError` unless the directory has a store."""
        if not self._store.exists():
            raise ConfigError(
                "the source directory contains no store",
                code="store-not-found",
                where=self.location,
                hint="Check the path.",
            )

    def read_state(self, state: DatasetState, context: CaptureContext) -> bool:
        """Scan the selected graphs."""
        if state.validator and state.validator == self._read_signature():
            return False
        try:
            self._store.select("SELECT ?n WHERE { BIND(1 AS ?n) }")  # Locks and opens it.
            check_no_interrupted_write(self._store, self.options.state_graphs[0][1:-1])
            state.validator = self._read_signature()
            self._scan_store(state, context)
        finally:
            self._store.release_lock()
        return True

    def _read_signature(self) -> list[int] | None:
        """RocksDB replaces the file CURRENT each time that it opens the store for writing."""
        with suppress(OSError), open(os.path.join(self.location, "CURRENT"), "rb") as file:
            status = os.fstat(file.fileno())
            return [status.st_ino, status.st_mtime_ns, int.from_bytes(file.read(64))]
        return None
