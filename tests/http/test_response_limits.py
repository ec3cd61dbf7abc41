"""Responses that never end, or that arrive one byte at a time."""

import gzip
import socketserver
import threading
import time
import zlib
from contextlib import closing, contextmanager, suppress
from itertools import chain, repeat

import pytest

from syncd.errors import ConfigError, OutcomeUnknown, Unavailable
from syncd.formats import sparql_results
from syncd.http import response_limits
from syncd.http.client import ConnectionOptions, HttpClient
from tests.support import run_cli

OK = b"HTTP/1.1 200 OK\r\n\r\n"
BLOCK = b" " * response_limits.STREAM_WINDOW_SIZE


@contextmanager
def serve_bytes(prefix, chunks, interval=0.0):
    """Yield the URL of a server that responds with `prefix`, then each of `chunks`."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                self.request.recv(2**16)
                for chunk in chain([prefix], chunks):
                    self.request.sendall(chunk)
                    time.sleep(interval)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/ds"
        finally:
            server.shutdown()


def send_request(url, access=None, **options):
    with closing(HttpClient(url, access or ConnectionOptions())) as client:
        return client.request("GET", url, **options)


def get_stream_size(url, timeout):
    with (
        closing(HttpClient(url, ConnectionOptions(timeout=timeout))) as client,
        client.stream("GET", url) as body,
    ):
        return sum(map(len, body.iter_bytes()))


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(response_limits, "MAX_RESPONSE_SIZE", 2**20)
    monkeypatch.setattr(sparql_results, "MAX_RESPONSE_SIZE", 2**20)


@pytest.mark.parametrize("prefix", [OK, b"HTTP/1.1 200 OK\r\nX-Header: "], ids=["body", "header"])
def test_slow_response_times_out(prefix):
    with serve_bytes(prefix, repeat(b"x"), 0.01) as url:
        with pytest.raises(OutcomeUnknown, match=r"timed out after 0\.1 s"):
            send_request(url, ConnectionOptions(timeout=0.1), writes=True)
        with pytest.raises(Unavailable, match="timed out"):
            get_stream_size(url, timeout=0.1)


def test_stream_may_last_longer_than_the_timeout():
    with serve_bytes(OK, repeat(BLOCK, 60), 0.02) as url:
        assert get_stream_size(url, timeout=1) == 60 * len(BLOCK)


def test_endless_response_of_a_store_or_a_delta_server(log, store, retry_delays):
    with serve_bytes(OK, repeat(BLOCK)) as url:
        for source, target in ((log, url), (url, store)):
            result = run_cli("sync", source, "--to", target)
            assert result.code == 75 and "larger than the limit of 1 MiB" in result.err


def test_size_is_measured_after_decompression():
    prefix = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n"
    with serve_bytes(prefix, [gzip.compress(BLOCK)]) as url:
        assert send_request(url).content == BLOCK
    with (
        serve_bytes(prefix, [gzip.compress(BLOCK * 20)]) as url,
        pytest.raises(Unavailable, match="larger than the limit"),
    ):
        send_request(url)


def test_endless_error_body_is_truncated():
    with (
        serve_bytes(b"HTTP/1.1 401 No\r\n\r\n", repeat(BLOCK)) as url,
        pytest.raises(ConfigError, match="HTTP 401"),
    ):
        send_request(url, ConnectionOptions(user="ann", secret="secret"))


@pytest.mark.parametrize("prefix", ["", '"bindings": [{"s": "', '"bindings": []'])
def test_endless_row_in_a_scan(prefix):
    with pytest.raises(Unavailable, match="without a complete row"):
        list(sparql_results.parse_bindings(chain([prefix.encode()], repeat(b"x" * 2**16)), "store"))


@pytest.mark.parametrize(
    ("coding", "window_bits"), [("gzip", 31), ("deflate", 15), ("deflate", -15)]
)
def test_compressed_body_is_complete_or_an_error(coding, window_bits):
    content = b"".join(b"%d\n" % number for number in range(50_000))
    body = zlib.compress(content, wbits=window_bits)

    def read_content(chunks):
        prefix = f"HTTP/1.1 200 OK\r\nContent-Encoding: {coding}\r\n\r\n".encode()
        with (
            serve_bytes(prefix, chunks) as url,
            closing(HttpClient(url, ConnectionOptions())) as client,
        ):
            return client.request("GET", url).content

    assert read_content([body[:1], body[1:]]) == content
    assert read_content([body + body]) == content * 2
    for truncated_body in (body[:3000], body[:-1], body + body[:3000]):
        with pytest.raises(Unavailable, match="truncated"):
            read_content([truncated_body])
