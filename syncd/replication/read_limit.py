"""`ReadLimit`: stops a pipeline at `--until`, and keeps it `delay` behind the present."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property

from syncd.errors import DataError, UsageError, Waiting
from syncd.position import Position, get_sort_key
from syncd.sources import points
from syncd.sources.base import LogEntry
from syncd.sources.delta.snapshot import is_in_snapshot
from syncd.sources.snapshot.origin import ReplicaOrigin
from syncd.sources.snapshot.source import SnapshotSource


@dataclass
class ReadLimit:
    """Withholds the entries of `source` after `until`, and those newer than `delay_seconds`."""

    source: SnapshotSource
    until: points.Point | None
    delay_seconds: float | None
    _is_cursor_checked: bool = False

    def limit_entries(
        self, entries: Iterator[LogEntry], after: Position | None
    ) -> Iterator[LogEntry]:
        """Yield those of `entries`, which follow `after`, that may be applied now."""
        if self.until and self.until.time:
            entries = self._limit_to_time(entries, after, self.until, self.until.time)
        elif self.until:
            entries = self._limit_to_position(entries, after, self.until)
        if self.delay_seconds:
            now = datetime.now(UTC)
            delay = timedelta(seconds=min(self.delay_seconds, now.timestamp()))
            entries = _limit_to_delay(entries, now - delay)
        return entries

    @cached_property
    def _end(self) -> Position | None:
        assert self.until
        return self.source.locate_position(self.until.text)

    def _limit_to_position(
        self, entries: Iterator[LogEntry], after: Position | None, until: points.Point
    ) -> Iterator[LogEntry]:
        if until.text == "end" and self._end is None:  # An empty log may still have a dump.
            return entries
        if after and after.sort_key > get_sort_key(self._end):
            # Entries that only advance the position, such as Kafka's markers, change no data.
            later_entries = points.limit_to_position(
                self.source.read_entries(self._end), self._end, after
            )
            if any(entry.is_transaction for entry in later_entries):
                raise _build_passed_error(after, until)
        return points.limit_to_position(self._check_origin(entries, until), after, self._end)

    def _check_origin(self, entries: Iterator[LogEntry], until: points.Point) -> Iterator[LogEntry]:
        """Yield `entries`, and raise if the replica starts after `until`, because of start-at."""
        for entry in entries:
            origin = entry.position and entry.position.resume_state.get("origin")
            start = ReplicaOrigin.from_json(origin).position if origin else None
            if start and start.sort_key > get_sort_key(self._end):
                raise _build_passed_error(start, until)
            yield entry

    def _limit_to_time(
        self,
        entries: Iterator[LogEntry],
        after: Position | None,
        until: points.Point,
        time: datetime,
    ) -> Iterator[LogEntry]:
        for entry in entries:
            if points.is_after_time(entry, time):
                if after is None:
                    points.check_not_compacted(entry, until)
                break
            self._is_cursor_checked |= "timestamp" in entry.transaction.headers
            yield entry
        if after and not self._is_cursor_checked and self._has_applied_after(after, time):
            raise _build_passed_error(after, until)
        self._is_cursor_checked = True

    def _has_applied_after(self, cursor: Position, time: datetime) -> bool:
        """Scan the log up to `cursor`, whose record has no time."""
        is_later = False
        with suppress(DataError, Waiting):  # The log may have been trimmed.
            for entry in self.source.inner.read_entries(None):
                is_later = is_later or points.is_after_time(entry, time)
                # Sort keys shift when files are deleted.
                if entry.position and entry.position.display_name == cursor.display_name:
                    return is_later
        return False


def _limit_to_delay(entries: Iterator[LogEntry], time: datetime) -> Iterator[LogEntry]:
    for entry in entries:
        if not points.is_after_time(entry, time):
            yield entry
        elif is_in_snapshot(entry.position):
            raise Waiting(
                "the log's snapshot is more recent than delay permits (cutoff "
                f"{time.isoformat(timespec='seconds')}), so no transaction can be applied",
                code="snapshot-newer-than-delay",
                where=entry.source,
                hint="Make the log's retention longer than delay, or this replica never starts.",
            )
        else:
            return


def _build_passed_error(cursor: Position, until: points.Point) -> UsageError:
    return UsageError(
        f"the cursor is at {cursor.display_name}, which is already past the until value "
        f"{until.text}",
        code="until-already-passed",
        hint="Applied transactions are not undone. Replicate into a new target.",
    )
