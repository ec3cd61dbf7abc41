"""Exponential backoff."""

import random

from syncd.errors import SyncdError, TryLater

_MAX_RETRY_AFTER_SECONDS = 3600.0


class Backoff:
    """Doubles the delay from `initial_seconds` to `max_seconds`, with jitter."""

    def __init__(self, initial_seconds: float, max_seconds: float) -> None:
        self._initial_seconds = initial_seconds
        self._max_seconds = max_seconds
        self.failures = 0

    def compute_delay(self, error: SyncdError | None = None) -> float:
        """Count a failure and return the delay, which is at least the `Retry-After` of `error`."""
        max_delay = min(self._initial_seconds * 2.0 ** min(self.failures, 30), self._max_seconds)
        self.failures += 1
        retry_after = error.retry_after if isinstance(error, TryLater) else None
        return max(
            random.uniform(max_delay / 2, max_delay),
            min(retry_after or 0, _MAX_RETRY_AFTER_SECONDS),
        )

    def reset_delay(self) -> None:
        """Return to the initial delay."""
        self.failures = 0
