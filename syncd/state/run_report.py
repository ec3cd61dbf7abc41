"""The run reports that `run` and `sync` write to a state directory, and that `status` reads."""

import json
import math
import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

from syncd.errors import SyncdError, TryLater, Waiting
from syncd.filesystem.locks import acquire_lock
from syncd.remedies import Remedy, parse_remedy
from syncd.state.directory_migration import create_state_directory

FORMAT_VERSION = 1
WAITING_GRACE_SECONDS = 60.0
"""The state `waiting` counts as healthy for this long."""
HEARTBEAT_INTERVAL_SECONDS = 10.0

ReportingCommand = Literal["run", "sync"]
_LOCK_FILE_NAME = "run.lock"


class PipelineState(StrEnum):
    """The state of a pipeline, as `status` and the metrics report it."""

    STARTING = "starting"
    FOLLOWING = "following"
    SCHEDULED = "scheduled"
    STANDBY = "standby"
    WAITING = "waiting"
    RETRYING = "retrying"
    HALTED = "halted"
    CRASHED = "crashed"
    STALLED = "stalled"
    STOPPED = "stopped"
    DEAD = "dead"

    @classmethod
    def from_error(cls, error: SyncdError) -> "PipelineState":
        """Return the state that `error` puts a pipeline in."""
        if isinstance(error, TryLater):
            return cls.WAITING if isinstance(error, Waiting) else cls.RETRYING
        return cls.CRASHED if error.exit_code == 1 else cls.HALTED


UNHEALTHY_STATES = (
    PipelineState.WAITING,
    PipelineState.RETRYING,
    PipelineState.HALTED,
    PipelineState.CRASHED,
    PipelineState.STALLED,
)


@dataclass(frozen=True)
class ErrorRecord:
    """A serialisable copy of a `SyncdError`, with its time and the cursor position."""

    what: str
    where: str
    hint: str
    exit_code: int
    position: str | None
    """The display name of the cursor position at `time`, if known."""
    time: float = field(default_factory=time.time)
    code: str = SyncdError.code
    remedies: tuple[Remedy, ...] = ()

    @classmethod
    def from_error(cls, error: SyncdError, position: str | None) -> "ErrorRecord":
        """Record `error`, raised now with the cursor at `position`."""
        return cls(
            error.what,
            error.where,
            error.hint,
            error.exit_code,
            position,
            code=error.code,
            remedies=tuple(error.remedies),
        )

    def to_error(self) -> SyncdError:
        """Return an error with the recorded fields and exit code."""
        error = SyncdError(
            self.what, where=self.where, hint=self.hint, code=self.code, remedies=self.remedies
        )
        error.exit_code = self.exit_code
        return error

    def to_json(self) -> dict[str, Any]:
        """Return the `fault` object of run.json and sync.json."""
        return {
            "what": self.what,
            "where": self.where,
            "hint": self.hint,
            "exit_code": self.exit_code,
            "position": self.position,
            "time": self.time,
            "code": self.code,
            "remedies": [remedy.to_json() for remedy in self.remedies],
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "ErrorRecord":
        """Parse the result of `to_json`."""
        return cls(
            what=fields["what"],
            where=fields["where"],
            hint=fields["hint"],
            exit_code=fields["exit_code"],
            position=fields["position"],
            time=fields["time"],
            code=fields.get("code", SyncdError.code),
            remedies=tuple(map(parse_remedy, fields.get("remedies", ()))),
        )


@dataclass(frozen=True)
class RunReport:
    """A pipeline's state, the time at which it began, and the most recent error."""

    state: PipelineState
    last_error: ErrorRecord | None = None
    """Retained after the pipeline has recovered."""
    since: float = field(default_factory=time.time)

    @property
    def exit_code(self) -> int:
        """The exit code of `status` for this report: 0 if the pipeline is healthy."""
        if self.state is PipelineState.WAITING and time.time() - self.since < WAITING_GRACE_SECONDS:
            return 0
        if self.state is PipelineState.DEAD:
            return TryLater.exit_code
        return (
            self.last_error.exit_code if self.last_error and self.state in UNHEALTHY_STATES else 0
        )

    def to_json(self) -> dict[str, Any]:
        """Return the fields of run.json and sync.json."""
        return {
            "state": self.state,
            "fault": self.last_error and self.last_error.to_json(),
            "since": self.since,
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "RunReport":
        """Parse the result of `to_json`."""
        return cls(
            state=PipelineState(fields["state"]),
            last_error=fields["fault"] and ErrorRecord.from_json(fields["fault"]),
            since=fields["since"],
        )


def read_report(directory: Path, command: ReportingCommand) -> RunReport | None:
    """Return the report of `command` in `directory`, or `None` if it is missing or unreadable."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        fields = json.loads((directory / f"{command}.json").read_bytes())
        if fields["format"] == FORMAT_VERSION:
            return RunReport.from_json(fields)
    return None


def write_report(directory: Path, command: ReportingCommand, report: RunReport) -> None:
    """Atomically replace the report of `command` in `directory`."""
    create_state_directory(directory)
    temporary_path = directory / f".{command}-{threading.get_native_id()}"
    try:
        temporary_path.write_text(json.dumps({"format": FORMAT_VERSION, **report.to_json()}))
        temporary_path.replace(directory / f"{command}.json")
    finally:
        temporary_path.unlink(missing_ok=True)


def record_sync_result(
    directory: Path, error: SyncdError | None, position: str | None = None
) -> None:
    """Record the result of a `sync`. A success is recorded only over an earlier report."""
    previous_report = read_report(directory, "sync")
    previous_error = previous_report.last_error if previous_report else None
    with suppress(OSError):  # The command has already printed its result.
        if error:
            state = PipelineState.from_error(error)
            error_record = ErrorRecord.from_error(error, position)
            since = error_record.time
            if (
                previous_report
                and previous_error
                and (previous_report.state, previous_error.position) == (state, position)
            ):
                since = previous_report.since
            write_report(directory, "sync", RunReport(state, error_record, since))
        elif previous_report or read_report(directory, "run"):
            write_report(directory, "sync", RunReport(PipelineState.STOPPED, previous_error))


class HeartbeatLock:
    """A shared flock that the daemon holds, on a file whose mtime is its last heartbeat."""

    def __init__(self, directory: Path) -> None:
        lock = acquire_lock(directory / _LOCK_FILE_NAME, shared=True, create=True, timeout=math.inf)
        assert lock
        self._lock = lock
        self.write_heartbeat()

    def write_heartbeat(self) -> None:
        """Set the lock file's mtime to the current time."""
        with suppress(OSError, ValueError):
            os.utime(self._lock.descriptor)

    def close(self) -> None:
        """Release the lock."""
        self._lock.close()


def read_daemon_heartbeat(directory: Path) -> float | None:
    """Return the time of the last heartbeat in `directory`, or `None` if no daemon holds it."""
    with suppress(OSError):
        # Another `status` may hold the lock briefly.
        if not (lock := acquire_lock(directory / _LOCK_FILE_NAME, timeout=0.01)):
            return (directory / _LOCK_FILE_NAME).stat().st_mtime
        lock.close()
    return None
