"""Serves /metrics and /healthz. Neither shows data, locations or the text of an error."""

import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from syncd.daemon.metrics import TrackerProvider, create_metrics_renderer
from syncd.errors import ConfigError

_MAX_CONNECTIONS = 32


class MetricsServer(ThreadingTCPServer):
    """An HTTP server on `address` (PORT or HOST:PORT), which runs in its own thread."""

    allow_reuse_address = daemon_threads = True

    def __init__(self, address: str, list_trackers: TrackerProvider) -> None:
        self.list_trackers = list_trackers
        self.render_metrics = create_metrics_renderer(list_trackers)
        self._connection_slots = threading.BoundedSemaphore(_MAX_CONNECTIONS)
        host, _, port = address.rpartition(":")
        host = host.strip("[]") or "127.0.0.1"
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, int(port)), _RequestHandler)
        except (OSError, OverflowError) as error:
            raise ConfigError(
                f"cannot bind the metrics address {address}: {error}",
                code="metrics-bind-failed",
                where=address,
                hint="Set metrics to an unused port, or to HOST:PORT with a local address.",
            ) from None
        threading.Thread(target=self.serve_forever, name="syncd-metrics", daemon=True).start()

    def close(self) -> None:
        """Stop the server's thread and close its socket."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # Interrupts serve_forever's select call.
        self.shutdown()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Accept a connection only while fewer than `_MAX_CONNECTIONS` are open."""
        return self._connection_slots.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        """Handle `request`, and release its connection slot."""
        try:
            with suppress(OSError):  # The client disconnected.
                super().finish_request(request, client_address)
        finally:
            self._connection_slots.release()


class _RequestHandler(BaseHTTPRequestHandler):
    server: MetricsServer
    timeout = 10

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            self._send_response_body(200, CONTENT_TYPE_PLAIN_0_0_4, self.server.render_metrics())
        elif path == "/healthz":
            reports = {tracker.name: tracker.report for tracker in self.server.list_trackers()}
            is_healthy = not any(report.exit_code for report in reports.values())
            states = {name: report.state for name, report in reports.items()}
            body = json.dumps({"healthy": is_healthy, "pipelines": states})
            self._send_response_body(
                200 if is_healthy else 503, "application/json", f"{body}\n".encode()
            )
        else:
            self._send_response_body(404, "text/plain", b"Not found. Use /metrics or /healthz.\n")

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _send_response_body(self, status: int, media_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
