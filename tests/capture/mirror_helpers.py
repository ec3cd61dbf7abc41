"""Runs mirrors, and serves dumps on loopback."""

import json
import os
import threading
from contextlib import suppress
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support import read_quads, run_cli


def format_numbers(numbers, graph=""):
    """Return TriG with one triple for each of `numbers`, each with its own subject."""
    triples = "".join(f"<urn:s:{number}> <urn:p> {number} .\n" for number in numbers)
    return f"{graph} {{ {triples} }}" if graph else triples


def limit_rows(response, max_row_count):
    """Return `response` with at most `max_row_count` solutions, as a server's limit would."""
    if b'"bindings"' not in response.body:
        return response
    document = json.loads(response.body)
    del document["results"]["bindings"][max_row_count:]
    return response._replace(body=json.dumps(document).encode())


class Mirror:
    """Runs commands for one pipeline, whose further keys are `settings`."""

    def __init__(self, source, target, **settings):
        self.source, self.target, self.settings = source, target, settings
        self.state_root = Path(os.environ["XDG_STATE_HOME"], "syncd")

    def write_config(self):
        path = self.state_root.parent.with_name("syncd.yaml")
        pipeline = {"source": self.source, "target": self.target, **self.settings}
        path.write_text(json.dumps({"pipelines": [pipeline]}, default=str))
        return path

    def run_command(self, command, *arguments):
        return run_cli(command, "--config", self.write_config(), *arguments)

    def run_sync(self, *arguments):
        """Return the numbers of added and deleted quads."""
        result = self.run_command("sync", "--json", *arguments)
        assert result.code == 0, result.err
        return result.json["added"], result.json["deleted"]

    def sync_text(self, text, *arguments):
        self.source.write_text(text)
        return self.run_sync(*arguments)

    def get_error_code(self, command="sync", *arguments):
        return self.run_command(command, "--json", *arguments).json["error"]["code"]

    def assert_verified(self):
        result = self.run_command("verify")
        assert result.code == 0, result.out + result.err

    def read_quads(self):
        return read_quads(self.target)

    def read_numbers(self):
        return sorted(int(o.split('"')[1]) for _, p, o, _ in self.read_quads() if p == "<urn:p>")

    def get_relay_directory(self):
        (directory,) = self.state_root.glob("*/relay")
        return directory


class DumpServer(ThreadingHTTPServer):
    """Serves `body` with an ETag, or calls `respond` with the request's handler if that is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _DumpHandler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.body, self.media_type, self.respond = b"", "application/octet-stream", None
        self.requests = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _DumpHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.headers)
        with suppress(ConnectionError):
            (self.server.respond or _DumpHandler.send_dump)(self)

    def send_dump(self):
        etag = f'"{sha256(self.server.body).hexdigest()}"'
        if self.headers["If-None-Match"] == etag:
            self.send_body(b"", 304)
        else:
            self.send_body(self.server.body, ETag=etag)

    def send_body(self, body, status=200, length=None, **headers):
        self.send_response(status)
        headers = {"Content_Type": self.server.media_type, **headers}
        if length is not False:
            headers["Content-Length"] = length or len(body)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
