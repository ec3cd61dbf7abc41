"""The daemon: a scheduled job for each pipeline, and a main loop that handles requests."""

import gc
import os
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import count
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Literal

from apscheduler.triggers.interval import IntervalTrigger

from syncd import event_log
from syncd.config.schedule import build_trigger
from syncd.config.settings import PipelineSettings, Settings
from syncd.config.validation import validate_pipelines
from syncd.daemon.log_server_host import LogServerHost
from syncd.daemon.notify import SystemdNotifier
from syncd.daemon.pipeline_job import PipelineJob
from syncd.daemon.scheduler import Scheduler
from syncd.daemon.status_tracker import StatusTracker, build_error_fields
from syncd.errors import SyncdError, TryLater
from syncd.state.run_report import HEARTBEAT_INTERVAL_SECONDS, PipelineState
from syncd.version import __version__

if TYPE_CHECKING:
    from syncd.daemon.metrics_server import MetricsServer

SCHEDULER_TIMEOUT_SECONDS = 60.0
"""The scheduler is reported as stalled once it has run no health check for this long."""
_MAX_MISSED_HEALTH_CHECKS = 5
_HEARTBEATS_PER_FULL_COLLECTION = 60

Request = Literal["reload", "stop", "check_health", "write_heartbeat"]


class Daemon:
    """Runs all configured pipelines until stopped.

    `load_settings` rereads the configuration. `format_arguments` returns the command-line
    arguments that select a pipeline.
    """

    def __init__(
        self,
        load_settings: Callable[[], Settings],
        format_arguments: Callable[[PipelineSettings], str],
    ) -> None:
        self._load_settings = load_settings
        self._format_arguments = format_arguments
        self._requests: SimpleQueue[Request] = SimpleQueue()
        self._notifier = SystemdNotifier()
        self._scheduler = Scheduler()
        self._jobs: dict[str, PipelineJob] = {}
        self._stopping_jobs: list[PipelineJob] = []
        self._metrics_server: MetricsServer | None = None
        self._metrics_address: str | None = None
        self._log_server_host = LogServerHost()
        self._status_text = ""
        self._has_reload_failed = False
        self._health_check_seconds = min(self._notifier.watchdog_seconds / 3 or 1.0, 1.0)
        self._last_health_check_at = time.monotonic()
        self._heartbeat_numbers = count(1)

    def queue_action(self, action: Request) -> None:
        """Queue `action` for the main loop. Safe in a signal handler, and from any thread."""
        self._requests.put(action)

    def run_main_loop(self, settings: Settings) -> None:
        """Run until a "stop" request. Raises `ConfigError` if `settings` are invalid."""
        self._validate_settings(settings)
        self._scheduler.start()
        try:
            pipeline_count = len(settings.pipelines)
            event_log.info(
                "daemon_started", version=__version__, pid=os.getpid(), pipelines=pipeline_count
            )
            self._replace_jobs(settings)
            # The watchdog is notified only while both the scheduler and the main loop work.
            self._schedule_request("check_health", self._health_check_seconds)
            self._schedule_request("write_heartbeat", HEARTBEAT_INTERVAL_SECONDS)
            self._notifier.send_notification("READY=1")
            self._handle_requests()
        finally:
            self._shut_down()

    def list_trackers(self) -> list[StatusTracker]:
        """Return the status tracker of each partition of each pipeline."""
        return [runner.tracker for job in self._jobs.values() for runner in job.runners]

    def _schedule_request(self, action: Request, interval_seconds: float) -> None:
        trigger = IntervalTrigger(seconds=interval_seconds, timezone="UTC")
        self._scheduler.add_job(action, partial(self.queue_action, action), trigger)

    def _handle_requests(self) -> None:
        timeout = _MAX_MISSED_HEALTH_CHECKS * self._health_check_seconds
        while True:
            try:
                action = self._requests.get(timeout=timeout)
            except Empty:
                self._handle_missed_health_checks()
                action = None
            match action:
                case "stop":
                    return
                case "reload":
                    self._reload_settings()
                case "check_health":
                    self._check_health()
                case "write_heartbeat":
                    self._write_heartbeats()
            self._notify_status()

    def _validate_settings(self, settings: Settings) -> None:
        """Validate `settings` and bind the addresses: all that can fail in a reload."""
        validate_pipelines(settings)
        self._bind_metrics_server(settings.metrics)
        self._log_server_host.apply_settings(settings.serve)

    def _replace_jobs(self, settings: Settings) -> None:
        obsolete_jobs, jobs = dict(self._jobs), {}
        for pipeline_settings in settings.pipelines:
            # The state directory identifies a pipeline by its name and its target.
            job_id = str(settings.get_state_directory(pipeline_settings))
            if job := obsolete_jobs.pop(job_id, None):
                job.update_settings(settings, pipeline_settings)
            else:
                arguments = self._format_arguments(pipeline_settings)
                schedule_run = partial(self._scheduler.schedule_run, job_id)
                job = PipelineJob(settings, pipeline_settings, arguments, schedule_run)
            jobs[job_id] = job
            self._scheduler.add_job(job_id, job.run_until_idle, build_trigger(pipeline_settings))
            if pipeline_settings.schedule:
                job.schedule_retry()
            else:
                self._scheduler.schedule_run(job_id)
        self._jobs = jobs
        for job_id, job in obsolete_jobs.items():
            self._scheduler.remove_job(job_id)
            job.request_stop()
            self._stopping_jobs.append(job)

    def _bind_metrics_server(self, address: str | None) -> None:
        if address == self._metrics_address:
            return
        previous_address, previous_server = self._metrics_address, self._metrics_server
        if (
            address
            and previous_server
            and int(address.rpartition(":")[2]) == previous_server.server_address[1]
        ):
            # Two addresses with one port may overlap, so the old socket must be closed first.
            self._bind_metrics_server(None)
            try:
                self._bind_metrics_server(address)
            except SyncdError:
                self._bind_metrics_server(previous_address)
                raise
            return
        if address:
            from syncd.daemon.metrics_server import MetricsServer

            self._metrics_server = MetricsServer(address, self.list_trackers)
            host, port = self._metrics_server.server_address[:2]
            event_log.info("metrics_served", host=host, port=port)
        else:
            self._metrics_server = None
        self._metrics_address = address
        if previous_server:
            previous_server.close()

    def _reload_settings(self) -> None:
        timestamp = f"MONOTONIC_USEC={time.monotonic_ns() // 1000}"
        self._notifier.send_notification("RELOADING=1", timestamp)
        self._has_reload_failed = True
        try:
            settings = self._load_settings()
            self._validate_settings(settings)
            self._replace_jobs(settings)
        except SyncdError as error:
            event_log.error("reload_failed", **build_error_fields(error))
        except Exception as error:  # Importing a user's transformer may raise anything.
            event_log.error("reload_failed", cause=f"unexpected {type(error).__name__}: {error}")
        else:
            self._has_reload_failed = False
            event_log.info("reloaded", pipelines=len(self._jobs))
        self._notifier.send_notification("READY=1")

    def _check_health(self) -> None:
        """Notify the watchdog even if a step is stalled: a restart would interrupt other jobs."""
        self._log_server_host.check_running()
        self._last_health_check_at = time.monotonic()
        if self._notifier.watchdog_seconds:
            self._notifier.send_notification("WATCHDOG=1")
        for job in self._jobs.values():
            job.report_stalled_step()
        self._stopping_jobs = [job for job in self._stopping_jobs if not job.finished.is_set()]

    def _handle_missed_health_checks(self) -> None:
        """Reschedule after the wall clock was set back, or else report a stalled scheduler."""
        active_jobs = {job_id: job for job_id, job in self._jobs.items() if job.is_active}
        for job_id in ("check_health", "write_heartbeat", *active_jobs):
            self._scheduler.schedule_run(job_id)
        if time.monotonic() - self._last_health_check_at > SCHEDULER_TIMEOUT_SECONDS:
            error = TryLater(
                f"the scheduler has run no job for over {SCHEDULER_TIMEOUT_SECONDS:.0f} s",
                code="scheduler-stalled",
                hint="Restart the daemon.",
            )
            for job in active_jobs.values():
                for runner in job.runners:
                    runner.tracker.record_error_state(PipelineState.STALLED, error, runner.position)

    def _write_heartbeats(self) -> None:
        for tracker in self.list_trackers():
            tracker.write_heartbeat()
        # The collector's thresholds suit bulk work, so failed requests would accumulate for hours.
        gc.collect(1 if next(self._heartbeat_numbers) % _HEARTBEATS_PER_FULL_COLLECTION else 2)

    def _notify_status(self) -> None:
        state_counts = Counter(tracker.report.state for tracker in self.list_trackers())
        text = ", ".join(f"{state_counts[state]} {state}" for state in sorted(state_counts))
        text += "; the last reload failed" if self._has_reload_failed else ""
        if text != self._status_text:
            self._status_text = text
            self._notifier.send_notification(f"STATUS={text}")

    def _shut_down(self) -> None:
        event_log.info("daemon_stopping")
        self._notifier.send_notification("STOPPING=1")
        jobs = [*self._jobs.values(), *self._stopping_jobs]
        for job in jobs:
            job.request_stop()
        self._scheduler.stop()
        for job in jobs:
            job.finished.wait()
        self._bind_metrics_server(None)
        self._log_server_host.apply_settings(None)
        event_log.info("daemon_stopped")
