"""The daemon's APScheduler instance: polls, cron times, retries and notifications all use it."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler

# Threads are created on demand, so no job ever waits for one.
_MAX_THREADS = 10_000
# APScheduler discards a run beyond `max_instances`. A concurrent instance only signals the
# running one and returns, so this limit is not reached.
_JOB_DEFAULTS = {"misfire_grace_time": None, "coalesce": True, "max_instances": 16}


class Scheduler:
    """Runs each job on its trigger, and earlier on request. Safe from any thread."""

    def __init__(self) -> None:
        logging.getLogger("apscheduler").setLevel(logging.ERROR)
        self._lock = threading.Lock()
        self._scheduler = BackgroundScheduler(
            executors={"default": ThreadPoolExecutor(_MAX_THREADS)},
            job_defaults=_JOB_DEFAULTS,
            timezone=UTC,
        )

    def start(self) -> None:
        """Start the scheduler's thread."""
        self._scheduler.start()

    def add_job(self, job_id: str, function: Callable[[], None], trigger: Any) -> None:
        """Add or replace the job `job_id`, which calls `function` whenever `trigger` fires."""
        with self._lock:
            self._scheduler.add_job(function, trigger, id=job_id, replace_existing=True)

    def remove_job(self, job_id: str) -> None:
        """Remove the job `job_id`. A run in progress continues."""
        self._scheduler.remove_job(job_id)

    def schedule_run(self, job_id: str, delay_seconds: float = 0) -> None:
        """Run the job `job_id` within `delay_seconds`, unless it has been removed."""
        run_time = datetime.now(UTC) + timedelta(seconds=max(delay_seconds, 0))
        with self._lock, suppress(JobLookupError):
            job = self._scheduler.get_job(job_id)
            if job and run_time < job.next_run_time:
                job.modify(next_run_time=run_time)

    def stop(self) -> None:
        """Start no further runs. Waiting here would deadlock with a job in `schedule_run`."""
        self._scheduler.shutdown(wait=False)
