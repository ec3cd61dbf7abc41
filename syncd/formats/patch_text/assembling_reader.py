"""Reads small transactions of RDF Patch text whole, which avoids an event for each control row."""

from collections.abc import Iterable, Iterator
from itertools import islice

from syncd.formats.patch_events import Event
from syncd.formats.patch_text.grammar import (
    CANONICAL_ASCII_IRI,
    CANONICAL_ASCII_LITERAL,
    GAP,
    LINE_END,
    ROW_END,
    compile_row_pattern,
)
from syncd.formats.patch_text.reader import TextReader
from syncd.formats.transactions import Transaction
from syncd.lazy_patterns import compile_lazily

_REST_OF_LINE = rf"(?:\n|[ \t]*+(?:#[^\r\n]*+|){LINE_END})"


def _build_start_pattern(group: str) -> str:
    """Return the rows before a transaction's data. `group` opens the gap and each header value."""
    return (
        rf"{group}{GAP})(?:H id {group}{CANONICAL_ASCII_IRI}){ROW_END}{GAP}|)"
        rf"(?:H prev {group}{CANONICAL_ASCII_IRI}){ROW_END}{GAP}|)"
        rf"(?:H timestamp {group}{CANONICAL_ASCII_LITERAL}){ROW_END}{GAP}|)"
        rf"TX[ \t]*+\.{_REST_OF_LINE}"
    )


_TRANSACTION_START = compile_lazily(_build_start_pattern("("))
_TRANSACTION_SEPARATOR = rf"TC[ \t]*+\.{_REST_OF_LINE}{_build_start_pattern('(?:')}"
_ENDING_KINDS = ("TC", "TA", "TRANSACTIONS", "COMMITTED")
_NO_ROW = ("",) * 5
_TRANSACTION_END = compile_lazily(rf"\nTC[ \t]*+\.(){_REST_OF_LINE}")
# A larger transaction is read row by row, which lets `read_transactions` enforce its limits.
_MAX_ASSEMBLED_SIZE = 2**18
_GAP = compile_lazily(GAP)


class AssemblingReader(TextReader):
    """Also yields TRANSACTIONS events, and with `rows_only`, COMMITTED events.

    The input must begin between two transactions.
    """

    def __init__(self, offset: int, line: int, rows_only: bool) -> None:
        super().__init__(offset, line)
        self._rows_only = rows_only
        self._is_between_transactions = True
        # Text that could not be assembled is not searched for a TC again, to stay linear.
        self._searched_end = 0

    def read_events(self, chunks: Iterable[bytes]) -> Iterator[Event]:
        """Yield the events in `chunks`."""
        has_pending_headers = False
        for event in super().read_events(chunks):
            if (kind := event[0]) in ("H", "TX"):
                has_pending_headers = kind == "H"
            self._is_between_transactions = kind in _ENDING_KINDS and not has_pending_headers
            yield event

    def _append_text(self, pieces: list[str]) -> None:
        super()._append_text(pieces)
        self._searched_end = 0

    def _match_event(self, limit: int) -> Event | None:
        event = None
        if self._is_between_transactions:
            if self._rows_only and self._index >= self._searched_end:
                event = self._match_committed_rows()
            if not event and self._index >= self._searched_end:
                event = self._match_transactions()
        return event or super()._match_event(limit)

    def _match_committed_rows(self) -> Event | None:
        """Read consecutive committed transactions of canonical rows with a single `findall`."""
        text = self._text
        if self._normalizing or not (start := _TRANSACTION_START.match(text, self._index)):
            return None
        rows_start = start.end()
        search_end = rows_start + _MAX_ASSEMBLED_SIZE
        if not (rows_end := text.rfind("\nTC", rows_start, search_end) + 1):
            self._record_failed_search(search_end)
            return None
        if not (end := _TRANSACTION_END.match(text, rows_end - 1)):
            return None
        pattern = compile_row_pattern(text.isascii(), False, separator=_TRANSACTION_SEPARATOR)
        rows = pattern.findall(text, rows_start, rows_end)
        is_complete = rows[-1] != _NO_ROW
        rows += [_NO_ROW] * is_complete
        transactions, first_index = [], 0
        while first_index < len(rows):
            end_index = rows.index(_NO_ROW, first_index)
            transactions.append(rows[first_index:end_index])
            first_index = end_index + 1
        if is_complete:
            self._record_failed_search(search_end)
        else:
            transactions.pop()
            if not transactions:
                return None
            ends = _TRANSACTION_END.finditer(text, rows_start - 1)
            end = next(islice(ends, len(transactions) - 1, None))
        return self._end_row("COMMITTED", transactions, end.end(1))

    def _match_transactions(self) -> Event | None:
        """Read consecutive committed transactions that consist of one or more valid data rows."""
        text, index, line = self._text, self._index, self._line
        is_ascii, shift = text.isascii(), self._compute_offset(index) - index
        match_start, find_end = _TRANSACTION_START.match, _TRANSACTION_END.search
        find_rows = compile_row_pattern(is_ascii, False).findall
        transactions: list[Transaction] = []
        while start := match_start(text, index):
            rows_start = start.end()
            if not (end := find_end(text, rows_start - 1, rows_start + _MAX_ASSEMBLED_SIZE)):
                self._record_failed_search(rows_start + _MAX_ASSEMBLED_SIZE)
                break
            rows_end = end.start() + 1
            rows = [] if self._normalizing else find_rows(text, rows_start, rows_end)
            if rows and rows[-1][0]:
                end_line = line + text.count("\n", index, rows_start) + len(rows)
            else:
                rows, stop = self._match_free_form_rows(rows_start, rows_end)
                if not rows or not _GAP.fullmatch(text, stop, rows_end):
                    self._searched_end = rows_end
                    break
                end_line = line + text.count("\n", index, rows_end)
            gap, patch_id, previous_id, timestamp = start.groups()
            headers = {"id": patch_id} if patch_id else {}
            if previous_id:
                headers["prev"] = previous_id
            if timestamp:
                headers["timestamp"] = timestamp
            if gap:
                line += gap.count("\n")
            offset = shift + end.end(1) if is_ascii else self._compute_offset(end.end(1))
            transactions.append(
                Transaction(line, headers, rows, [], [], None, False, False, offset, end_line)
            )
            index, line = end.end(), end_line + 1
        self._index, self._line = index, line
        return ("TRANSACTIONS", transactions, end_line, offset) if transactions else None

    def _record_failed_search(self, end: int) -> None:
        """Record that no TC remains before index `end`."""
        self._searched_end, self._block_end = end, self._text.rfind("\n", 0, end) + 1
