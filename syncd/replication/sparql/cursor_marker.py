"""Reports a cursor that has disappeared from a remote store."""

from contextlib import suppress
from pathlib import Path

from syncd import event_log, terms
from syncd.replication.cursor_record import CursorRecord
from syncd.replication.prefilled_graphs import contains_triples
from syncd.stores.base import Store

_CAUSE_WITH_DATA = (
    "the store still has data, so either it does not persist named graphs (on Fuseki, a "
    "ja:RDFDataset keeps new ones in memory), or the state graph was deleted"
)
_CAUSE_WITHOUT_DATA = "the store was emptied or replaced, or it is an in-memory store"


class CursorMarker:
    """An empty file in `state_directory` whose existence means that the store had a cursor.

    It only triggers a warning: the log is replayed either way, so file errors are ignored.
    """

    def __init__(self, state_directory: Path, store: Store, state_graph: str) -> None:
        self._path = state_directory / "cursor.marker"
        self._store = store
        self._state_graph = state_graph
        self._is_written = False

    def observe_records(self, records: list[CursorRecord]) -> None:
        """Write the marker if `records` have a position; warn if they are empty despite it."""
        with suppress(OSError):
            if not records:
                if self._path.exists():
                    self._warn_cursor_missing()
                self.delete_marker()
            elif records[0].position and not self._is_written:
                self._is_written = True
                self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                self._path.touch()

    def delete_marker(self) -> None:
        """Delete the marker, so that a missing cursor is expected."""
        self._is_written = False
        with suppress(OSError):
            self._path.unlink()

    def _warn_cursor_missing(self) -> None:
        has_data = contains_triples(self._store, terms.format_iri(self._state_graph))
        event_log.warning(
            "cursor_missing",
            state_graph=self._state_graph,
            cause=_CAUSE_WITH_DATA if has_data else _CAUSE_WITHOUT_DATA,
            action="replicating from the start",
        )
