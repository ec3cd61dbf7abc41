"""Limits on the duration and the size of an HTTP response."""

import socket
import time
from typing import Any

MAX_RESPONSE_SIZE = 256 * 2**20
"""Of a response that is held in memory, after decompression."""
MAX_ERROR_BODY_SIZE = 256 * 2**10
"""In addition to the request's size: Blazegraph echoes the request before the cause."""
STREAM_WINDOW_SIZE = 64 * 2**10


class Deadline:
    """Allows `timeout` seconds of waiting for a response, headers included.

    A socket's timeout applies to each read, so a server that sends one byte at a time would never
    reach it. With `is_stream`, `timeout` applies to each STREAM_WINDOW_SIZE bytes. Time that the
    caller spends between reads does not count.
    """

    def __init__(self, timeout: float, is_stream: bool) -> None:
        self.timeout = self._remaining_seconds = timeout
        self._is_stream = is_stream
        self._window_size = 0

    def read_socket(self, connection: socket.socket, buffer: Any) -> int:
        """Read into `buffer` within the remaining time, and return the number of bytes."""
        if self._remaining_seconds <= 0:
            raise TimeoutError
        start_time = time.monotonic()
        connection.settimeout(self._remaining_seconds)
        size = connection.recv_into(buffer, len(buffer))
        self._remaining_seconds -= time.monotonic() - start_time
        self._window_size += size
        if self._is_stream and self._window_size >= STREAM_WINDOW_SIZE:
            self._remaining_seconds, self._window_size = self.timeout, 0
        return size
