"""`PatchSink`: collects the output of a pipeline's transformers as the content of patches."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from syncd import terms
from syncd.changes.transactional import TransactionalChanges
from syncd.formats.patch_events import Prefix, normalize_header_name
from syncd.replication.batch import BatchEntry
from syncd.terms import Row

if TYPE_CHECKING:
    from rdflib.term import Node


class PatchContent(NamedTuple):
    """What a patch has in addition to its rows. It is the payload of a `BatchEntry`."""

    headers: dict[str, str]
    prefixes: list[Prefix]


class PatchSink(TransactionalChanges):
    """Collects committed changes. Triples of the default graph move to `default_graph`, if set."""

    def __init__(self, default_graph: str | None) -> None:
        super().__init__()
        self._default_graph = terms.format_iri(default_graph) if default_graph else ""
        self._open_prefixes: list[Prefix] = []
        self._committed_rows: list[Row] = []
        self._content = PatchContent({}, [])

    def on_header(self, field: str, value: str) -> None:
        """Collect the header."""
        super().on_header(field, value)
        self._content.headers[normalize_header_name(field)] = value

    def add_prefix(self, g: Node | None, prefix: str, iri: str) -> None:
        """Buffer the prefix declaration until the transaction ends."""
        self._open_prefixes.append(Prefix.from_event(g, prefix, str(iri)))

    def delete_prefix(self, g: Node | None, prefix: str) -> None:
        """Buffer the prefix deletion until the transaction ends."""
        self._open_prefixes.append(Prefix.from_event(g, prefix, None))

    def txn_abort(self) -> None:
        """Discard the transaction's rows and prefixes."""
        super().txn_abort()
        self._open_prefixes = []

    def on_commit(self, rows: list[Row]) -> None:
        """Collect `rows` and the buffered prefixes for the next entry."""
        self._committed_rows += rows
        self._content.prefixes.extend(self._open_prefixes)
        self._open_prefixes = []

    def fill_entry(self, entry: BatchEntry) -> None:
        """Move all that was committed since the last call into `entry`."""
        entry.rows, entry.payload = self._committed_rows, self._content
        self._committed_rows, self._content = [], PatchContent({}, [])
        if default_graph := self._default_graph:
            for index, (op, s, p, o, g) in enumerate(entry.rows):
                entry.rows[index] = (op, s, p, o, g or default_graph)
