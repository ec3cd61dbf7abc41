"""An HTTP proxy on loopback that can delay, drop, defer and rewrite requests and responses."""

import http.client
import socket
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import MappingProxyType
from typing import NamedTuple
from urllib.parse import urlsplit

_HOP_BY_HOP_HEADERS = {"connection", "content-length", "keep-alive", "transfer-encoding"}


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    """Names are in lower case, here and in a response."""
    body: bytes

    @property
    def is_update(self):
        return "sparql-update" in self.headers.get("content-type", "")


class Response(NamedTuple):
    status: int
    body: bytes = b""
    headers: dict = MappingProxyType({})


class Proxy:
    """Proxies `url` to `upstream`, `delay` seconds late. `tls` is an `SSLContext`.

    Set `intercept` to a function from a `Request` to a `Response`, or to `None` to close the
    connection. It may call `forward` now, later or never.
    """

    def __init__(self, upstream, *, delay=0.0, tls=None):
        self.delay = delay
        self.intercept = self.forward_request
        self._upstream = urlsplit(upstream)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.proxy, self._server.tls = self, tls
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self.url = self.origin + self._upstream.path

    def forward_request(self, request):
        """Return the upstream response, or `None` if the connection fails."""
        connection = http.client.HTTPConnection(self._upstream.netloc, timeout=300)
        with closing(connection), suppress(OSError, http.client.HTTPException):
            connection.request(request.method, request.path, request.body, request.headers)
            response = connection.getresponse()
            return Response(
                response.status, response.read(), _filter_end_to_end_headers(response.headers)
            )
        return None

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    def finish_request(self, connection, address):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        # A client may be killed, or fail the handshake, at any moment.
        with suppress(OSError):
            if self.tls:
                connection = self.tls.wrap_socket(connection, server_side=True)
            with connection:
                super().finish_request(connection, address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle_request(self):
        proxy = self.server.proxy
        length = int(self.headers.get("Content-Length", 0))
        request = Request(
            self.command,
            self.path,
            _filter_end_to_end_headers(self.headers),
            self.rfile.read(length),
        )
        time.sleep(proxy.delay)
        response = proxy.intercept(request) if len(request.body) == length else None
        if response is None:
            self.close_connection = True
            return
        self.send_response_only(response.status)
        for name, value in {**response.headers, "content-length": len(response.body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_request

    def log_message(self, *_):
        pass


def _filter_end_to_end_headers(headers):
    return {k.lower(): v for k, v in headers.items() if k.lower() not in _HOP_BY_HOP_HEADERS}
