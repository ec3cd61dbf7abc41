"""Runs a pipeline to the head of its log, retrying transient failures."""

import time
from collections.abc import Callable

from syncd import event_log
from syncd.errors import OutcomeUnknown, Unavailable
from syncd.replication.backoff import Backoff
from syncd.replication.pipeline import Pipeline, StepResult
from syncd.replication.sparql.failure_history import PERSISTENT_FAILURE_COUNT

_ATTEMPTS = PERSISTENT_FAILURE_COUNT
"""With fewer, the last failure would be raised before the committer could classify it."""
_MAX_DELAY_SECONDS = 60.0


def catch_up(
    pipeline: Pipeline,
    after_step: Callable[[], None] = lambda: None,
    is_done: Callable[[], bool] = lambda: False,
) -> None:
    """Step until the log's head or `is_done`. A brief outage is retried; a longer one raises."""
    backoff = Backoff(0.2, 2.0)
    while not is_done():
        batch_count = pipeline.statistics.batches
        try:
            if pipeline.run_step() is not StepResult.BUSY:
                return
        except (Unavailable, OutcomeUnknown) as error:
            # With no cursor to guard it, a delayed request could be applied after later ones.
            is_unsafe = isinstance(error, OutcomeUnknown) and not pipeline.cursor.durable
            delay = backoff.compute_delay(error)
            if is_unsafe or backoff.failures == _ATTEMPTS or delay > _MAX_DELAY_SECONDS:
                raise
            event_log.info("retrying", cause=error.what, seconds=round(delay, 1))
            time.sleep(delay)
        if pipeline.statistics.batches > batch_count:
            backoff.reset_delay()
        after_step()
