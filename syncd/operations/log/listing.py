"""Summarizes the transactions of a log."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import dropwhile
from typing import Literal, NamedTuple

from syncd.position import Position, format_position
from syncd.sources.base import LogEntry, PatchSource
from syncd.sources.delta.snapshot import is_in_snapshot
from syncd.sources.points import (
    Point,
    is_after_time,
    limit_to_position,
    limit_to_time,
    parse_timestamp,
)

_MICROSECOND = timedelta(microseconds=1)


class TransactionSummary(NamedTuple):
    """One transaction, with the fields of `log list --json`."""

    position: str
    previous: str
    """The position before the transaction, to which `restore` returns in order to undo it."""
    time: datetime | None
    added: int
    deleted: int
    kind: Literal["transaction", "aborted", "invalid", "snapshot"]


def list_transactions(
    source: PatchSource, since: Point | None = None, until: Point | None = None
) -> Iterator[TransactionSummary]:
    """Yield the transactions after the position `since`, or from that time on, up to `until`."""
    previous = source.locate_position(since.text) if since and not since.time else None
    entries: Iterable[LogEntry] = source.read_entries(previous)
    if until and until.time:
        entries = limit_to_time(entries, until.time)
    elif until:
        entries = limit_to_position(entries, previous, source.locate_position(until.text))
    pairs = _summarize_entries(entries, previous)
    if since and since.time:
        excluded_time = since.time - _MICROSECOND
        pairs = dropwhile(lambda pair: not is_after_time(pair[0], excluded_time), pairs)
    return (summary for _, summary in pairs)


def _summarize_entries(
    entries: Iterable[LogEntry], previous: Position | None
) -> Iterator[tuple[LogEntry, TransactionSummary]]:
    first_part, snapshot_quad_count = None, 0
    for entry in entries:
        transaction, position = entry.transaction, entry.position
        if position is None:
            continue
        added = sum(row[0] == "A" for row in transaction.rows)
        if is_in_snapshot(position):
            first_part = first_part or entry
            snapshot_quad_count += added
            continue
        summary = TransactionSummary(
            position.display_name,
            format_position(previous),
            parse_timestamp((first_part or entry).transaction.headers),
            added,
            len(transaction.rows) - added,
            "aborted" if transaction.aborted else "transaction",
        )
        if first_part:
            yield first_part, summary._replace(added=snapshot_quad_count, kind="snapshot")
        elif transaction.structural_error or (transaction.bad_rows and not transaction.aborted):
            yield entry, summary._replace(kind="invalid")
        elif entry.is_transaction:
            yield entry, summary
        previous, first_part = position, None
