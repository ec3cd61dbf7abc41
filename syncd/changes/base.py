"""`RDFChanges`: a receiver of the events in a patch."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Self, final

from syncd.errors import DataError
from syncd.terms import Row, make_row

if TYPE_CHECKING:
    from rdflib.term import Node


class PatchTxnAbort(DataError):
    """A patch aborted a transaction that belongs to the caller."""

    code = "patch-aborted"


class RDFChanges:
    """Jena's eleven events, each of which does nothing until overridden.

    Data rows and headers also travel as canonical text, which is far faster. A sender calls
    `rows` and `header_text`; a receiver overrides either `on_rows` and `on_header`, or `add`,
    `delete` and `header`. A subclass that overrides the latter receives every row through them.

    As a context manager it calls `start`, then `finish`; an exception first aborts.
    """

    def start(self) -> None:
        """Prepare to receive changes."""

    def finish(self) -> None:
        """Release resources; no more changes follow."""

    def header(self, field: str, value: Node) -> None:
        """Receive a header whose value is an rdflib term."""
        from syncd.terms.nodes import from_node

        self.on_header(field, from_node(value))

    def txn_begin(self) -> None:
        """Begin a transaction."""

    def txn_commit(self) -> None:
        """Commit the transaction."""

    def txn_abort(self) -> None:
        """Abort the transaction, discarding its changes."""

    def segment(self) -> None:
        """Mark the end of a group of complete transactions."""

    def add(self, g: Node | None, s: Node, p: Node, o: Node) -> None:
        """Add a quad; `g` is `None` for the default graph."""
        self.on_rows([_build_row("A", g, s, p, o)])

    def delete(self, g: Node | None, s: Node, p: Node, o: Node) -> None:
        """Delete a quad; `g` is `None` for the default graph."""
        self.on_rows([_build_row("D", g, s, p, o)])

    def add_prefix(self, g: Node | None, prefix: str, iri: str) -> None:
        """Bind a prefix. Prefixes never expand terms."""

    def delete_prefix(self, g: Node | None, prefix: str) -> None:
        """Unbind a prefix."""

    @final
    def rows(self, rows: list[Row]) -> None:
        """Send a block of data rows."""
        if _is_inherited(self.add, RDFChanges.add) and _is_inherited(
            self.delete, RDFChanges.delete
        ):
            self.on_rows(rows)
            return
        from syncd.terms.nodes import to_node

        add, delete = self.add, self.delete
        for op, s, p, o, g in rows:
            change = add if op == "A" else delete
            change(to_node(g) if g else None, to_node(s), to_node(p), to_node(o))

    @final
    def header_text(self, field: str, value: str) -> None:
        """Send a header whose value is term text."""
        if _is_inherited(self.header, RDFChanges.header):
            self.on_header(field, value)
        else:
            from syncd.terms.nodes import to_node

            self.header(field, to_node(value))

    def on_rows(self, rows: list[Row]) -> None:
        """Receive data rows. The sender owns the list: copy it to modify or retain it."""

    def on_header(self, field: str, value: str) -> None:
        """Receive a header whose value is term text."""

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        try:
            if exception_type is not None:
                abort_after_error(self)
        finally:
            self.finish()


class RDFChangesBase(RDFChanges):
    """Does nothing; subclass it and override the events you need."""


class RDFChangesNoOp(RDFChanges):
    """Discards everything."""


def abort_after_error(sink: RDFChanges) -> None:
    """Abort the transaction of `sink` without masking the exception being handled."""
    with suppress(PatchTxnAbort):
        sink.txn_abort()


def _is_inherited(method: object, original: object) -> bool:
    return getattr(method, "__func__", None) is original


def _build_row(op: str, g: Node | None, s: Node, p: Node, o: Node) -> Row:
    from syncd.terms.nodes import from_graph_name, from_node

    return make_row(op, from_node(s), from_node(p), from_node(o), from_graph_name(g))
