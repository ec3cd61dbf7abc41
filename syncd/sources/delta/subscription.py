"""Turns a log's long poll into change notifications."""

import threading
from collections.abc import Callable
from contextlib import closing, suppress

from syncd.errors import SyncdError
from syncd.sources.base import Subscription
from syncd.sources.delta.protocol import LogClient, LogInfo


class HeadSubscription(Subscription):
    """Waits for a new head in a thread with its own client.

    An error ends the thread. The next read reports it, and `renew_subscription` starts another.
    """

    def __init__(
        self,
        create_client: Callable[[], LogClient],
        get_log_info: Callable[[], LogInfo | None],
        on_change: Callable[[], None],
    ) -> None:
        self._create_client = create_client
        self._get_log_info = get_log_info
        self._on_change = on_change
        self._thread: threading.Thread | None = None
        self._is_closed = False

    def renew_subscription(self) -> bool:
        """Start the thread if the log supports a long poll and none is running."""
        log = self._get_log_info()
        if log and log.has_extensions and not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(
                target=self._watch_head, args=(log,), name="syncd-long-poll", daemon=True
            )
            self._thread.start()
        return False

    def close(self) -> None:
        """Stop the notifications. The thread ends when its current wait returns."""
        self._is_closed = True

    def _watch_head(self, log: LogInfo) -> None:
        with suppress(SyncdError), closing(self._create_client()) as client:
            while not self._is_closed:
                previous_version, log = log.head_version, client.wait_for_change(log)
                if log.head_version != previous_version and not self._is_closed:
                    self._on_change()
