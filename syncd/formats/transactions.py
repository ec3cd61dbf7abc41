"""Groups a patch's events into transactions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from syncd import event_log as log
from syncd.changes.base import RDFChanges
from syncd.errors import Waiting
from syncd.formats.patch_events import Event, ParseFailure, Prefix
from syncd.formats.row_spool import RowSpool
from syncd.terms import Row

MAX_TRANSACTION_ROWS = 20_000_000
MAX_TRANSACTION_SIZE = 4 * 2**30
_MAX_UNREPORTED_FAILURES = 1000
_MIN_SHARED_TERM_ROWS = 10_000
_SPOOL_BATCH_ROWS = 500_000
_SPOOL_BATCH_SIZE = 2**27


class EndOfInputMode(Enum):
    """How the end of the input is interpreted."""

    GROWING = auto()
    """The input is being appended to, so even an implicit transaction is incomplete."""
    QUIET = auto()
    """The end of the input ends an implicit transaction. An explicit one is incomplete."""
    CLOSED = auto()
    """The input is final, so an unterminated transaction is a structural error."""


@dataclass(slots=True)
class Transaction:
    """The parsed content of one transaction, which starts on `line`."""

    line: int
    headers: dict[str, str] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    prefixes: list[Prefix] = field(default_factory=list)
    bad_rows: list[ParseFailure] = field(default_factory=list)
    """Data rows that could not be parsed. They do not invalidate the other rows."""
    structural_error: ParseFailure | None = None
    """The failure that invalidates the entire transaction."""
    aborted: bool = False
    after_segment: bool = False
    end: int | None = None
    """The byte offset after it. `None` in an early report of its errors."""
    end_line: int = 0

    def inherit_timestamp(self, timestamp: str) -> str:
        """Adopt the preceding transaction's `timestamp` header, and return the one that applies.

        A transaction without headers belongs to the same patch as its predecessor.
        """
        if timestamp and not self.headers:
            self.headers["timestamp"] = timestamp
        return self.headers.get("timestamp", "")

    def send_to_sink(self, sink: RDFChanges, release_rows: bool = False) -> None:
        """Send the transaction to `sink`, and commit it.

        `release_rows` leaves `rows` empty, so that `sink` can free each row that it replaces.
        """
        if self.after_segment:
            sink.segment()
        for name, value in self.headers.items():
            sink.header_text(name, value)
        sink.txn_begin()
        for prefix in self.prefixes:
            prefix.send_to_sink(sink)
        sink.rows(self.rows)
        if release_rows:
            self.rows = []
        sink.txn_commit()


def read_transactions(
    events: Iterable[Event], source: str, ending: EndOfInputMode
) -> Iterator[Transaction]:
    """Yield each transaction, even if aborted or invalid; raise `Waiting` if one is incomplete.

    An invalid transaction may first be yielded early, with `end` set to `None`, so that a caller
    that halts on errors need not read the rest of it.
    """
    assembler = _TransactionAssembler(source)
    try:
        timestamp = ""
        for transaction in assembler.read_transactions(events, ending):
            if timestamp or "timestamp" in transaction.headers:
                timestamp = transaction.inherit_timestamp(timestamp)
            yield transaction
    finally:
        assembler.discard_spool()


def share_terms(rows: list[Row]) -> list[Row]:
    """Return `rows` with one string object per distinct term, which about halves their memory."""
    terms: dict[str, str] = {}
    share = terms.setdefault
    return [(op, share(s, s), share(p, p), share(o, o), share(g, g)) for op, s, p, o, g in rows]


class _TransactionAssembler:
    def __init__(self, source: str) -> None:
        self._source = source
        self._transaction: Transaction | None = None
        self._begun = False
        self._start_offset = self._spooled_end = 0
        self._spool: RowSpool | None = None
        self._exceeds_limit = False
        self._after_segment = False
        # Headers belong to the next transaction, which has not started yet.
        self._headers: dict[str, str] = {}
        self._header_line = 0
        self._header_end = self._body_end = (0, 0)

    def read_transactions(
        self, events: Iterable[Event], ending: EndOfInputMode
    ) -> Iterator[Transaction]:
        truncation: ParseFailure | None = None
        for kind, value, line, end in events:
            if kind == "TRANSACTIONS":
                value[0].after_segment, self._after_segment = self._after_segment, False
                yield from value
                continue
            if kind == "H":
                starts_patch = value[0] == "id" and "id" in self._headers
                if not self._begun and (self._transaction or starts_patch):
                    yield self._close_implicit_transaction()
                if not self._headers:
                    self._header_line = line
                self._headers[value[0]] = value[1]
                self._header_end = (end, line)
                continue
            if kind == "Z":
                self._after_segment = True
                continue
            if kind == "TX" and self._transaction:
                if self._begun:
                    self._record_structural_error(
                        line, f"TX inside the transaction of line {self._transaction.line}"
                    )
                yield self._close_transaction(*self._body_end)
            if kind in ("TC", "TA") and not self._transaction:
                log.warning("stray_marker", source=self._source, line=line, marker=kind)
                continue
            if kind == "CUT":
                truncation, self._body_end = value, (end, line)
                break
            transaction = self._transaction
            if transaction is None or self._headers:
                # `line` is that of the event's last row, and a transaction starts at its first.
                earlier_row_count = len(value) - 1 if kind == "ROWS" and value else 0
                transaction = self._open_transaction(max(line - earlier_row_count, 1), end)
            self._body_end = (end, line)
            if kind == "TX":
                self._begun = True
            elif kind in ("TC", "TA"):
                if kind == "TA" and not self._begun:
                    self._record_structural_error(line, "TA follows rows with no preceding TX")
                transaction.aborted = kind == "TA"
                yield self._close_transaction(end, line)
            elif self._add_event(transaction, (kind, value, line, end)):
                yield transaction
        yield from self._finish_input(truncation, ending)

    def _add_event(self, transaction: Transaction, event: Event) -> bool:
        """Add `event` to `transaction`; return whether its errors should be reported now."""
        kind, value, line, end = event
        row_count = len(transaction.rows) + len(transaction.bad_rows)
        row_count += self._spool.row_count if self._spool else 0
        if row_count > MAX_TRANSACTION_ROWS or end - self._start_offset > MAX_TRANSACTION_SIZE:
            self._exceeds_limit = True
            limit = f"{MAX_TRANSACTION_ROWS:,} rows or {MAX_TRANSACTION_SIZE >> 30} GiB"
            cause = f"the transaction is larger than the limit of {limit}"
            return self._record_structural_error(line, cause, code="input-limit-exceeded")
        if kind == "ROWS":
            if transaction.rows and (
                len(transaction.rows) >= _SPOOL_BATCH_ROWS
                or end - self._spooled_end > _SPOOL_BATCH_SIZE
            ):
                self._spool = self._spool or RowSpool(f"{self._source}, line {transaction.line}")
                self._spool.write_rows(transaction.rows)
                transaction.rows, self._spooled_end = [], end
            transaction.rows += value if row_count < _MIN_SHARED_TERM_ROWS else share_terms(value)
        elif kind == "PREFIX":
            transaction.prefixes.append(value)
        else:
            transaction.bad_rows.append(value)
            if value.structural:
                return self._record_structural_error(value.line, value.cause, value.code)
            # After TX, a TA may still follow, and then the invalid rows are irrelevant.
            return not self._begun and len(transaction.bad_rows) == _MAX_UNREPORTED_FAILURES
        return False

    def _finish_input(
        self, truncation: ParseFailure | None, ending: EndOfInputMode
    ) -> Iterator[Transaction]:
        if truncation or self._begun:
            transaction = self._open_transaction(truncation.line if truncation else 0, 0)
            if ending is EndOfInputMode.CLOSED:
                if truncation:
                    transaction.bad_rows.append(truncation)
                    self._record_structural_error(truncation.line, truncation.cause)
                self._record_structural_error(transaction.line, "the transaction has no TC or TA")
                yield self._close_transaction(*max(self._body_end, self._header_end))
                return
        elif (self._transaction and ending is not EndOfInputMode.GROWING) or (
            self._headers and ending is EndOfInputMode.CLOSED
        ):
            yield self._close_implicit_transaction()
            return
        elif not self._transaction and not self._headers:
            return
        if self._transaction and self._transaction.bad_rows:
            yield self._transaction
        line = (
            truncation.line
            if truncation
            else self._transaction.line
            if self._transaction
            else self._header_line
        )
        raise Waiting(
            f"the last row is incomplete: {truncation.cause}"
            if truncation
            else "the log ends inside a transaction",
            code="transaction-incomplete",
            where=f"{self._source}, line {line}",
            hint="The transaction is applied once the writer has completed it.",
        )

    def _open_transaction(self, line: int, end: int) -> Transaction:
        if self._transaction is None:
            first_line = self._header_line if self._headers else line
            self._transaction = Transaction(first_line, after_segment=self._after_segment)
            self._after_segment, self._start_offset, self._spooled_end = False, end, end
        if self._headers:
            self._transaction.headers |= self._headers
            self._headers = {}
        return self._transaction

    def _record_structural_error(
        self, line: int, cause: str, code: str = "transaction-malformed"
    ) -> bool:
        assert self._transaction
        if is_first_error := self._transaction.structural_error is None:
            self._transaction.structural_error = ParseFailure(line, cause, code=code)
        return is_first_error

    def _close_implicit_transaction(self) -> Transaction:
        """End an implicit transaction, or a patch that has only headers."""
        if self._transaction:
            return self._close_transaction(*self._body_end)
        self._open_transaction(0, 0)
        return self._close_transaction(*self._header_end)

    def _close_transaction(self, end: int, line: int) -> Transaction:
        transaction = self._transaction
        assert transaction
        transaction.end, transaction.end_line = end, line
        if self._spool and (self._exceeds_limit or transaction.aborted):
            transaction.rows = []
        elif self._spool:
            transaction.rows[:0] = self._spool.read_rows()
        self.discard_spool()
        self._transaction, self._begun, self._exceeds_limit = None, False, False
        return transaction

    def discard_spool(self) -> None:
        if self._spool:
            self._spool.close()
            self._spool = None
