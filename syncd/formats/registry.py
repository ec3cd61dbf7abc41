"""Reads a patch in either syntax, as events or directly into an `RDFChanges`."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from syncd.changes.base import RDFChanges, abort_after_error
from syncd.errors import DataError, Waiting, truncate_text
from syncd.formats.patch_events import Event, ParseFailure
from syncd.formats.patch_text.assembling_reader import AssemblingReader
from syncd.formats.patch_text.reader import TextReader

# How each kind of Thrift row begins. Patch text never has these control characters.
_BINARY = re.compile(rb"[\x1c,<L\\][\x18\x1c\x28]|e[\0\2\4\6]")


def is_binary(head: bytes) -> bool:
    """Return whether `head` is the start of a binary patch."""
    return bool(_BINARY.match(head))


def read_events(
    chunks: Iterable[bytes],
    offset: int = 0,
    line: int = 1,
    *,
    assemble: bool = False,
    rows_only: bool = False,
) -> Iterator[Event]:
    """Yield the events in `chunks`, which begin between two rows, at byte `offset`.

    `assemble` allows TRANSACTIONS events, which are faster for `read_transactions` and
    `send_events`. It requires that `chunks` begin between two transactions. `rows_only` also
    allows COMMITTED events, which those functions do not accept.
    """
    chunks = iter(chunks)
    head = b""
    while len(head) < 2 and (chunk := next(chunks, None)) is not None:
        head += chunk
    if is_binary(head):
        from syncd.formats.patch_thrift.reader import read_binary

        return read_binary(chain([head], chunks), offset, line)
    reader = AssemblingReader(offset, line, rows_only) if assemble else TextReader(offset, line)
    return reader.read_events(chain([head], chunks))


def send_events(events: Iterable[Event], sink: RDFChanges, source: str) -> None:
    """Send `events` to `sink`, aborted transactions included. On error, abort and raise."""
    is_in_transaction = False
    try:
        for kind, value, line, _ in events:
            if kind == "ROWS":
                sink.rows(value)
            elif kind == "TRANSACTIONS":
                for transaction in value:
                    transaction.send_to_sink(sink)
            elif kind == "H":
                sink.header_text(*value)
            elif kind == "TX":
                if is_in_transaction:
                    raise build_parse_error(
                        ParseFailure(
                            line, "TX inside an open transaction", code="transaction-malformed"
                        ),
                        source,
                    )
                is_in_transaction = True
                sink.txn_begin()
            elif kind == "TC":
                is_in_transaction = False
                sink.txn_commit()
            elif kind == "TA":
                is_in_transaction = False
                sink.txn_abort()
            elif kind == "PREFIX":
                value.send_to_sink(sink)
            elif kind == "Z":
                sink.segment()
            elif kind == "BAD":
                raise build_parse_error(value, source)
            else:
                raise Waiting(
                    value.cause, code="transaction-incomplete", where=f"{source}, line {value.line}"
                )
        if is_in_transaction:
            raise Waiting(
                "the patch ends inside a transaction", code="transaction-incomplete", where=source
            )
    except BaseException:
        abort_after_error(sink)
        raise


def build_parse_error(
    failure: ParseFailure, source: str, hint: str = "Correct the row."
) -> DataError:
    """Return the `DataError` for `failure` in the input named `source`."""
    where = f"{source}, line {failure.line}"
    return DataError(
        failure.cause,
        code=failure.code,
        where=f"{where}: {truncate_text(failure.text)}" if failure.text else where,
        hint=hint,
    )
