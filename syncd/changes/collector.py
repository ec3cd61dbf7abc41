"""`RDFChangesCollector`: a patch in memory."""

from __future__ import annotations

from operator import methodcaller
from typing import TYPE_CHECKING

from syncd.changes.base import RDFChanges, abort_after_error
from syncd.terms import Row

if TYPE_CHECKING:
    from rdflib.term import Node


class RDFChangesCollector(RDFChanges):
    """Stores every event, aborted transactions included, so that `apply` can replay them."""

    def __init__(self) -> None:
        self._headers: dict[str, str] = {}
        self._events: list[methodcaller | list[Row]] = []

    @property
    def headers(self) -> dict[str, Node]:
        """The last value of each header, by its name in lower case."""
        from syncd.terms.nodes import to_node

        return {field: to_node(value) for field, value in self._headers.items()}

    def apply(self, sink: RDFChanges) -> None:
        """Send the stored events to `sink` in order, without `start` and `finish`."""
        try:
            for event in self._events.copy():
                if isinstance(event, list):
                    sink.rows(event)
                else:
                    event(sink)
        except BaseException:
            abort_after_error(sink)
            raise

    def reset(self) -> None:
        """Discard the stored events and headers."""
        self._headers, self._events = {}, []

    def on_header(self, field: str, value: str) -> None:
        """Store the header."""
        self._headers[field.lower()] = value
        self._events.append(methodcaller("header_text", field, value))

    def txn_begin(self) -> None:
        """Store the begin event."""
        self._events.append(methodcaller("txn_begin"))

    def txn_commit(self) -> None:
        """Store the commit event."""
        self._events.append(methodcaller("txn_commit"))

    def txn_abort(self) -> None:
        """Store the abort event."""
        self._events.append(methodcaller("txn_abort"))

    def segment(self) -> None:
        """Store the segment event."""
        self._events.append(methodcaller("segment"))

    def on_rows(self, rows: list[Row]) -> None:
        """Store a copy of `rows`."""
        self._events.append(rows.copy())

    def add_prefix(self, g: Node | None, prefix: str, iri: str) -> None:
        """Store the prefix declaration."""
        self._events.append(methodcaller("add_prefix", g, prefix, iri))

    def delete_prefix(self, g: Node | None, prefix: str) -> None:
        """Store the prefix deletion."""
        self._events.append(methodcaller("delete_prefix", g, prefix))
