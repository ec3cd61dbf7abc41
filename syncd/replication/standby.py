"""Failover between daemons that serve one pipeline, without a lease."""

import secrets
import time
from collections.abc import Callable

from syncd import event_log
from syncd.replication.cursor_record import CursorRecord

TAKEOVER_SECONDS = 30.0


class Standby:
    """Keeps a daemon passive while another one moves the cursor. Correctness does not need it."""

    def __init__(
        self, seconds: float = TAKEOVER_SECONDS, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.writer = secrets.token_hex(6)
        self.active = False
        self._timeout_seconds = seconds
        self._clock = clock
        self._token: str | None = None
        self._lagging_since: float | None = None

    def should_wait(self, records: list[CursorRecord], is_lagging: Callable[[], bool]) -> bool:
        """Return true until the cursor has lagged without moving for the takeover timeout."""
        lowest = records[0]
        if lowest.token != self._token:
            has_moved, self._token, self._lagging_since = (
                self._token is not None,
                lowest.token,
                None,
            )
            is_own_write = any(record.writer == self.writer for record in records)
            if has_moved and lowest.writer and not is_own_write and not self.active:
                self.active = True
                event_log.info("standby_entered")
        if self.active:
            if self._lagging_since is None and (len(records) > 1 or is_lagging()):
                self._lagging_since = self._clock()
            lag_start = self._lagging_since
            if lag_start is not None and self._clock() - lag_start >= self._timeout_seconds:
                self.active = False
                event_log.warning("standby_took_over")
        return self.active
