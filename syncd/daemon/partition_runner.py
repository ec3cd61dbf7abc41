"""Runs the steps of one pipeline, and translates each result into a state and a retry time."""

import math
import time
from collections import Counter
from contextlib import suppress

from syncd.config.settings import PipelineSettings
from syncd.daemon.retry_timer import RetryTimer
from syncd.daemon.status_tracker import StatusTracker, convert_exception
from syncd.errors import DataError, SyncdError, TryLater, Waiting
from syncd.position import format_position
from syncd.replication.pipeline import Pipeline, StepResult
from syncd.sources.partitions import PartitionCountChangedError
from syncd.state.run_report import PipelineState

WAITING_REPORT_DELAY_SECONDS = 5.0
"""An incomplete transaction is reported as `waiting` only after this long."""
_POLLS_PER_CURSOR_READ = 30
_LAG_INTERVAL_SECONDS = 5.0
_EXPENSIVE_READ_CPU_SECONDS = 0.05
_MIN_RECHECK_SECONDS = 0.05


class PartitionRunner:
    """Drives the pipeline of one cursor. It outlives the pipeline, which errors may rebuild."""

    def __init__(self, tracker: StatusTracker, pipeline_settings: PipelineSettings) -> None:
        self.tracker = tracker
        self.pipeline: Pipeline | None = None
        self.last_commit_at = -math.inf
        self.apply_settings(pipeline_settings)

    def apply_settings(self, pipeline_settings: PipelineSettings) -> None:
        """Use `pipeline_settings` from now on, and reset the backoff."""
        self._settings = pipeline_settings
        self._healthy_state = (
            PipelineState.SCHEDULED if pipeline_settings.schedule else PipelineState.FOLLOWING
        )
        self.timer = RetryTimer(pipeline_settings.poll)
        self.needs_rebuild = False
        self._waiting_since: float | None = None
        self._cursor_expires_at = self._lag_expires_at = 0.0
        self._is_skip_count_current = False

    @property
    def position(self) -> str | None:
        """The display name of the cursor position, if the cursor has been read."""
        pipeline = self.pipeline
        return format_position(pipeline.position) if pipeline and pipeline.records else None

    def run_step(self) -> bool:
        """Run one step unless backing off, and return whether more work remains. Never raises."""
        if self.pipeline is None or self.timer.is_backing_off:
            return False
        start_time, start_cpu_time = time.monotonic(), time.thread_time()
        try:
            return self._advance_pipeline(self.pipeline)
        except Waiting as error:
            self._record_wait(error, time.thread_time() - start_cpu_time)
        except PartitionCountChangedError:
            self.needs_rebuild = True
            self.timer.set_delay(self.timer.initial_delay)
            return False
        except BaseException as exception:  # A transformer may even raise SystemExit.
            self._record_failure(exception, time.monotonic() - start_time)
        self._cursor_expires_at = 0.0
        self._update_lag()
        return False

    def _advance_pipeline(self, pipeline: Pipeline) -> bool:
        tracker, start_time = self.tracker, time.monotonic()
        if start_time < self._cursor_expires_at and _is_at_head(pipeline):
            self._record_idle_result(StepResult.IDLE)
            return False
        self._cursor_expires_at, previous_counts = 0.0, _get_counts(pipeline)
        try:
            result = pipeline.run_step()
        finally:
            tracker.position = pipeline.position or tracker.position
            tracker.counts.update(increments := _get_counts(pipeline) - previous_counts)
            if increments["batches"]:
                self.last_commit_at = time.monotonic()
                tracker.apply_seconds += self.last_commit_at - start_time
                self._record_success(self._healthy_state)
        if result is StepResult.BUSY:
            # Only a commit counts as success: bisecting a rejected batch is also BUSY.
            self._update_lag()
            return True
        tracker.position = pipeline.position
        if not self._is_skip_count_current:
            tracker.skip_count = len(pipeline.cursor.read_skips())
            self._is_skip_count_current = True
        poll_seconds = min(self._settings.poll, 1.0)
        if (
            result is StepResult.IDLE
            and self._settings.source.is_local
            and start_time - self.last_commit_at > poll_seconds
        ):
            # Polling local files costs far less than querying the store for the cursor.
            self._cursor_expires_at = start_time + _POLLS_PER_CURSOR_READ * poll_seconds
        if result is StepResult.STANDBY or tracker.lag is None:
            self._update_lag()
        self._record_idle_result(result)
        return False

    def _record_idle_result(self, result: StepResult) -> None:
        tracker, is_caught_up = self.tracker, result is StepResult.IDLE
        self._record_success(self._healthy_state if is_caught_up else PipelineState.STANDBY)
        if is_caught_up:
            tracker.last_caught_up_time = tracker.last_success_time
            if tracker.lag and tracker.lag.behind:
                tracker.lag = tracker.lag._replace(behind=0)
            self._lag_expires_at = time.monotonic() + 1
        elif tracker.lag and not tracker.lag.behind:
            tracker.last_caught_up_time = tracker.last_success_time

    def _record_success(self, state: PipelineState) -> None:
        self.tracker.last_success_time = time.time()
        self.tracker.record_healthy_state(state)
        self.timer.reset_backoff()
        self._waiting_since = None

    def _record_wait(self, error: Waiting, cpu_seconds: float) -> None:
        now = time.monotonic()
        self.tracker.last_success_time = time.time()
        self._waiting_since = self._waiting_since or now
        waited_seconds = now - self._waiting_since
        if waited_seconds >= WAITING_REPORT_DELAY_SECONDS:
            self.tracker.record_error_state(PipelineState.WAITING, error, self.position)
        else:
            self.tracker.record_healthy_state(self._healthy_state)
        self.timer.reset_backoff()
        if cpu_seconds > _EXPENSIVE_READ_CPU_SECONDS:
            # Each attempt parses the incomplete transaction again, so limit the CPU share.
            self.timer.set_delay(3 * cpu_seconds)
        else:
            # No file event marks the end of the `settle` interval.
            delay = max(self._settings.source.settle, _MIN_RECHECK_SECONDS, min(waited_seconds, 1))
            self.timer.set_delay(delay, allow_early_attempt=True)

    def _record_failure(self, exception: BaseException, attempt_seconds: float) -> None:
        error, event_fields = convert_exception(exception)
        self.timer.record_failure(error, attempt_seconds)
        self._waiting_since = None
        if not isinstance(error, TryLater):
            self._is_skip_count_current = False
        # A rebuild rereads secrets and certificates, and discards the state that a crash left.
        self.needs_rebuild = not isinstance(error, TryLater | DataError)
        self.tracker.record_failure(error, self.position, **event_fields)

    def _update_lag(self) -> None:
        pipeline, start_time = self.pipeline, time.monotonic()
        if pipeline and pipeline.records and start_time >= self._lag_expires_at:
            with suppress(Exception):  # The next step reports an error of the source.
                self.tracker.lag = pipeline.source.measure_lag(pipeline.position)
            elapsed_seconds = time.monotonic() - start_time
            self._lag_expires_at = start_time + max(_LAG_INTERVAL_SECONDS, 50 * elapsed_seconds)


def _get_counts(pipeline: Pipeline) -> Counter[str]:
    undated_count = sum(state.undated_count for state in pipeline.transaction_reader.states)
    return Counter({**pipeline.statistics.to_json(), "undated": undated_count})


def _is_at_head(pipeline: Pipeline) -> bool:
    try:
        return next(pipeline.source.read_entries(pipeline.position), None) is None
    except SyncdError:
        return False
