"""Tracks the status of one cursor for the event log, the run report and the metrics."""

import logging
import threading
import time
import traceback
from collections import Counter
from pathlib import Path

from syncd import event_log
from syncd.daemon.error_text import PLACEHOLDER_ARGUMENTS, render_hint
from syncd.errors import SyncdError, truncate_text
from syncd.position import Position
from syncd.sources.base import Lag
from syncd.state.last_position import write_last_position
from syncd.state.run_report import (
    UNHEALTHY_STATES,
    ErrorRecord,
    HeartbeatLock,
    PipelineState,
    RunReport,
    read_report,
    write_report,
)

_REPEAT_LOG_INTERVAL_SECONDS = 300.0
_CHANGED_ERROR_LOG_INTERVAL_SECONDS = 30.0
_MAX_TRACEBACK_FRAMES = 12


class StatusTracker:
    """The state and counters of one cursor. They persist when its pipeline is rebuilt."""

    def __init__(self, name: str, directory: Path, arguments: str) -> None:
        self.name = name
        self.counts: Counter[str] = Counter()
        self.error_counts: Counter[PipelineState] = Counter()
        self.apply_seconds = 0.0
        self.position: Position | None = None
        self.lag: Lag | None = None
        self.skip_count = 0
        self.last_success_time: float | None = None
        self.last_caught_up_time: float | None = None
        self._directory = directory
        self._arguments = arguments
        self._lock = threading.Lock()
        self._last_logged_at = 0.0
        self._last_logged_cause = ""
        self._heartbeat_lock: HeartbeatLock | None = None
        self._has_save_failed = False
        self._saved_position: Position | None = None
        previous_report = read_report(directory, "run")
        last_error = previous_report.last_error if previous_report else None
        self.report = RunReport(PipelineState.STARTING, last_error)
        self._save_report()

    def record_healthy_state(self, state: PipelineState) -> None:
        """Write `state` to run.json, and emit `pipeline_recovered` if it ends an error state."""
        previous_report = self.report
        if state is previous_report.state:
            return
        with self._lock:
            self.report = RunReport(state, previous_report.last_error)
            self._save_report()
        if previous_report.state in UNHEALTHY_STATES:
            seconds = round(time.time() - previous_report.since, 1)
            event_log.info("pipeline_recovered", was=previous_report.state.value, seconds=seconds)

    def record_failure(self, error: SyncdError, position: str | None, **fields: object) -> None:
        """Count a failed attempt, and record the state that `error` implies."""
        state = PipelineState.from_error(error)
        self.error_counts[state] += 1
        self.record_error_state(state, error, position, **fields)

    def record_error_state(
        self, state: PipelineState, error: SyncdError, position: str | None, **fields: object
    ) -> None:
        """Write `state` and `error` to run.json, and emit `pipeline_<state>` with `fields`.

        An unchanged error is logged at most once per `_REPEAT_LOG_INTERVAL_SECONDS`.
        """
        with self._lock:
            previous_error = self.report.last_error
            error_record = ErrorRecord.from_error(error, position)
            has_state_changed = state is not self.report.state
            has_cursor_moved = previous_error is None or previous_error.position != position
            has_message_changed = previous_error is None or previous_error.what != error.what
            since = error_record.time if has_state_changed else self.report.since
            self.report = RunReport(state, error_record, since)
            cause = f"{error.what} {error.where}"
            log_interval = (
                _REPEAT_LOG_INTERVAL_SECONDS
                if cause == self._last_logged_cause
                else _CHANGED_ERROR_LOG_INTERVAL_SECONDS
            )
            # Each halt has its own remedy, whereas one outage may produce many messages.
            should_log = (
                has_state_changed
                or (state is PipelineState.HALTED and has_cursor_moved)
                or time.monotonic() - self._last_logged_at >= log_interval
            )
            if should_log or has_cursor_moved or has_message_changed:
                self._save_report()
            if not should_log:
                return
            self._last_logged_at, self._last_logged_cause = time.monotonic(), cause
        is_transient = state in (PipelineState.WAITING, PipelineState.RETRYING)
        event_log.emit(
            logging.WARNING if is_transient else logging.ERROR,
            f"pipeline_{state}",
            pipeline=self.name,
            position=position,
            **build_error_fields(error, self._arguments),
            **fields,
        )

    def write_heartbeat(self) -> None:
        """Update the heartbeat and the cached position, and retry a failed write of run.json."""
        with self._lock:
            if self._has_save_failed:
                self._save_report()
            self._save_position()
            if self._heartbeat_lock:
                self._heartbeat_lock.write_heartbeat()

    def close(self) -> None:
        """Record `stopped`, unless halted or crashed, and release the heartbeat lock."""
        with self._lock:
            if self.report.state not in (PipelineState.HALTED, PipelineState.CRASHED):
                self.report = RunReport(PipelineState.STOPPED, self.report.last_error)
                self._save_report()
            if self._heartbeat_lock:
                self._heartbeat_lock.close()

    def _save_position(self) -> None:
        if (position := self.position) and position != self._saved_position:
            write_last_position(self._directory, position.display_name)
            self._saved_position = position

    def _save_report(self) -> None:
        self._save_position()
        try:
            write_report(self._directory, "run", self.report)
            self._heartbeat_lock = self._heartbeat_lock or HeartbeatLock(self._directory)
            self._has_save_failed = False
        except OSError as error:
            if not self._has_save_failed:
                event_log.warning(
                    "report_failed",
                    pipeline=self.name,
                    where=str(self._directory),
                    cause=str(error),
                )
            self._has_save_failed = True


def build_error_fields(
    error: SyncdError, arguments: str = PLACEHOLDER_ARGUMENTS
) -> dict[str, object]:
    """Return the non-empty event fields for `error`, with remedies rendered for `arguments`."""
    hint = render_hint(error, arguments).splitlines()
    fields = {"code": error.code, "cause": error.what, "where": error.where, "hint": hint}
    return {name: value for name, value in fields.items() if value}


def convert_exception(exception: BaseException) -> tuple[SyncdError, dict[str, object]]:
    """Return `exception` as a `SyncdError`, with a `traceback` event field if it is unexpected."""
    if isinstance(exception, SyncdError):
        return exception, {}
    error = SyncdError(
        f"unexpected {type(exception).__name__}: {truncate_text(str(exception), 400)}",
        code="internal-error",
        hint="The pipeline_crashed event has the traceback. The daemon rebuilds the pipeline.",
    )
    frames = traceback.extract_tb(exception.__traceback__)[-_MAX_TRACEBACK_FRAMES:]
    locations = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames]
    return error, {"traceback": locations}
