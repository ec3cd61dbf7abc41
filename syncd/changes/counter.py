"""Sinks that count events."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from syncd.changes.base import RDFChanges
from syncd.errors import escape_control_characters
from syncd.terms import Row

if TYPE_CHECKING:
    from rdflib.term import Node


@dataclass
class PatchSummary:
    """The number of events of each kind."""

    starts: int = 0
    finishes: int = 0
    headers: int = 0
    begins: int = 0
    commits: int = 0
    aborts: int = 0
    segments: int = 0
    adds: int = 0
    deletes: int = 0
    prefix_adds: int = 0
    prefix_deletes: int = 0


class RDFChangesCounter(RDFChanges):
    """Counts each kind of event in `summary`, the rows of aborted transactions too."""

    def __init__(self) -> None:
        self.summary = PatchSummary()

    def reset(self) -> None:
        """Set all counts to zero."""
        self.summary = PatchSummary()

    def start(self) -> None:
        """Count the start event."""
        self.summary.starts += 1

    def finish(self) -> None:
        """Count the finish event."""
        self.summary.finishes += 1

    def on_header(self, field: str, value: str) -> None:
        """Count the header."""
        self.summary.headers += 1

    def txn_begin(self) -> None:
        """Count the begin event."""
        self.summary.begins += 1

    def txn_commit(self) -> None:
        """Count the commit event."""
        self.summary.commits += 1

    def txn_abort(self) -> None:
        """Count the abort event."""
        self.summary.aborts += 1

    def segment(self) -> None:
        """Count the segment event."""
        self.summary.segments += 1

    def on_rows(self, rows: list[Row]) -> None:
        """Count the adds and the deletes in `rows`."""
        adds = [row[0] for row in rows].count("A")
        self.summary.adds += adds
        self.summary.deletes += len(rows) - adds

    def add_prefix(self, g: Node | None, prefix: str, iri: str) -> None:
        """Count the prefix declaration."""
        self.summary.prefix_adds += 1

    def delete_prefix(self, g: Node | None, prefix: str) -> None:
        """Count the prefix deletion."""
        self.summary.prefix_deletes += 1


class RDFChangesLogSummary(RDFChangesCounter):
    """At `finish`, prints one line with the last patch id and the counts, then resets."""

    def __init__(self, printer: Callable[[str], object] = print) -> None:
        super().__init__()
        self._printer = printer
        self._id = ""

    def on_header(self, field: str, value: str) -> None:
        """Count the header, and retain the patch id."""
        super().on_header(field, value)
        if field.lower() == "id":
            self._id = value.strip('<>"').rpartition(":")[2][:8]

    def finish(self) -> None:
        """Print the summary line, and reset the counts."""
        counts = self.summary
        patch_id = escape_control_characters(self._id) or "no id"
        self._printer(
            f"{patch_id}: {counts.adds} added, {counts.deletes} deleted; "
            f"prefixes: {counts.prefix_adds} added, {counts.prefix_deletes} deleted"
        )
        self._id = ""
        self.reset()
