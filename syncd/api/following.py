"""Follows a log in the calling thread, waking on its source's change notifications."""

import threading
import time
from contextlib import closing
from datetime import UTC, datetime

from syncd import event_log
from syncd.api.pipelines import ConfiguredPipeline
from syncd.api.synchronization import StopWaiter
from syncd.config.pipeline_factory import BuildOptions
from syncd.config.settings import PipelineSettings
from syncd.errors import TryLater, Waiting
from syncd.replication.backoff import Backoff
from syncd.replication.pipeline import Pipeline, StepResult
from syncd.sources.base import Subscription
from syncd.sources.partitions import PartitionCountChangedError

STOP_CHECK_INTERVAL_SECONDS = 0.05
_MAX_RETRY_DELAY_SECONDS = 60.0
_RELEASE_DELAY_SECONDS = 0.1
"""An embedded store is slow to reopen, so it is released only after this long without a change."""


class LogFollower:
    """Applies new transactions until a stop is requested. It retries each `TryLater`."""

    def __init__(self, configured: ConfiguredPipeline, wait_for_stop: StopWaiter) -> None:
        self._configured = configured
        self._settings = configured.pipeline_settings
        self._wait_for_stop = wait_for_stop
        self._backoff = Backoff(min(self._settings.poll, 1.0), _MAX_RETRY_DELAY_SECONDS)
        self._changed = threading.Event()

    def follow_log(self) -> None:
        """Run until a stop is requested, or an error is not temporary."""
        event_log.bind_context(pipeline=self._configured.name)
        options, delay = BuildOptions(creates_store=True, following=True), 0.0
        while not self._wait_for_stop(delay):
            delay = 0.0
            try:
                with (
                    self._configured.open_pipelines(options) as pipelines,
                    closing(self._subscribe_to_changes(pipelines[0])) as subscription,
                ):
                    while not self._wait_for_stop(0):
                        self._poll_pipelines(pipelines, subscription)
            except PartitionCountChangedError:
                continue
            except TryLater as error:
                delay = self._log_retry(error)

    def _subscribe_to_changes(self, pipeline: Pipeline) -> Subscription:
        if self._settings.schedule:
            return Subscription()
        return pipeline.source.subscribe_to_changes(self._changed.set)

    def _poll_pipelines(self, pipelines: list[Pipeline], subscription: Subscription) -> None:
        """Step each pipeline once, and wait until the next step is due."""
        self._changed.clear()
        subscription.renew_subscription()
        target, start_cpu_time = pipelines[0].target, time.thread_time()
        try:
            delay = min([_step_pipeline(pipeline, self._settings) for pipeline in pipelines])
            self._backoff.reset_delay()
        except PartitionCountChangedError:
            raise
        except TryLater as error:
            target.release_lock()
            self._wait_for_stop(self._log_retry(error))
            subscription.drain_events()
            return
        if not delay or subscription.renew_subscription():
            return
        # Each attempt parses an incomplete transaction again, so limit the CPU share.
        self._wait_for_stop(min(3 * (time.thread_time() - start_cpu_time), delay))
        if not self._wait_for_change(min(delay, _RELEASE_DELAY_SECONDS)):
            target.release_lock()
            self._wait_for_change(delay - _RELEASE_DELAY_SECONDS)

    def _wait_for_change(self, seconds: float) -> bool:
        """Return whether the source reports a change within `seconds`, and before a stop."""
        deadline = time.monotonic() + seconds
        while (remaining := deadline - time.monotonic()) > 0 and not self._wait_for_stop(0):
            if self._changed.wait(min(remaining, STOP_CHECK_INTERVAL_SECONDS)):
                return True
        return False

    def _log_retry(self, error: TryLater) -> float:
        delay = self._backoff.compute_delay(error)
        event_log.warning("retrying", cause=error.what, code=error.code, seconds=round(delay, 1))
        return delay


def _step_pipeline(pipeline: Pipeline, settings: PipelineSettings) -> float:
    """Run one step, and return the delay until the next step is due."""
    try:
        if pipeline.run_step() is StepResult.BUSY:
            return 0.0
    except Waiting:
        return settings.poll
    if settings.schedule is None:
        return settings.poll
    from syncd.config.schedule import build_trigger  # APScheduler is slow to import.

    now = datetime.now(UTC)
    return float((build_trigger(settings).get_next_fire_time(None, now) - now).total_seconds())
