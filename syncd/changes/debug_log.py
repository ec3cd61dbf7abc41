"""`RDFChangesLog`: shows events, for debugging."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from syncd.changes.base import RDFChanges
from syncd.errors import escape_control_characters
from syncd.terms import Row

if TYPE_CHECKING:
    from rdflib.term import Node


class RDFChangesLog(RDFChanges):
    """Calls `printer`, which may be a logger's method, with one line for each event."""

    def __init__(self, printer: Callable[[str], object] = print) -> None:
        self._printer = printer

    def start(self) -> None:
        """Print the start event."""
        self._print_event("Start")

    def finish(self) -> None:
        """Print the finish event."""
        self._print_event("Finish")

    def on_header(self, field: str, value: str) -> None:
        """Print the header."""
        self._print_event("Header", field, value)

    def txn_begin(self) -> None:
        """Print the begin event."""
        self._print_event("Begin")

    def txn_commit(self) -> None:
        """Print the commit event."""
        self._print_event("Commit")

    def txn_abort(self) -> None:
        """Print the abort event."""
        self._print_event("Abort")

    def segment(self) -> None:
        """Print the segment event."""
        self._print_event("Segment")

    def on_rows(self, rows: list[Row]) -> None:
        """Print one line for each of `rows`."""
        for op, *quad in rows:
            self._print_event("Add" if op == "A" else "Delete", *quad)

    def add_prefix(self, g: Node | None, prefix: str, iri: str) -> None:
        """Print the prefix declaration."""
        self._print_event("AddPrefix", f"{prefix}:", f"<{iri}>", f"<{g}>" if g else "")

    def delete_prefix(self, g: Node | None, prefix: str) -> None:
        """Print the prefix deletion."""
        self._print_event("DeletePrefix", f"{prefix}:", f"<{g}>" if g else "")

    def _print_event(self, *fields: str) -> None:
        self._printer(escape_control_characters(" ".join(filter(None, fields))))
