"""A loopback HTTP server for hand-written LDES pages."""

import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

PREFIXES = """
@prefix : <http://e/> . @prefix tree: <https://w3id.org/tree#> .
@prefix ldes: <https://w3id.org/ldes#> . @prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
@prefix as: <https://www.w3.org/ns/activitystreams#> . @prefix sh: <http://www.w3.org/ns/shacl#> .
"""
VIEW = ":stream tree:view <> . "
VERSIONED_VIEW = (
    ":stream tree:view <> ; ldes:versionOfPath :of ; ldes:sequencePath :n ; "
    "ldes:versionDeleteObject :Delete . "
)


class Response(NamedTuple):
    status: int
    headers: dict
    body: bytes = b""


class Request(NamedTuple):
    path: str
    headers: object
    status: int


def format_links(*paths):
    return "".join(f"<> tree:relation [ tree:node <{path}> ] . " for path in paths)


def format_version(entity, number, payload=None, metadata=""):
    """Return a member of VERSIONED_VIEW with a graph as its payload; without one, a delete."""
    member = f":{entity}-{number}"
    text = f":stream tree:member {member} . {member} :of :{entity} ; :n {number} ; {metadata} . "
    return text + (f"{member} {{ {payload} }} " if payload else f"{member} a :Delete . ")


class FeedServer(ThreadingHTTPServer):
    """Serves `responses` by path: a `Response`, a function, or a list whose last item repeats."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/feed"
        self.responses = {}
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def set_page(self, path, text, immutable=False):
        self.responses[path] = build_page(text, immutable)

    def pop_requests(self):
        """Return the path and status of each request since the last call, sorted."""
        requests, self.requests = self.requests, []
        return sorted((request.path, request.status) for request in requests)

    def handle_error(self, request, client_address):
        """A client may disconnect at any time."""


def build_page(text, immutable=False):
    body = (PREFIXES + text).encode()
    headers = {"Content-Type": "application/trig", "ETag": f'"{sha256(body).hexdigest()}"'}
    return Response(
        200, headers | ({"Cache-Control": "public, immutable"} if immutable else {}), body
    )


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        response = self.server.responses.get(self.path.partition("?")[0], Response(404, {}))
        if isinstance(response, list):
            response = response.pop(0) if len(response) > 1 else response[0]
        status, headers, body = response(self) if callable(response) else response
        if status == 200 and self.headers.get("If-None-Match", "") == headers.get("ETag"):
            status, body = 304, b""
        self.server.requests.append(Request(self.path, self.headers, status))
        self.send_response(status)
        for name, value in ({"Content-Length": str(len(body))} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass
