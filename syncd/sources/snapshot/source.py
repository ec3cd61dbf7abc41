"""Wraps a source with an initial snapshot, a start position, or both.

The entries are: the dump's chunks; optionally one empty transaction to finalize each chunk; one
entry that moves the cursor to `start-at`; then those of the wrapped source.
"""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from syncd import event_log
from syncd.errors import ConfigError, DataError, Waiting
from syncd.formats.transactions import Transaction
from syncd.position import Position, format_position, get_sort_key
from syncd.remedies import ResetPipeline
from syncd.sources.base import (
    Lag,
    LogEntry,
    PatchSource,
    Subscription,
    create_missing_beginning_error,
    reaches_position,
    read_from_beginning,
)
from syncd.sources.delta.snapshot import is_in_snapshot

if TYPE_CHECKING:
    from syncd.sources.snapshot.dump_reader import DumpReader
from syncd.sources.snapshot.origin import ReplicaOrigin

_RESTART_REMEDY = ResetPipeline(clear_graphs=True, purpose="To start again from another dump")


class Phase(IntEnum):
    """The stage of a position. The first three values are stored as its first sort key."""

    LOADING = -(2**40)
    FINALIZING = LOADING + 1
    LOADED = LOADING + 2
    LOG = LOADING + 3


def get_phase(position: Position | None) -> Phase:
    """Return the phase of `position`. The start of the log, `None`, counts as `LOADING`."""
    return Phase(min(max(get_sort_key(position)[0], Phase.LOADING), Phase.LOG))


CursorReader = Callable[[], tuple[Position | None, dict[str, Any] | None]]
"""Returns the cursor's position and origin; both are `None` if there is no cursor."""


def is_chunk(position: Position | None) -> bool:
    """Return whether `position` is the end of a snapshot chunk."""
    return position is not None and get_phase(position) is Phase.LOADING


class SnapshotSource(PatchSource):
    """Yields the chunks of `dump`, then the entries of `inner` from `start_at`.

    `validate_start` may reject a start position that has no snapshot. With `requires_beginning`, a
    log whose earliest patches are missing needs `start_at` or a snapshot.
    """

    def __init__(
        self,
        inner: PatchSource,
        dump: "DumpReader | None",
        start_at: str | None,
        read_cursor: CursorReader,
        validate_start: Callable[[Position | None], None],
        settles_parts: bool = False,
        requires_beginning: bool = True,
    ) -> None:
        self.inner = inner
        self.has_unique_labels = inner.has_unique_labels
        self._dump = dump
        self._start_at = start_at
        self._read_cursor = read_cursor
        self._validate_start = validate_start
        self._finalizes_chunks = settles_parts
        self._has_checked_snapshot_use = False
        self._requires_beginning = requires_beginning

    def build_first_origin(self) -> dict[str, Any] | None:
        """Return the origin for a new cursor record; `None` for the start of the log."""
        origin = self._resolve_origin(None)
        return origin.to_json() if origin != ReplicaOrigin() else None

    def check_access(self) -> None:
        """Check the wrapped source and, until they are loaded, the dump's files."""
        self.inner.check_access()
        if self._dump:
            try:
                self._dump.list_paths()
            except ConfigError:
                if get_phase(self._read_cursor()[0]) is Phase.LOADING:
                    raise

    def read_entries(self, after: Position | None) -> Iterator[LogEntry]:
        """Yield the rest of the snapshot after `after`, then the wrapped source's entries."""
        if is_in_log(after):
            self._warn_if_snapshot_unused()
            return self.inner.read_entries(after)
        origin = self._resolve_origin(after)
        return (
            self._read_from_start()
            if origin == ReplicaOrigin()
            else self._read_from_origin(origin, after)
        )

    def check_replayable(self) -> None:
        """Raise unless a new cursor with the current settings could fill an empty store."""
        self.inner.check_access()
        if self._dump:
            self._dump.list_paths()
        with suppress(Waiting):
            if self._dump or self._start_at:
                next(
                    self.inner.read_entries(self.inner.locate_position(self._start_at or "start")),
                    None,
                )
                return
            next(self._read_from_start(), None)
        if not (self._dump or self._start_at):
            self._check_cursor_reachable()

    def locate_position(
        self, label: str, known_position: Position | None = None
    ) -> Position | None:
        """Return the position named `label`, with a sort key comparable with the cursor's."""
        if self.inner.has_relative_sort_keys and not known_position:
            cursor, stored_origin = self._read_cursor()
            origin = ReplicaOrigin.from_json(stored_origin)
            known_position = cursor if is_in_log(cursor) else origin.position
        return self.inner.locate_position(label, known_position)

    def measure_lag(self, after: Position | None) -> Lag:
        """Return the wrapped source's lag, plus the unloaded part of the snapshot."""
        if is_in_log(after):
            return self.inner.measure_lag(after)
        origin = self._resolve_origin(after, is_validated=True)
        lag = self.inner.measure_lag(origin.position)
        phase, number = get_phase(after), get_sort_key(after)[1]
        if phase == Phase.FINALIZING and origin.chunks:
            return Lag(lag.head, origin.chunks - number + 1, "parts of the snapshot")
        if not origin.snapshot or phase == Phase.LOADED:
            return lag
        remaining_size = max(
            self._require_dump().get_size() - (after.resume_state["progress"] if after else 0), 1
        )
        return Lag(lag.head, remaining_size + (lag.behind if lag.unit == "bytes" else 0), "bytes")

    def subscribe_to_changes(self, on_change: Callable[[], None]) -> Subscription:
        """Subscribe to the log that follows the snapshot."""
        return self.inner.subscribe_to_changes(on_change)

    def list_ignored_files(self) -> dict[str, str]:
        """Return the files that the log after the snapshot ignores."""
        return self.inner.list_ignored_files()

    def close(self) -> None:
        """Close the wrapped source."""
        self.inner.close()

    def _read_from_start(self) -> Iterator[LogEntry]:
        return (
            read_from_beginning(self.inner)
            if self._requires_beginning
            else self.inner.read_entries(None)
        )

    def _check_cursor_reachable(self) -> None:
        """Detect deleted files that no `prev` names, by the cursor's count of files."""
        if not self.inner.has_relative_sort_keys:
            return
        try:
            cursor = self._read_cursor()[0]
            if not (cursor and is_in_log(cursor)):
                return
            with suppress(Waiting):
                next(self.inner.read_entries(cursor), None)
        except DataError:
            return  # The cursor is unreadable or from another log, so it is no evidence.
        last_position = None
        with suppress(Waiting):
            for entry in self.inner.read_entries(None):
                if entry.position and entry.position.sort_key > cursor.sort_key:
                    break
                last_position = entry.position or last_position
        if not reaches_position(self.inner, last_position, cursor):
            evidence = f"files that were applied before {cursor.display_name} have been deleted"
            raise create_missing_beginning_error(evidence, "")

    def _resolve_origin(self, after: Position | None, is_validated: bool = False) -> ReplicaOrigin:
        """Return the stored origin, updated with the current snapshot and start-at settings."""
        cursor, stored_origin = (
            (after, after.resume_state["origin"]) if after else self._read_cursor()
        )
        origin = ReplicaOrigin.from_json(stored_origin)
        if self._dump and not after:
            origin = origin._replace(snapshot=True)
        if self._start_at in (None, origin.start_at):
            return origin
        if self._start_at == "end" and is_in_log(cursor):
            if origin.start_at:
                return origin
            raise ConfigError(
                "start-at is end, but the cursor was created without start-at",
                code="invalid-start-at",
                hint="Specify the position at which the replica started, or omit start-at.",
            )
        assert self._start_at
        start = self.inner.locate_position(self._start_at)
        if not (is_validated or origin.snapshot or cursor):
            self._validate_start(start)
        return origin._replace(start_at=self._start_at, start=start and start.to_json())

    def _read_from_origin(
        self, origin: ReplicaOrigin, after: Position | None
    ) -> Iterator[LogEntry]:
        phase, completed_count = get_phase(after), get_sort_key(after)[1]
        if origin.snapshot and phase <= Phase.LOADING:
            origin = yield from self._load_dump(origin, after)
        if self._finalizes_chunks and phase <= Phase.FINALIZING:
            for number in range(
                completed_count + 1 if phase == Phase.FINALIZING else 1, (origin.chunks or 0) + 1
            ):
                position = _create_position(
                    Phase.FINALIZING, number, f"snapshot:settled@{number}", origin
                )
                yield LogEntry(
                    Transaction(0, end=0),
                    "the snapshot",
                    position,
                    finalizing_chunk=number,
                    is_transaction=False,
                )
        if start := origin.position:
            yield _create_empty_entry(
                start._replace(resume_state={**start.resume_state, "origin": origin.to_json()})
            )
        elif phase < Phase.LOADED:
            label = "snapshot:end" if origin.snapshot else "start"
            yield _create_empty_entry(_create_position(Phase.LOADED, 0, label, origin))
        for entry in self.inner.read_entries(start):
            if is_in_snapshot(entry.position):
                raise DataError(
                    "the replica's initial data predates the log's snapshot, which lacks the "
                    "deletes that were compacted",
                    code="initial-data-outdated",
                    where=entry.source,
                    hint="Use a dump and a start-at position that the log still retains, or "
                    "neither, to start from the log's own snapshot.",
                    remedies=[_RESTART_REMEDY],
                )
            yield entry

    def _load_dump(
        self, origin: ReplicaOrigin, after: Position | None
    ) -> Generator[LogEntry, None, ReplicaOrigin]:
        dump = self._require_dump()
        if origin.labels and origin.labels != dump.labels:
            raise ConfigError(
                f"labels is {dump.labels or 'not set'}, but the snapshot was loaded with "
                f"labels: {origin.labels}",
                code="snapshot-labels",
                hint=f"Set labels to {origin.labels} again.",
                remedies=[_RESTART_REMEDY],
            )
        if origin.chunks:
            last_chunks = deque(dump.read_chunks(), maxlen=1)
            if not last_chunks or last_chunks[0].fingerprint != origin.fingerprint:
                raise build_changed_snapshot_error(dump.patterns[0], "it was loaded")
        completed_count, number, fingerprint = after.sort_key[1] if after else 0, 0, ""
        for chunk in dump.read_chunks():
            number, fingerprint = chunk.number, chunk.fingerprint
            if after and number == completed_count and fingerprint != after.fingerprint:
                raise build_changed_snapshot_error(
                    chunk.path, f"it was loaded up to {after.display_name}"
                )
            if number <= completed_count:
                continue
            transaction, has_labels = dump.parse_chunk(chunk)
            if has_labels:
                origin = origin._replace(labels=dump.labels)
            label = f"snapshot:{os.path.basename(chunk.path)}@{number}"
            position = _create_position(
                Phase.LOADING, number, label, origin, progress=chunk.progress
            )
            position = position._replace(fingerprint=fingerprint)
            yield LogEntry(transaction, chunk.path, position, chunk.scope, loading_chunk=number)
        if number < completed_count:
            raise build_changed_snapshot_error(
                dump.patterns[0], f"it was loaded up to {format_position(after)}"
            )
        return origin._replace(chunks=number, fingerprint=fingerprint)

    def _require_dump(self) -> "DumpReader":
        if self._dump is None:
            raise ConfigError(
                "the replica started from a snapshot, but the snapshot setting is missing",
                code="snapshot-required",
                hint="Add --snapshot FILE with the same dump.",
                remedies=[_RESTART_REMEDY],
            )
        return self._dump

    def _warn_if_snapshot_unused(self) -> None:
        if self._dump and not self._has_checked_snapshot_use:
            self._has_checked_snapshot_use = True
            cursor, stored_origin = self._read_cursor()
            if is_in_log(cursor) and not ReplicaOrigin.from_json(stored_origin).snapshot:
                event_log.warning("snapshot_not_loaded", cause="the cursor is already in the log")


def build_changed_snapshot_error(path: str, description: str) -> DataError:
    """Return the error for a dump that differs from the content that was loaded."""
    return DataError(
        f"the snapshot has changed since {description}",
        where=path,
        code="snapshot-changed",
        hint="Restore the same files, in the same order.",
        remedies=[_RESTART_REMEDY],
    )


def is_in_log(position: Position | None) -> bool:
    """Return whether `position` is in the log itself, and not in the snapshot before it."""
    return get_phase(position) is Phase.LOG


def _create_position(
    phase: Phase, number: int, label: str, origin: ReplicaOrigin, **extra_state: int
) -> Position:
    resume_state = {"kind": "snapshot", "origin": origin.to_json(), **extra_state}
    return Position((phase.value, number), label, origin.fingerprint, None, resume_state)


def _create_empty_entry(position: Position) -> LogEntry:
    return LogEntry(Transaction(0, end=0), "start-at", position, is_transaction=False)
