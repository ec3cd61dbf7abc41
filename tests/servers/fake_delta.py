"""The part of RDF Delta that a follower uses, in a thread, with faults on demand."""

import json
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

from .base import HOST

Response = tuple[int, str]


@dataclass
class FakeLog:
    name: str
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    patches: list[tuple[str, str]] = field(default_factory=list)
    """Each patch's id and text."""
    oldest: int = 1

    def build_info(self) -> dict:
        return {
            "id": f"id:{self.id}",
            "name": self.name,
            "min_version": min(self.oldest, len(self.patches)),
            "max_version": len(self.patches),
            "latest": f"id:{self.patches[-1][0]}" if self.patches else "",
        }


class FakeDelta:
    """Unlike Delta, it serves a patch as it was given, and takes any `prev`."""

    def __init__(self) -> None:
        self.logs: dict[str, FakeLog] = {}
        self.requests: list[str | int] = []
        """The operation or the version of each request."""
        self.inject_fault: Callable[[str | int], Response | None] = lambda _: None
        """Intercepts each request, and may return its response."""
        self.authorization: str | None = None
        self._server = ThreadingHTTPServer((HOST, 0), _Handler)
        self._server.socket.listen(64)
        self._server.delta = self
        self.url = f"http://{HOST}:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def create_log(self, name: str) -> str:
        self.logs[name] = FakeLog(name)
        return f"{self.url}/{name}"

    def remove_log(self, name: str) -> None:
        del self.logs[name]

    def append(self, name: str, text: str, prev: str | None = None) -> str:
        """Append a patch, after the head unless `prev` is given, and return its id."""
        patches, patch_id = self.logs[name].patches, str(uuid.uuid4())
        prev = prev or (patches and patches[-1][0])
        headers = f"H id <uuid:{patch_id}> .\n" + (f"H prev <uuid:{prev}> .\n" if prev else "")
        patches.append((patch_id, headers + text))
        return patch_id

    def handle_request(self, path: str, body: bytes) -> Response:
        if path == "/$/rpc":
            request = json.loads(body)
            return self._record_request(request["operation"]) or self._serve_rpc(**request)
        name, _, version = path[1:].partition("/")
        if not version.isdecimal():
            return 400, "No version, no patch id"
        return self._record_request(int(version)) or self._serve_patch(
            self._find_log(name), int(version)
        )

    def _record_request(self, request: str | int) -> Response | None:
        self.requests.append(request)
        return self.inject_fault(request)

    def _find_log(self, name_or_id: str) -> FakeLog | None:
        return next((log for log in self.logs.values() if name_or_id in (log.name, log.id)), None)

    def _serve_patch(self, log: FakeLog | None, version: int) -> Response:
        if log and log.oldest <= version <= len(log.patches):
            return 200, log.patches[version - 1][1]
        return 404, "Patch not found"

    def _serve_rpc(self, operation: str, opid: str, arg: dict) -> Response:
        if operation == "describe_datasource":
            log = self.logs.get(arg["name"])
            return 200, json.dumps({"id": f"id:{log.id}", "name": log.name} if log else {})
        log = self._find_log(arg["datasource"].removeprefix("id:"))
        return (200, json.dumps(log.build_info())) if log else (404, "No such data source")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        delta = self.server.delta
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        allowed = delta.authorization in (None, self.headers.get("Authorization"))
        status, text = delta.handle_request(self.path, body) if allowed else (401, "Unauthorized")
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    do_POST = do_GET

    def log_message(self, *_: object) -> None:
        pass
