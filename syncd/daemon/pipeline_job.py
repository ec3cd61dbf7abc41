"""The scheduler's job for one configured pipeline, with a runner for each of its partitions."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from syncd import event_log
from syncd.config.pipeline_factory import BuildOptions, build_pipelines
from syncd.config.settings import PipelineSettings, Settings
from syncd.daemon.partition_runner import PartitionRunner
from syncd.daemon.retry_timer import RetryTimer
from syncd.daemon.status_tracker import StatusTracker, convert_exception
from syncd.errors import TryLater
from syncd.sources.base import Subscription
from syncd.state.run_report import PipelineState

_RELEASE_DELAY_SECONDS = 0.1
"""An embedded store is slow to reopen, so a target is released only this long after a commit."""


def compute_stall_timeout(pipeline_settings: PipelineSettings) -> float:
    """Return the longest healthy step in seconds: three requests, each up to its timeout."""
    return max(3 * pipeline_settings.target.timeout, 60.0)


class PipelineJob:
    """Builds the pipelines of one configuration entry, and runs them to the head of the log.

    `schedule_run(delay)` schedules `run_until_idle` within `delay` seconds. `arguments`
    selects the pipeline in the commands that remedies show.
    """

    def __init__(
        self,
        settings: Settings,
        pipeline_settings: PipelineSettings,
        arguments: str,
        schedule_run: Callable[[float], None],
    ) -> None:
        self._settings, self._pipeline_settings = settings, pipeline_settings
        self._arguments = arguments
        self._schedule_run = schedule_run
        self._lock = threading.Lock()
        self._run_requested = threading.Event()
        self._is_running = self._is_stopping = False
        self._pending_settings: tuple[Settings, PipelineSettings] | None = None
        self._subscription = Subscription()
        self._build_timer = RetryTimer(pipeline_settings.poll)
        self._current_step: tuple[list[PartitionRunner], float] | None = None
        self.finished = threading.Event()
        self.runners = [self._create_runner(pipeline_settings.name)]
        if pipeline_settings.schedule:
            self.runners[0].tracker.record_healthy_state(PipelineState.SCHEDULED)

    @property
    def next_attempt_at(self) -> float | None:
        """The earliest retry of the build or of a runner, as a `time.monotonic()` value."""
        retry_times = (runner.timer.next_attempt_at for runner in self.runners)
        return self._build_timer.next_attempt_at or min(filter(None, retry_times), default=None)

    @property
    def is_active(self) -> bool:
        """Whether the job polls or has a retry pending, rather than awaiting its cron time."""
        return not self._pipeline_settings.schedule or self.next_attempt_at is not None

    def run_until_idle(self) -> None:
        """Run the pipelines until all are idle. A concurrent call makes this one repeat."""
        with self._lock:
            self._run_requested.set()
            if self._is_running or self._is_stopping:
                return
            self._is_running = True
        while True:
            start_time = time.monotonic()
            try:
                self._run_until_idle()
            except BaseException as exception:  # Loading a transformer may raise SystemExit.
                self._record_failure(exception, time.monotonic() - start_time)
            self.schedule_retry()
            with self._lock:
                if self._is_stopping:
                    break
                if not self._run_requested.is_set():
                    self._is_running = False
                    return
        self._close_job()

    def request_run(self) -> None:
        """Make the job run as soon as possible. Safe from any thread."""
        with self._lock:
            was_requested = self._run_requested.is_set()
            self._run_requested.set()
            if was_requested or self._is_running or self._is_stopping:
                return
        self._schedule_run(0)

    def schedule_retry(self) -> None:
        """Pass `next_attempt_at`, if there is one, to the scheduler."""
        if (next_attempt_at := self.next_attempt_at) is not None:
            self._schedule_run(next_attempt_at - time.monotonic())

    def update_settings(self, settings: Settings, pipeline_settings: PipelineSettings) -> None:
        """Replace the settings before the next step."""
        with self._lock:
            self._pending_settings = settings, pipeline_settings

    def request_stop(self) -> None:
        """Stop after the current step, and then set `finished`."""
        with self._lock:
            is_idle = not (self._is_running or self._is_stopping)
            self._is_stopping = True
            self._run_requested.set()
        if is_idle:
            self._close_job()

    def report_stalled_step(self) -> None:
        """Record the state `stalled` if the current step has exceeded the stall timeout."""
        if current_step := self._current_step:
            runners, start_time = current_step
            timeout = compute_stall_timeout(self._pipeline_settings)
            if time.monotonic() - start_time > timeout:
                error = TryLater(
                    f"one step has been running for over {timeout:.0f} s",
                    code="step-stalled",
                    hint="Unless the store is applying a very large transaction, "
                    "restart the daemon.",
                )
                for runner in runners:
                    runner.tracker.record_error_state(PipelineState.STALLED, error, runner.position)

    def _run_until_idle(self) -> None:
        busy_runners: list[PartitionRunner] = []
        while not self._is_stopping and (busy_runners or self._run_requested.is_set()):
            if self._run_requested.is_set() or self._pending_settings:
                self._run_requested.clear()
                self._prepare_pipelines()
                busy_runners = self.runners
            busy_runners = [
                runner
                for runner in busy_runners
                if not self._is_stopping and self._run_step(runner)
            ]
            if not busy_runners:
                self._release_target()
                # The steps may have reached a directory that is not watched yet.
                if self._subscription.renew_subscription():
                    self._run_requested.set()

    def _run_step(self, runner: PartitionRunner) -> bool:
        with self._track_step(runner.tracker.name, [runner]):
            return runner.run_step()

    @contextmanager
    def _track_step(self, pipeline_name: str, runners: list[PartitionRunner]) -> Iterator[None]:
        event_log.bind_context(pipeline=pipeline_name)
        self._current_step = runners, time.monotonic()
        try:
            yield
        finally:
            self._current_step = None

    def _prepare_pipelines(self) -> None:
        event_log.bind_context(pipeline=self._pipeline_settings.name)
        self._apply_pending_settings()
        if any(runner.needs_rebuild and not runner.timer.is_backing_off for runner in self.runners):
            self._close_pipelines()
        is_built = all(runner.pipeline for runner in self.runners)
        if not is_built and not self._build_timer.is_backing_off:
            with self._track_step(self._pipeline_settings.name, self.runners):
                self._build_pipelines()
        self._subscription.renew_subscription()
        if any(runner.timer.is_backing_off for runner in self.runners):
            self._subscription.drain_events()

    def _apply_pending_settings(self) -> None:
        with self._lock:
            pending_settings, self._pending_settings = self._pending_settings, None
        if pending_settings:
            self._settings, self._pipeline_settings = pending_settings
            self._close_pipelines()
            self._build_timer = RetryTimer(self._pipeline_settings.poll)
            for runner in self.runners:
                runner.apply_settings(self._pipeline_settings)

    def _build_pipelines(self) -> None:
        options = BuildOptions(creates_store=True, following=True)
        pipelines = build_pipelines(self._settings, self._pipeline_settings, options)
        unused_runners = {runner.tracker.name: runner for runner in self.runners}
        runners = []
        for pipeline in pipelines:
            runner = unused_runners.pop(pipeline.name, None) or self._create_runner(pipeline.name)
            runner.pipeline = pipeline
            runners.append(runner)
        self.runners = runners
        for runner in unused_runners.values():
            runner.tracker.record_healthy_state(PipelineState.STOPPED)
            runner.tracker.close()
        if not self._pipeline_settings.schedule:
            self._subscription = pipelines[0].source.subscribe_to_changes(self.request_run)
        self._build_timer.reset_backoff()

    def _create_runner(self, name: str) -> PartitionRunner:
        directory = self._settings.get_state_directory(self._pipeline_settings, name)
        tracker = StatusTracker(name, directory, self._arguments)
        return PartitionRunner(tracker, self._pipeline_settings)

    def _record_failure(self, exception: BaseException, attempt_seconds: float) -> None:
        """Record an error outside any step. It affects all partitions, and forces a rebuild."""
        error, event_fields = convert_exception(exception)
        self._build_timer.record_failure(error, attempt_seconds)
        for runner in self.runners:
            runner.tracker.record_failure(error, runner.position, **event_fields)
        self._close_pipelines()

    def _release_target(self) -> None:
        if pipeline := self.runners[0].pipeline:
            idle_seconds = time.monotonic() - max(runner.last_commit_at for runner in self.runners)
            is_recently_used = idle_seconds < _RELEASE_DELAY_SECONDS
            if not (is_recently_used and self._run_requested.wait(_RELEASE_DELAY_SECONDS)):
                pipeline.target.release_lock()

    def _close_pipelines(self) -> None:
        subscription, self._subscription = self._subscription, Subscription()
        subscription.close()
        for runner in self.runners:
            pipeline, runner.pipeline, runner.needs_rebuild = runner.pipeline, None, False
            if pipeline:
                try:
                    pipeline.close()
                except Exception:  # After a crash it may be in any state; the store must be freed.
                    with suppress(Exception):
                        pipeline.target.close()

    def _close_job(self) -> None:
        self._close_pipelines()
        for runner in self.runners:
            runner.tracker.close()
        self.finished.set()
