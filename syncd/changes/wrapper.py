"""`RDFChangesWrapper`: the base class of sinks that delegate to another sink."""

from __future__ import annotations

from typing import TYPE_CHECKING

from syncd.changes.base import RDFChanges
from syncd.terms import Row

if TYPE_CHECKING:
    from rdflib.term import Node


class RDFChangesWrapper(RDFChanges):
    """Forwards every event to `other`; subclass it to filter or rewrite them."""

    def __init__(self, other: RDFChanges) -> None:
        self.other = other

    def start(self) -> None:
        """Forward the start event to `other`."""
        self.other.start()

    def finish(self) -> None:
        """Forward the finish event to `other`."""
        self.other.finish()

    def on_header(self, field: str, value: str) -> None:
        """Forward the header to `other`."""
        self.other.header_text(field, value)

    def txn_begin(self) -> None:
        """Forward the begin event to `other`."""
        self.other.txn_begin()

    def txn_commit(self) -> None:
        """Forward the commit event to `other`."""
        self.other.txn_commit()

    def txn_abort(self) -> None:
        """Forward the abort event to `other`."""
        self.other.txn_abort()

    def segment(self) -> None:
        """Forward the segment event to `other`."""
        self.other.segment()

    def on_rows(self, rows: list[Row]) -> None:
        """Forward `rows` to `other`."""
        self.other.rows(rows)

    def add_prefix(self, g: Node | None, prefix: str, iri: str) -> None:
        """Forward the prefix declaration to `other`."""
        self.other.add_prefix(g, prefix, iri)

    def delete_prefix(self, g: Node | None, prefix: str) -> None:
        """Forward the prefix deletion to `other`."""
        self.other.delete_prefix(g, prefix)
