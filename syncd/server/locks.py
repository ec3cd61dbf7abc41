"""RDF Delta's advisory write lock, as a lease. Appends are guarded by `prev`, not by this lock."""

import time
from collections.abc import Callable
from uuid import uuid4

LEASE_SECONDS = 10.0
"""Delta's clients refresh a lock once a second, so a holder that is silent this long is dead."""


class AdvisoryLock:
    """The lock of one log. Only the event loop uses it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._reference: str | None = None
        self._expires_at = 0.0
        self.tick_count = 0

    def get_holder(self) -> str | None:
        """Return the holder's reference, or `None` if the lock is free or has expired."""
        return self._reference if self._clock() < self._expires_at else None

    def acquire(self) -> str | None:
        """Return a new reference, or `None` if the lock is held."""
        if self.get_holder():
            return None
        self._reference, self.tick_count = str(uuid4()), 1
        self._expires_at = self._clock() + LEASE_SECONDS
        return self._reference

    def extend_lease(self, reference: str) -> bool:
        """Extend the lease. It succeeds after expiry too, if nobody has acquired the lock since."""
        if reference != self._reference:
            return False
        self.tick_count += 1
        self._expires_at = self._clock() + LEASE_SECONDS
        return True

    def release(self, reference: str) -> bool:
        """Free the lock if `reference` is the holder's."""
        if reference != self._reference:
            return False
        self._reference = None
        return True
