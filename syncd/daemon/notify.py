"""Implements systemd's sd_notify protocol."""

import os
import socket

from syncd import event_log


class SystemdNotifier:
    """Sends notifications to `$NOTIFY_SOCKET`, or discards them if it is not set."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        self._has_failed = False
        is_watched = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self.watchdog_seconds = int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6 if is_watched else 0

    def send_notification(self, *assignments: str) -> None:
        """Send `assignments`, such as "READY=1", in one datagram. Logs only the first failure."""
        if not self._address:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
                notify_socket.settimeout(5)
                notify_socket.sendto("\n".join(assignments).encode(), self._address)
        except OSError as error:
            if not self._has_failed:
                event_log.warning("notify_failed", cause=str(error))
            self._has_failed = True
