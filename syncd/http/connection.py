"""One keep-alive connection. `http.client` writes its requests and parses its responses."""

import io
import select
import socket
import time
from collections.abc import Iterator
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any

from syncd.background_request import notify_request_sent
from syncd.http.messages import (
    CallbackReader,
    Headers,
    Request,
    ResponseTimeoutError,
    TransportError,
)
from syncd.http.response_limits import Deadline

CHUNK_SIZE = 64 * 2**10
MAX_IDLE_SECONDS = 5.0
"""A request that crosses the server's own idle timeout would have an unknown outcome."""


class Connection:
    """Sends each request once, and raises `TransportError` for any failure of the exchange."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = _Socket(connection)
        self._http = HTTPConnection("")
        self._http.sock = self._socket
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)
        self._idle_start_time: float | None = None

    @property
    def is_idle(self) -> bool:
        """Whether the last response was read to its end, and allows another request."""
        return self._idle_start_time is not None

    def is_reusable(self) -> bool:
        """Return whether the connection is idle, unexpired and not closed by the server."""
        return (
            self._idle_start_time is not None
            and time.monotonic() - self._idle_start_time < MAX_IDLE_SECONDS
            and not self._poller.poll(0)
        )

    def send_request(
        self, request: Request, target: str, deadline: Deadline
    ) -> tuple[int, Headers, Iterator[bytes]]:
        """Return the response's status, its headers, and an iterator that reads its body."""
        self._idle_start_time, self._socket.deadline = None, deadline
        self._http.request(request.method, target, request.body or None, request.headers)
        self._socket.flush()
        notify_request_sent()
        try:
            response = self._http.getresponse()
            while response.status < 200:  # http.client skips no interim response except 100.
                response.headers = None  # type: ignore[assignment]
                response.begin()
        except HTTPException as error:
            raise TransportError(str(error)) from None
        headers = Headers(
            (name, value.strip().encode("latin-1").decode(errors="replace"))
            for name, value in response.headers.raw_items()
        )
        if self._socket.is_at_end or not _has_valid_framing(response, headers):
            response.close()
            raise TransportError("the response's headers are incomplete or malformed")
        return response.status, headers, self._read_body(response)

    def close(self) -> None:
        """Close the socket."""
        self._http.close()
        self._socket.connection.close()

    def _read_body(self, response: HTTPResponse) -> Iterator[bytes]:
        with response:
            try:
                while response.length != 0 and (chunk := response.read1(CHUNK_SIZE)):
                    yield chunk
            except HTTPException:
                raise TransportError("the response's chunked body is incomplete") from None
        if response.length:
            raise TransportError(f"the last {response.length:,} bytes of the response are missing")
        if not (response.will_close or self._socket.has_send_failed):
            self._idle_start_time = time.monotonic()


def _has_valid_framing(response: HTTPResponse, headers: Headers) -> bool:
    """Return false where http.client would guess the end of the headers or of the body."""
    unparsed_lines = response.headers.get_payload()
    if unparsed_lines and isinstance(unparsed_lines, str):
        return False
    if "Transfer-Encoding" in headers:
        return bool(response.chunked)
    lengths = set(headers.get_all("Content-Length"))
    return not lengths or (len(lengths) == 1 and response.length is not None)


class _Socket:
    """The socket as http.client sees it, with a deadline and with small writes coalesced."""

    deadline: Deadline

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.is_at_end = self.has_send_failed = False
        self._unsent = b""

    def sendall(self, data: bytes) -> None:
        for offset in range(0, len(data), 4 * CHUNK_SIZE):  # The timeout applies to each slice.
            if len(self._unsent) >= CHUNK_SIZE:
                self.flush()
            self._unsent += data[offset : offset + 4 * CHUNK_SIZE]

    def flush(self) -> None:
        data, self._unsent = self._unsent, b""
        try:
            if not self.has_send_failed:
                self.connection.settimeout(self.deadline.timeout)
                self.connection.sendall(data)
        except TimeoutError:
            raise ResponseTimeoutError from None
        except OSError:
            self.has_send_failed = True  # The server may have responded early, with 401 or 413.

    def makefile(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(CallbackReader(self._read_into))

    def close(self) -> None:
        """Do nothing: http.client calls this before it reads a connection's last body."""

    def _read_into(self, buffer: Any) -> int:
        try:
            size = self.deadline.read_socket(self.connection, buffer)
        except TimeoutError:
            raise ResponseTimeoutError from None
        except OSError as error:
            raise TransportError(str(error)) from None
        self.is_at_end = not size
        return size
