"""Sends requests over pooled connections, with cookies and content decoding."""

import re
import ssl
import threading
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sized
from functools import cache, partial
from typing import TYPE_CHECKING

from syncd.http import response_limits
from syncd.http.connection import CHUNK_SIZE, Connection
from syncd.http.messages import Headers, Request, Response, TransportError
from syncd.http.routes import find_proxy, open_socket
from syncd.http.urls import Origin, Url

if TYPE_CHECKING:
    from syncd.http.cookies import CookieStore

_CONNECT_TIMEOUT = 10.0
_CODINGS = ("gzip", "x-gzip", "deflate")
_MAX_CODING_COUNT = 5


class StreamedResponse(Response):
    """A response that holds its connection until `close` or `buffer_body` is called."""

    def __init__(
        self,
        url: Url,
        status_code: int,
        headers: Headers,
        chunks: Iterator[bytes],
        release_connection: Callable[[], None],
    ) -> None:
        super().__init__(status_code, b"", headers)
        self.url = url
        self.received_size = 0
        """The number of body bytes that `iter_bytes` has read, before decompression."""
        self._chunks: Iterator[bytes] | None = chunks
        self._release_connection = release_connection

    def iter_bytes(self) -> Iterator[bytes]:
        """Yield the decompressed body as it arrives."""
        if self._chunks is None:
            return super().iter_bytes()
        chunks = map(self._count_bytes, self._chunks)
        encoding = self.headers.get("Content-Encoding")
        return _decode_content(chunks, encoding) if encoding else chunks

    def buffer_body(self, max_size: int) -> None:
        """Read the body into `content` until it exceeds `max_size` bytes, and close."""
        chunks, size = [], 0
        try:
            for chunk in self.iter_bytes():
                chunks.append(chunk)
                if (size := size + len(chunk)) > max_size:
                    break
        finally:
            self.close()
        self.content = b"".join(chunks)

    def close(self) -> None:
        """Release the connection. It is reused only if the body was read to its end."""
        if self._chunks is not None:
            self._chunks = None
            self._release_connection()

    def _count_bytes(self, chunk: bytes) -> bytes:
        self.received_size += len(chunk)
        return chunk


RequestSender = Callable[[Request, str | None], StreamedResponse]
"""Sends a request, with the value of its Authorization header if that is not `None`."""


class Transport:
    """A thread-safe pool of connections. It never repeats a request."""

    def __init__(self, tls_context: ssl.SSLContext, timeout: float) -> None:
        self._tls_context = tls_context
        self._timeout = timeout
        self._find_proxy = cache(find_proxy)
        self._lock = threading.RLock()  # A finalised generator may release a connection.
        self._idle_connections: dict[Origin, list[Connection]] = defaultdict(list)
        self._generation = 0
        self._is_closed = False
        self._cookies: CookieStore | None = None

    def send_request(self, request: Request, is_stream: bool) -> StreamedResponse:
        """Return the response, which the caller closes. Unless it is 2xx, its body is buffered."""
        origin, target = request.url
        request = request._replace(headers={"Host": origin.authority, **request.headers})
        if self._cookies:
            self._cookies.add_header(request)
        if origin.scheme == "http" and (proxy := self._find_proxy(origin)):
            target = str(request.url)
            request.headers.update(proxy.headers)
        deadline = response_limits.Deadline(self._timeout, is_stream)
        generation, connection = self._generation, self._acquire_connection(origin)
        try:
            status, headers, chunks = connection.send_request(request, target, deadline)
            if "Set-Cookie" in headers:
                self._store_cookies(request.url, headers)
        except BaseException:
            connection.close()
            raise
        release = partial(self._release_connection, origin, connection, generation)
        response = StreamedResponse(request.url, status, headers, chunks, release)
        if not response.is_success:
            request_size = len(request.body) if isinstance(request.body, Sized) else 0
            response.buffer_body(request_size + response_limits.MAX_ERROR_BODY_SIZE)
        return response

    def disconnect(self) -> None:
        """Close the idle connections now, and each other one when its response is closed."""
        with self._lock:
            self._generation += 1
            for connections in self._idle_connections.values():
                while connections:
                    connections.pop().close()

    def close(self) -> None:
        """Disconnect, and keep no connection that another thread still opens."""
        self._is_closed = True
        self.disconnect()

    def _acquire_connection(self, origin: Origin) -> Connection:
        with self._lock:
            connections = self._idle_connections[origin]
            while connections:
                if (connection := connections.pop()).is_reusable():
                    return connection
                connection.close()
        proxy, timeout = self._find_proxy(origin), min(self._timeout, _CONNECT_TIMEOUT)
        return Connection(open_socket(origin, proxy, self._tls_context, timeout))

    def _release_connection(self, origin: Origin, connection: Connection, generation: int) -> None:
        with self._lock:
            if connection.is_idle and generation == self._generation and not self._is_closed:
                self._idle_connections[origin].append(connection)
            else:
                connection.close()

    def _store_cookies(self, url: Url, headers: Headers) -> None:
        from syncd.http.cookies import CookieStore  # Slow to import.

        with self._lock:
            self._cookies = self._cookies or CookieStore()
        self._cookies.store_cookies(url, headers)


def _decode_content(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    codings = [name for name in re.split(r"[,\s]+", encoding.lower()) if name in _CODINGS]
    if len(codings) > _MAX_CODING_COUNT:
        raise TransportError(f"Content-Encoding has more than {_MAX_CODING_COUNT} codings")
    for coding in reversed(codings):
        chunks = _decompress_chunks(chunks, coding)
    return chunks


def _decompress_chunks(chunks: Iterator[bytes], coding: str) -> Iterator[bytes]:
    """Raise for a truncated or corrupt stream, which urllib3 and httpx accept as complete."""
    decompressor = None
    try:
        for chunk in chunks:
            data = chunk
            while data:
                # Some servers omit deflate's zlib header, whose low four bits are 8.
                is_raw = coding == "deflate" and data[0] & 15 != 8
                decompressor = decompressor or zlib.decompressobj(-15 if is_raw else 32 + 15)
                while output := decompressor.decompress(data, CHUNK_SIZE):
                    yield output
                    data = decompressor.unconsumed_tail
                    if decompressor.eof:
                        break
                data = decompressor.unused_data
                if decompressor.eof:  # Another gzip member may follow.
                    decompressor = None
    except zlib.error:
        raise TransportError(f"the body is not valid for Content-Encoding {coding}") from None
    if decompressor:
        raise TransportError(f"the body is truncated for Content-Encoding {coding}")
