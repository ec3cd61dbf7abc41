"""The base class of the text and binary patch writers."""

from __future__ import annotations

from typing import IO, TYPE_CHECKING, Any

from syncd.changes.transactional import TransactionTracker
from syncd.errors import DataError
from syncd.formats.patch_events import MAX_ROW_SIZE, Prefix
from syncd.terms import Row

if TYPE_CHECKING:
    from rdflib.term import Node

_BLOCK_ROWS = 4096


class PatchWriter(TransactionTracker):
    """Writes each event as a row, and flushes when a transaction ends. It never closes `out`."""

    def __init__(self, out: IO[Any]) -> None:
        super().__init__()
        self._out = out

    def on_header(self, field: str, value: str) -> None:
        """Write the header."""
        super().on_header(field, value)
        self._out.write(self._encode_header(field, value))

    def txn_begin(self) -> None:
        """Write a TX row."""
        super().txn_begin()
        self._out.write(self._encode_marker("TX"))

    def txn_commit(self) -> None:
        """Write a TC row, and flush."""
        super().txn_commit()
        self._write_end_marker("TC")

    def txn_abort(self) -> None:
        """Write a TA row and flush, if a transaction is open."""
        # Senders abort after any error, also between transactions.
        if self._begun or self._changed:
            super().txn_abort()
            self._write_end_marker("TA")

    def segment(self) -> None:
        """Write a Z row."""
        self._out.write(self._encode_marker("Z"))

    def on_rows(self, rows: list[Row]) -> None:
        """Write `rows`, or raise `DataError` if one exceeds MAX_ROW_SIZE."""
        for start in range(0, len(rows), _BLOCK_ROWS):
            self._changed = True
            block = rows[start : start + _BLOCK_ROWS]
            encoded = self._encode_rows(block)
            if len(encoded) > MAX_ROW_SIZE and any(map(self._is_too_long, block)):
                raise DataError(
                    f"a row is longer than the limit of {MAX_ROW_SIZE >> 20} MiB",
                    code="input-limit-exceeded",
                )
            self._out.write(encoded)

    def add_prefix(self, g: Node | None, prefix: str, iri: str) -> None:
        """Write the prefix declaration."""
        self._write_prefix(g, prefix, str(iri))

    def delete_prefix(self, g: Node | None, prefix: str) -> None:
        """Write the prefix deletion."""
        self._write_prefix(g, prefix, None)

    def finish(self) -> None:
        """End any implicit transaction, and flush."""
        super().finish()
        self._out.flush()

    def _write_prefix(self, g: Node | None, name: str, iri: str | None) -> None:
        self._changed = True
        self._out.write(self._encode_prefix(Prefix.from_event(g, name, iri)))

    def _is_too_long(self, row: Row) -> bool:
        return len(self._encode_rows([row])) > MAX_ROW_SIZE

    def _write_end_marker(self, code: str) -> None:
        self._out.write(self._encode_marker(code))
        self._out.flush()

    def _encode_marker(self, code: str) -> str | bytes:
        raise NotImplementedError

    def _encode_header(self, field: str, value: str) -> str | bytes:
        raise NotImplementedError

    def _encode_prefix(self, prefix: Prefix) -> str | bytes:
        raise NotImplementedError

    def _encode_rows(self, rows: list[Row]) -> str | bytes:
        raise NotImplementedError
