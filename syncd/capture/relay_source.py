"""`RelaySource`: the patch source that captures a source, and reads the result."""

import json
import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from itertools import groupby
from pathlib import Path

from syncd.capture.base import RECAPTURE, Capture, CaptureContext, Capturer, ProgressCallback
from syncd.capture.dataset import get_label_salt
from syncd.capture.relay_entries import FILE_CURSOR_KEY, POSITION_KIND, RelayEntries
from syncd.capture.relay_log import DIRECTORY_NAME, RelayLog, SourceIdentity
from syncd.capture.replacement import open_difference
from syncd.diff.shrink_limit import DEFAULT_MAX_SHRINK_PERCENT
from syncd.errors import DataError, SyncdError, UsageError
from syncd.filesystem.atomic_write import make_directory
from syncd.log_store.errors import translate_storage_errors
from syncd.log_store.patches import Head
from syncd.log_store.reader import wait_for_lock
from syncd.position import Position
from syncd.remedies import RunCommand, SetOption
from syncd.sources.base import Lag, LogEntry, PatchSource, require_source_kind
from syncd.terms import Row

ADOPT_TARGET = RunCommand(
    "sync",
    ("--adopt-target",),
    purpose="To make the target's graphs equal to the source's, deleting any other writer's quads",
)


class CaptureMode(Enum):
    """What a read does at the head of the relay log."""

    NONE = auto()
    TEMPORARY = auto()
    """It captures into a temporary log that continues the relay log."""
    DURABLE = auto()


@dataclass(frozen=True)
class RelayOptions:
    """The options of a `RelaySource`."""

    mode: CaptureMode = CaptureMode.NONE
    max_shrink_percent: float = DEFAULT_MAX_SHRINK_PERCENT
    force: bool = False
    accept_change: bool = False
    """Accept another location with other content."""
    min_interval_seconds: float = 0
    """The time from one capture to the next, where polls are more frequent."""
    halt_interval_seconds: float = 0
    """The time from a capture that halted to the next attempt."""
    is_incremental: bool = False
    """Yield entries while the capture is in progress, so that the target works concurrently."""


@dataclass
class TargetAccess:
    """What a `RelaySource` needs of its pipeline's target."""

    read_positions: Callable[[], list[Position | None]] = list
    """Returns the position of each cursor record, lowest first."""
    is_empty: Callable[[], bool] = bool
    release: Callable[[], None] = lambda: None
    adopt: Callable[[], None] | None = None
    """If set, it replaces the relay log before the first read."""
    has_data_in_graphs: Callable[[Iterable[str]], bool] = lambda graphs: False
    """Returns whether the target's graph for any of the source's `graphs` has data."""
    check_mapping: Callable[[list[str]], None] = lambda graphs: None
    """Raises if an earlier graph mapping has left data of the source's `graphs` in the target."""
    record_mapping: Callable[[bool], None] = lambda is_first: None


class RelaySource(PatchSource):
    """Reads the relay log in `state_directory`, or a temporary one if that is `None`.

    A read that starts at the head captures the source first, unless the previous read has just
    done so. `read_applied_file` returns the rows that a file pipeline's cursor stands for.
    """

    def __init__(
        self,
        capturer: Capturer,
        state_directory: Path | None,
        options: RelayOptions,
        read_applied_file: Callable[[Position], list[Row]] | None = None,
    ) -> None:
        self.capturer = capturer
        self.has_unique_labels = bool(get_label_salt(capturer))
        self.options = options
        self.target = TargetAccess()
        self.report_progress: ProgressCallback = lambda unit, count, total: None
        self.identity = SourceIdentity(capturer.source_type, capturer.location)
        self._stored = (
            RelayLog(state_directory / DIRECTORY_NAME)
            if state_directory
            else RelayLog.create_temporary()
        )
        self.relay = self._stored
        self._read_applied_file = read_applied_file
        self._is_prepared = self._has_just_captured = False
        self._ignores_validator = options.force
        self._next_capture_time = -math.inf
        self._suspended_capture: Generator[None, None, None] | None = None
        """A capture that waits for its reader. It holds the lock on the relay log."""
        self._last_halt: tuple[DataError, Head, float] | None = None

    def check_access(self) -> None:
        """Raise if the source is missing, unless the relay log may have something to apply."""
        if self.options.mode is not CaptureMode.DURABLE or not self.relay.get_head().version:
            self.capturer.check_access()
        self._prepare_relay()

    def prepare_verification(self, is_live: bool) -> None:
        """Make the log lead to the cursor and, if `is_live`, on to the source's current content."""
        self._prepare_relay()
        for position in self.target.read_positions()[:1]:
            self._open_entries(position)
        if is_live:
            self._ignores_validator = True
            self.capture_source(is_forced=True)

    def find_current_version(self) -> int:
        """Return the head's version or, if the source has changed since, the next capture's."""
        self.prepare_verification(is_live=False)
        version = self.relay.get_head().version
        is_seed = self.relay is not self._stored and not self._stored.get_head().version
        self.capture_source(is_forced=True)
        has_changed = self.relay.get_head().version > version
        if is_seed and not has_changed:
            return 0  # The cursor is that of a file pipeline, and is current.
        if self.relay is not self._stored:
            self.relay.close()
        self.relay = self._stored
        return version + has_changed

    def has_version(self, version: int) -> bool:
        """Return whether the stored relay log has reached `version`."""
        return self._stored.get_head().version >= version

    def _prepare_relay(self) -> None:
        """Make the relay log match the cursor, or raise. Only the first call has an effect."""
        if self._is_prepared:
            return
        if self.target.adopt:
            self.target.adopt()
        positions = self.target.read_positions()
        source = self.relay.get_source()
        # A new cursor need not replay outdated data, unless the target may still hold some.
        if source and not positions and not self._may_target_hold_data(source):
            self._discard_relay()
        if positions and self.options.mode is not CaptureMode.NONE:
            self._open_entries(positions[0])
        if self.options.mode is CaptureMode.DURABLE:
            self.target.record_mapping(not self.relay.get_head().version)
        self._is_prepared = True

    def _may_target_hold_data(self, source: SourceIdentity) -> bool:
        """Return whether the target may hold quads that the relay log captured from `source`."""
        if self.target.is_empty():
            return False
        if source == self.identity:
            return True
        groups = groupby(line.partition("\t")[0] for line in self.relay.read_lines())
        graphs = [graph for graph, _ in groups]
        if self.options.mode is not CaptureMode.NONE and not self.options.accept_change:
            self.target.check_mapping(graphs)
        return self.target.has_data_in_graphs(graphs)

    def read_entries(self, after: Position | None) -> Iterator[LogEntry]:
        """Yield the entries that follow `after`."""
        self._prepare_relay()
        entries, failure = self._open_entries(after), None
        if entries.get_applied_version(after) == entries.head.version:
            if self._has_just_captured:
                self._has_just_captured = False
                return
            previous_head = entries.head
            with closing(self._capture_if_due(previous_head)) as capture:
                while not isinstance(step := _advance_capture(capture), SyncdError) and step:
                    if self.options.is_incremental:
                        # The newest patch is withheld, so that a read follows the last entry.
                        stored_entries, entries = entries, self._open_entries(after)
                        self._suspended_capture = capture
                        yield from stored_entries.read_entries(_normalize_start(after))
                        after = stored_entries.get_position(stored_entries.head.version)
                        if self._suspended_capture is not capture:  # Another caller ended it.
                            yield from self.read_entries(after)
                            return
                        self._suspended_capture = None
            failure = step or None  # Captures that are already stored are applied first.
            entries = self._open_entries(after)
            self._has_just_captured = entries.head != previous_head and not failure
        yield from entries.read_entries(_normalize_start(after))
        if failure:
            raise failure

    def locate_position(
        self, label: str, known_position: Position | None = None
    ) -> Position | None:
        """Return the position for "start", "end" or a version of the relay log."""
        entries = RelayEntries(self.relay)
        label = {"start": "0", "end": str(entries.head.version)}.get(label, label)
        version = int(label) if label.isdecimal() else -1
        if version == 0 or entries.oldest_version <= version <= entries.head.version:
            return entries.get_position(version)
        if entries.file_position and entries.file_position.display_name == label:
            return entries.file_position
        raise UsageError(
            f"the position {label} is not a version of the relay log",
            code="invalid-position",
            where=self.identity.location,
            hint=f"Specify start, end, or a version from {entries.oldest_version} to "
            f"{entries.head.version}.",
        )

    def measure_lag(self, after: Position | None) -> Lag:
        """Return the size of the captures that follow `after`. The source is not read."""
        if after and after.resume_state["kind"] == "files" and not self.relay.get_head().version:
            return Lag(after.display_name, 0, "bytes")
        entries = self._open_entries(after)
        head = entries.get_position(entries.head.version)
        size = entries.measure_remaining_size(_normalize_start(after))
        return Lag(head.display_name if head else "start", size, "bytes")

    def close(self) -> None:
        """Close the capturer and the relay log."""
        self._end_suspended_capture()
        self.capturer.close()
        self.relay.close()
        self._stored.close()

    def capture_source(self, is_forced: bool = False) -> None:
        """Capture the source's changes. With `is_forced`, no limit applies to them."""
        for _ in self._store_captures(is_forced):
            pass

    @contextmanager
    def capture_from_start(self) -> Iterator[RelayLog]:
        """Yield a temporary log with all that the source holds."""
        with closing(RelayLog.create_temporary()) as relay:
            for _ in self._run_capturer(relay, is_forced=False):
                pass
            yield relay

    @contextmanager
    def lock_relay(self) -> Iterator[None]:
        """Make `relay` writable: lock it or, unless captures are durable, make it temporary."""
        self._end_suspended_capture()
        if self.options.mode is not CaptureMode.DURABLE:
            if self.relay is self._stored:
                self.relay = RelayLog.create_temporary(self._stored)
            yield
            return
        path = self.relay.directory.with_suffix(".lock")
        with translate_storage_errors(str(path)):
            make_directory(str(path.parent))
            lock = wait_for_lock(str(path), create=True)
        with lock:
            yield

    def create_context(self, relay: RelayLog, is_forced: bool = False) -> CaptureContext:
        """Return the context for a capture into `relay`."""
        is_limited = not (is_forced or self.options.force)
        return CaptureContext(
            self.identity.location,
            relay.get_checkpoint(),
            relay.read_lines,
            relay.cache_directory,
            relay is not self._stored,
            self.options.max_shrink_percent if is_limited else None,
            self.report_progress,
            self._ignores_validator,
        )

    def _end_suspended_capture(self) -> None:
        capture, self._suspended_capture = self._suspended_capture, None
        if capture:
            capture.close()

    def _store_captures(self, is_forced: bool) -> Iterator[None]:
        """Capture the source's changes, and yield after each patch that continues the log."""
        self.target.release()  # Other processes may use an embedded store in the meantime.
        with self.lock_relay():
            source = self.relay.get_source()
            if source in (None, self.identity):
                try:
                    yield from self._run_capturer(self.relay, is_forced)
                    return
                except SyncdError as error:
                    if not (self.options.accept_change and RECAPTURE in error.remedies):
                        raise
            self._capture_other_source(source or self.identity, is_forced)

    def _capture_if_due(self, head: Head) -> Generator[None, None, None]:
        options, now = self.options, time.monotonic()
        if options.mode is CaptureMode.NONE or now < self._next_capture_time:
            return
        if self._last_halt and self._last_halt[1] == head and now < self._last_halt[2]:
            raise self._last_halt[0].with_traceback(None)
        if options.mode is CaptureMode.DURABLE and head.version:
            self.relay.compact_if_large(head.version)
        try:
            yield from self._store_captures(is_forced=False)
        except DataError as error:
            self._last_halt = error, head, now + options.halt_interval_seconds
            raise
        if options.min_interval_seconds:
            interval = self.capturer.poll_seconds or options.min_interval_seconds
            self._next_capture_time = now + interval

    def _run_capturer(self, relay: RelayLog, is_forced: bool) -> Iterator[None]:
        for capture in self.capturer.capture_changes(self.create_context(relay, is_forced)):
            relay.append_capture(capture, self.identity)
            yield
        self._ignores_validator = False

    def _capture_other_source(self, previous: SourceIdentity, is_forced: bool) -> None:
        context = self.create_context(self.relay, is_forced)
        with (
            self.capture_from_start() as current,
            open_difference(self.relay.read_lines(), current, self.capturer) as difference,
        ):
            if difference.change_count and not (is_forced or self.options.accept_change):
                raise DataError(
                    f"the pipeline mirrors {previous.location}, and this source differs from its "
                    f"last capture in {difference.change_count:,} quads",
                    code="source-location-changed",
                    where=self.identity.location,
                    remedies=[
                        SetOption("name", "NAME", purpose="To add it as a separate source"),
                        RunCommand(
                            "sync", ("--accept-change",), purpose="To replace the old source's data"
                        ),
                    ],
                )
            context.check_shrink(difference.old_count, difference.new_count)
            capture = Capture(difference.rows, current.get_checkpoint())
            self.relay.append_capture(capture, self.identity)

    def _discard_relay(self) -> None:
        if self.options.mode is CaptureMode.DURABLE:
            with self.lock_relay():
                self.relay.delete_log()
        else:
            self.relay = RelayLog.create_temporary()

    def _open_entries(self, after: Position | None) -> RelayEntries:
        """Return the relay log's entries, or raise if they do not continue from `after`."""
        entries = RelayEntries(self.relay)
        if (after := _normalize_start(after)) is None or entries.contains_position(after):
            return entries
        if after.resume_state["kind"] == "files" and self._read_applied_file:
            if not entries.head.version:
                return self._seed_from_file(after, self._read_applied_file(after))
        else:
            require_source_kind(after, POSITION_KIND, self.identity.location)
        cause = "does not contain that position" if entries.head.version else "is missing"
        raise DataError(
            f"the cursor is at {after.display_name}, and the relay log {cause}",
            code="relay-log-mismatch" if entries.head.version else "relay-log-missing",
            where=str(self._stored.directory),
            hint="Check state-dir and the user, or restore the relay log from a backup.",
            remedies=[ADOPT_TARGET],
        )

    def _seed_from_file(self, position: Position, rows: list[Row]) -> RelayEntries:
        state = {FILE_CURSOR_KEY: json.dumps(position.to_json())}
        with self.lock_relay():
            if not self.relay.get_head().version:
                self.relay.append_capture(Capture(rows), self.identity, state)
        return self._open_entries(position)


def _advance_capture(capture: Iterator[None]) -> bool | SyncdError:
    """Store the next patch. Return whether there was one, or the error that ended `capture`."""
    try:
        return next(capture, False) is None
    except SyncdError as error:
        return error


def _normalize_start(position: Position | None) -> Position | None:
    """Return `None` for a file cursor at the start of its file."""
    is_file = position and position.resume_state["kind"] == "files"
    return None if position and is_file and position.sort_key == (0, 0) else position
