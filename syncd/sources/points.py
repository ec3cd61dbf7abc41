"""Points in a log: a position or a time, as `--until` and `--at` accept them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from syncd import terms
from syncd.errors import UsageError, truncate_text
from syncd.position import Position, get_sort_key
from syncd.sources.base import LogEntry, PatchSource

_TIME = re.compile(r"\d{4}-\d\d-\d\d(?P<time_of_day>[T ]\d\d?:[\d:.,]+ ?(?:Z|[+-][\d:]+)?)?", re.I)


class Point(NamedTuple):
    """A point as the user wrote it. If `time` is `None`, `text` names a position."""

    text: str
    time: datetime | None = None


def parse_point(text: str, *, is_end_of_day: bool = True) -> Point:
    """Parse an ISO 8601 time, in UTC by default. Any other `text` names a position.

    A date alone means the last instant of that day or, without `is_end_of_day`, the first.
    """
    if not (match := _TIME.fullmatch(text.strip())):
        return Point(text)
    try:
        time = datetime.fromisoformat(match[0].upper())
    except ValueError as error:
        raise UsageError(
            f"{text} is not a valid time: {error}",
            code="invalid-usage",
            hint="Write it as 2024-03-01 or 2024-03-01T12:00:00+01:00.",
        ) from None
    if is_end_of_day and not match["time_of_day"]:
        time += timedelta(days=1, microseconds=-1)
    return Point(text, time if time.tzinfo else time.replace(tzinfo=UTC))


def parse_timestamp(headers: Mapping[str, str]) -> datetime | None:
    """Return the time in the `timestamp` header, or `None` if it is missing or invalid."""
    term = headers.get("timestamp", "")
    lexical = terms.parse_literal(term).lexical if term.startswith('"') else ""
    try:
        time = datetime.fromisoformat(lexical) if _TIME.fullmatch(lexical) else None
    except ValueError:
        return None
    return time and (time if time.tzinfo else time.replace(tzinfo=UTC))


def is_after_time(entry: LogEntry, time: datetime) -> bool:
    """Return whether `entry` was committed after `time`. Raise if it has changes and no time."""
    transaction = entry.transaction
    if timestamp := parse_timestamp(transaction.headers):
        return timestamp > time
    is_dump = entry.loading_chunk is not None
    if is_dump or transaction.aborted or transaction.structural_error or not transaction.rows:
        return False
    term = transaction.headers.get("timestamp")
    cause = f"the invalid timestamp {truncate_text(term)}" if term else "no timestamp header"
    raise UsageError(
        f"cannot select transactions by time: this one has {cause}",
        code="timestamp-missing",
        where=f"{entry.source}, line {transaction.line}",
        hint="Specify a position, or replicate the log into a log: target, which adds timestamps.",
    )


def limit_to_position(
    entries: Iterable[LogEntry], after: Position | None, end: Position | None
) -> Iterator[LogEntry]:
    """Yield those of `entries`, which follow `after`, that end at or before `end`."""
    end_key = get_sort_key(end)
    if get_sort_key(after) >= end_key:
        return
    for entry in entries:
        if entry.position is None:  # An early report of errors, which may lie beyond `end`.
            continue
        if entry.position.sort_key <= end_key:
            yield entry
        if entry.position.sort_key >= end_key:
            return


def limit_to_time(entries: Iterable[LogEntry], time: datetime) -> Iterator[LogEntry]:
    """Yield `entries` up to the first that was committed after `time`."""
    for entry in entries:
        if is_after_time(entry, time):
            return
        yield entry


def locate_point(source: PatchSource, point: Point) -> Position | None:
    """Return the position of `point`, or `None` for the start. A time is found by a scan."""
    if point.time is None:
        return source.locate_position(point.text)
    position = None
    for entry in source.read_entries(None):
        if is_after_time(entry, point.time):
            check_not_compacted(entry, point)
            break
        position = entry.position or position
    return position


def check_not_compacted(next_entry: LogEntry, point: Point) -> None:
    """Raise `UsageError` if `next_entry`, the first after `point`, is part of a log's snapshot."""
    if next_entry.loading_chunk is not None:
        raise UsageError(
            f"{point.text} precedes the log's snapshot, so its state is no longer retained",
            code="point-not-retained",
            where=next_entry.source,
            hint="Specify a later point.",
        )
