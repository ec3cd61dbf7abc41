"""`RDFChangesN`: one sender, several sinks."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING

from syncd.changes.base import RDFChanges
from syncd.terms import Row

if TYPE_CHECKING:
    from rdflib.term import Node


class RDFChangesN(RDFChanges):
    """Sends each event to several sinks in order. Their commits are not atomic as a group.

    If a sink raises, the later sinks do not receive the event, unless it is an abort or `finish`.
    """

    def __init__(self, *sinks: RDFChanges) -> None:
        self.sinks = sinks

    def start(self) -> None:
        """Forward the start event to each sink."""
        for sink in self.sinks:
            sink.start()

    def finish(self) -> None:
        """Finish every sink, even if one raises."""
        with ExitStack() as stack:
            for sink in reversed(self.sinks):
                stack.callback(sink.finish)

    def on_header(self, field: str, value: str) -> None:
        """Forward the header to each sink."""
        for sink in self.sinks:
            sink.header_text(field, value)

    def txn_begin(self) -> None:
        """Forward the begin event to each sink."""
        for sink in self.sinks:
            sink.txn_begin()

    def txn_commit(self) -> None:
        """Forward the commit event to each sink."""
        for sink in self.sinks:
            sink.txn_commit()

    def txn_abort(self) -> None:
        """Abort in every sink, even if one raises."""
        with ExitStack() as stack:
            for sink in reversed(self.sinks):
                stack.callback(sink.txn_abort)

    def segment(self) -> None:
        """Forward the segment event to each sink."""
        for sink in self.sinks:
            sink.segment()

    def on_rows(self, rows: list[Row]) -> None:
        """Forward `rows` to each sink."""
        for sink in self.sinks:
            sink.rows(rows)

    def add_prefix(self, g: Node | None, prefix: str, iri: str) -> None:
        """Forward the prefix declaration to each sink."""
        for sink in self.sinks:
            sink.add_prefix(g, prefix, iri)

    def delete_prefix(self, g: Node | None, prefix: str) -> None:
        """Forward the prefix deletion to each sink."""
        for sink in self.sinks:
            sink.delete_prefix(g, prefix)
