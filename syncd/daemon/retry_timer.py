"""Computes the time of the next attempt after a failure."""

import time

from syncd.errors import SyncdError, TryLater
from syncd.replication.backoff import Backoff

_MAX_OUTAGE_DELAY_SECONDS = 60.0
_MAX_HALT_DELAY_SECONDS = 10.0
_MAX_EXPENSIVE_HALT_DELAY_SECONDS = 300.0


class RetryTimer:
    """Holds `next_attempt_at`, and the backoff that determines it."""

    def __init__(self, poll_seconds: float) -> None:
        self.initial_delay = min(poll_seconds, 1.0)
        self.next_attempt_at: float | None = None
        """A `time.monotonic()` value. If it is `None`, only the job's trigger applies."""
        self._allows_early_attempt = True
        self._outage_backoff = Backoff(self.initial_delay, _MAX_OUTAGE_DELAY_SECONDS)
        self._halt_backoff = Backoff(self.initial_delay, _MAX_HALT_DELAY_SECONDS)

    @property
    def is_backing_off(self) -> bool:
        """Whether polls and change notifications must be ignored for now."""
        return not self._allows_early_attempt and time.monotonic() < (self.next_attempt_at or 0)

    def set_delay(self, seconds: float, *, allow_early_attempt: bool = False) -> None:
        """Request an attempt in `seconds`."""
        self.next_attempt_at = time.monotonic() + seconds
        self._allows_early_attempt = allow_early_attempt

    def record_failure(self, error: SyncdError, attempt_seconds: float) -> None:
        """Back off after an attempt that raised `error` after `attempt_seconds`."""
        if isinstance(error, TryLater):
            self.set_delay(self._outage_backoff.compute_delay(error))
        else:
            cost_delay = min(10 * attempt_seconds, _MAX_EXPENSIVE_HALT_DELAY_SECONDS)
            self.set_delay(max(self._halt_backoff.compute_delay(), cost_delay))

    def reset_backoff(self) -> None:
        """Cancel the next attempt, and restart the backoff from `initial_delay`."""
        self.next_attempt_at = None
        self._outage_backoff.reset_delay()
        self._halt_backoff.reset_delay()
