"""Wrappers that change how transactions and runs begin and end."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from syncd.changes.base import PatchTxnAbort, RDFChanges
from syncd.changes.wrapper import RDFChangesWrapper
from syncd.terms import Row

if TYPE_CHECKING:
    from rdflib.term import Node


class RDFChangesExternalTxn(RDFChangesWrapper):
    """Suppresses transaction events, which the caller sends. An abort raises `PatchTxnAbort`."""

    def start(self) -> None:
        """Suppress the start event."""

    def finish(self) -> None:
        """Suppress the finish event."""

    def txn_begin(self) -> None:
        """Suppress the begin event."""

    def txn_commit(self) -> None:
        """Suppress the commit event."""

    def txn_abort(self) -> None:
        """Raise `PatchTxnAbort`."""
        raise PatchTxnAbort(
            "the patch aborts its transaction",
            code="patch-aborted",
            hint="Abort the enclosing transaction.",
        )

    def segment(self) -> None:
        """Suppress the segment event."""


class RDFChangesOnStartFinish(RDFChangesWrapper):
    """Calls `on_start` and `on_finish` instead of forwarding `start` and `finish`."""

    def __init__(
        self,
        other: RDFChanges,
        on_start: Callable[[], object] | None = None,
        on_finish: Callable[[], object] | None = None,
    ) -> None:
        super().__init__(other)
        self._on_start = on_start
        self._on_finish = on_finish

    def start(self) -> None:
        """Call `on_start`, if it is set."""
        if self._on_start:
            self._on_start()

    def finish(self) -> None:
        """Call `on_finish`, if it is set."""
        if self._on_finish:
            self._on_finish()


class RDFChangesSuppressEmpty(RDFChangesWrapper):
    """Turns the commit of a transaction with no data or prefix row into an abort."""

    _changed = False

    def txn_begin(self) -> None:
        """Begin a transaction that has no changes yet."""
        self._changed = False
        super().txn_begin()

    def txn_commit(self) -> None:
        """Commit if the transaction has changes, and abort otherwise."""
        changed, self._changed = self._changed, False
        if changed:
            super().txn_commit()
        else:
            super().txn_abort()

    def on_rows(self, rows: list[Row]) -> None:
        """Forward `rows`, and mark the transaction as changed."""
        self._changed |= bool(rows)
        super().on_rows(rows)

    def add_prefix(self, g: Node | None, prefix: str, iri: str) -> None:
        """Forward the prefix declaration, and mark the transaction as changed."""
        self._changed = True
        super().add_prefix(g, prefix, iri)

    def delete_prefix(self, g: Node | None, prefix: str) -> None:
        """Forward the prefix deletion, and mark the transaction as changed."""
        self._changed = True
        super().delete_prefix(g, prefix)
