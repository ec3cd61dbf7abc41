"""Determines a pipeline's status from its store, its source and its run reports."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from syncd.errors import SyncdError, TryLater
from syncd.operations.error_handling import select_exit_code
from syncd.operations.skipped_items import SkippedItems
from syncd.position import format_position
from syncd.remedies import RunCommand
from syncd.replication.log_target.target import PatchLogTarget
from syncd.replication.pipeline import Pipeline
from syncd.state.last_position import read_last_position
from syncd.state.run_report import (
    HEARTBEAT_INTERVAL_SECONDS,
    UNHEALTHY_STATES,
    ErrorRecord,
    PipelineState,
    RunReport,
    read_daemon_heartbeat,
    read_report,
)

_HEARTBEAT_TIMEOUT_SECONDS = 6 * HEARTBEAT_INTERVAL_SECONDS
_TERMINAL_STATES = (PipelineState.STOPPED, PipelineState.HALTED, PipelineState.CRASHED)


@dataclass
class Status:
    """A pipeline's state, position and lag, with the fields of `status --json`."""

    name: str
    state: PipelineState = PipelineState.STOPPED
    since: datetime | None = None
    daemon: bool = False
    position: str | None = None
    last_known_position: str | None = None
    """`position` or, if the store could not be read, the cached position."""
    store_was_read: bool = False
    head: str | None = None
    lag: int | None = None
    lag_unit: str | None = None
    repairing: bool = False
    last_error: ErrorRecord | None = None
    problems: list[SyncdError] = field(default_factory=list)
    """The current errors, most urgent first."""
    skipped_items: SkippedItems | None = None
    partitions: list["Status"] = field(default_factory=list)
    """The status of each partition, if the source has several."""

    @property
    def exit_code(self) -> int:
        """The exit code of the most severe problem, or 0."""
        return select_exit_code(problem.exit_code for problem in self.problems)


def inspect_pipeline(pipeline: Pipeline, directory: Path, max_lag: int | None = None) -> Status:
    """Return the status of `pipeline`, whose run reports are in `directory`."""
    status = Status(pipeline.name)
    try:
        if pipeline.target.exists() and (records := pipeline.read_records()):
            status.position = status.last_known_position = format_position(pipeline.position)
            status.repairing = len(records) > 1
        status.store_was_read = True
        pipeline.target.release_lock()
        pipeline.source.check_access()
        status.head, status.lag, status.lag_unit = pipeline.source.measure_lag(pipeline.position)
        is_existing_log = isinstance(pipeline.target, PatchLogTarget) and pipeline.target.exists()
        if is_existing_log and not (status.position or status.lag):
            status.position = "start"  # Only a patch carries the cursor, and the source has none.
        if pipeline.position and "part_count" in pipeline.position.resume_state:
            status.problems.append(
                TryLater(
                    f"a large change is applied in parts, and the cursor is at {status.position}",
                    code="change-partly-applied",
                    remedies=[RunCommand("sync", purpose="Unless a writer is running")],
                )
            )
    except SyncdError as error:
        status.problems.append(error)
    is_daemon_report = apply_run_reports(status, directory)
    if not status.problems and (problem := _find_lag_problem(status, max_lag, is_daemon_report)):
        status.problems.append(problem)
    return status


def merge_statuses(name: str, statuses: list[Status]) -> Status:
    """Return the status of a source from the `statuses` of its partitions."""
    if len(statuses) == 1:
        return statuses[0]
    exit_code = select_exit_code(status.exit_code for status in statuses)
    most_severe = next(status for status in statuses if status.exit_code == exit_code)
    lags = [status.lag for status in statuses if status.lag is not None]
    return Status(
        name,
        most_severe.state,
        most_severe.since,
        daemon=any(status.daemon for status in statuses),
        position=", ".join(filter(None, (status.position for status in statuses))) or None,
        store_was_read=all(status.store_was_read for status in statuses),
        head=", ".join(filter(None, (status.head for status in statuses))) or None,
        lag=sum(lags) if len(lags) == len(statuses) else None,
        lag_unit=statuses[0].lag_unit,
        repairing=any(status.repairing for status in statuses),
        last_error=most_severe.last_error,
        problems=[problem for status in statuses for problem in status.problems],
        partitions=statuses,
    )


def apply_run_reports(status: Status, directory: Path) -> bool:
    """Update `status` from the reports in `directory`. Return whether the daemon's is current."""
    if not status.store_was_read:
        status.last_known_position = read_last_position(directory)
    heartbeat = read_daemon_heartbeat(directory)
    run_report, sync_report = read_report(directory, "run"), read_report(directory, "sync")
    errors = [
        report.last_error for report in (run_report, sync_report) if report and report.last_error
    ]
    status.last_error = max(errors, key=lambda error: error.time, default=None)
    status.daemon = heartbeat is not None
    is_sync_newer = sync_report and (
        run_report is None
        or (heartbeat is None and _get_report_time(sync_report) > _get_report_time(run_report))
    )
    report = sync_report if is_sync_newer else run_report
    if report is None:
        return False
    state, error = report.state, report.last_error
    problem = error.to_error() if error and report.exit_code else None
    if heartbeat is not None:
        if (heartbeat_age := time.time() - heartbeat) > _HEARTBEAT_TIMEOUT_SECONDS:
            state = PipelineState.STALLED
            problem = TryLater(
                f"the daemon's last heartbeat was {heartbeat_age:.0f} s ago",
                code="daemon-unresponsive",
                hint="Restart the daemon.",
            )
    elif report is run_report and state not in _TERMINAL_STATES:
        state = PipelineState.DEAD
        problem = TryLater(
            "the daemon terminated without a clean shutdown",
            code="daemon-terminated",
            hint="Read its log, and restart it.",
        )
    elif state in UNHEALTHY_STATES and error and _has_cursor_moved(error, status):
        state, problem = PipelineState.STOPPED, None
    status.state = state
    status.since = datetime.fromtimestamp(report.since, UTC) if state is report.state else None
    if problem:
        others = [other for other in status.problems if not is_same_error(other, problem)]
        status.problems = [problem, *others]
    return report is run_report


def is_same_error(first: SyncdError, second: SyncdError) -> bool:
    """Return whether `first` and `second` have the same code and location."""
    return (first.code, first.where) == (second.code, second.where)


def _find_lag_problem(
    status: Status, max_lag: int | None, is_daemon_report: bool
) -> TryLater | None:
    if status.lag is None:
        return None
    if status.position is None and not status.daemon:
        return TryLater(
            f"the store has no cursor named {status.name}",
            code="status-no-cursor",
            hint="Check the pipeline's name and target.",
            remedies=[RunCommand("sync", purpose="To start replicating")],
        )
    if max_lag is not None and status.lag > max_lag:
        return TryLater(
            f"the lag of {status.lag:,} {status.lag_unit} exceeds max-lag {max_lag:,}",
            code="max-lag-exceeded",
        )
    if status.lag and is_daemon_report and not status.daemon:
        return TryLater(
            f"the daemon is stopped, and the lag is {status.lag:,} {status.lag_unit}",
            code="daemon-stopped",
            hint="Restart the daemon.",
            remedies=[RunCommand("sync", purpose="To apply the pending transactions once")],
        )
    return None


def _has_cursor_moved(error: ErrorRecord, status: Status) -> bool:
    return None not in (error.position, status.position) and error.position != status.position


def _get_report_time(report: RunReport) -> float:
    return max(report.since, report.last_error.time if report.last_error else 0)
