"""Connection reuse, message framing, cookies, Digest and URLs, against scripted servers."""

import gzip
import re
import socket
import socketserver
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from hashlib import sha256
from http.client import parse_headers
from types import SimpleNamespace

import pytest

from syncd.errors import ConfigError, OutcomeUnknown, Unavailable
from syncd.http import connection
from syncd.http.client import ConnectionOptions, HttpClient
from syncd.http.urls import parse_url
from tests.http.test_response_limits import send_request, serve_bytes

OK = b"HTTP/1.1 200 OK\r\n"


def build_response(body=b"", head=OK):
    return head + b"Content-Length: %d\r\n\r\n" % len(body) + body


@contextmanager
def serve_requests(respond, options=None):
    """Yield a client, and a keep-alive server's records. An empty response disconnects."""
    requests = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(OSError):
                while line := self.rfile.readline():
                    headers = parse_headers(self.rfile)
                    body = self.rfile.read(int(headers.get("Content-Length", 0)))
                    request = SimpleNamespace(
                        target=line.split()[1], headers=headers, body=body, socket=self.request
                    )
                    requests.append(request)
                    if not (response := respond(request)):
                        return
                    self.wfile.write(response)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_address[1]}/ds"
        try:
            with closing(HttpClient(url, options or ConnectionOptions())) as client:
                yield client, url, requests
        finally:
            server.shutdown()


def count_connections(requests):
    return len({request.socket for request in requests})


def echo_body(request):
    return build_response(request.body)


def test_connection_is_reused_until_it_is_closed_or_expires(monkeypatch):
    with serve_requests(echo_body) as (client, url, requests):
        for body in (b"", b"1", b"0123456789" * 100_000):
            assert client.request("POST", url, body).content == body
        assert count_connections(requests) == 1
        requests[-1].socket.shutdown(socket.SHUT_RDWR)
        assert client.request("POST", url, b"2", writes=True).content == b"2"
        monkeypatch.setattr(connection, "MAX_IDLE_SECONDS", 0)
        client.request("POST", url, b"3")
        assert (count_connections(requests), len(requests)) == (3, 5)


def test_update_on_a_reused_connection_is_never_resent():
    with serve_requests(lambda request: not request.body and build_response()) as server:
        client, url, requests = server
        client.request("GET", url)
        with pytest.raises(OutcomeUnknown):
            client.request("POST", url, b"update", writes=True)
        assert [request.body for request in requests] == [b"", b"update"]


def test_update_that_was_not_sent_is_unavailable():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        with pytest.raises(Unavailable) as raised:
            send_request(f"http://127.0.0.1:{unlistening.getsockname()[1]}", writes=True)
    assert raised.value.code == "connection-failed"


def test_partly_read_response_does_not_reach_the_next_request():
    with serve_requests(echo_body) as (client, url, _):
        with client.stream("POST", url, b"x" * 200_000) as response:
            assert response.read_prefix(3) == b"xxx"
        assert client.request("POST", url, b"next").content == b"next"


def test_each_thread_gets_its_own_response():
    bodies = [b"%d" % number for number in range(200)]
    with serve_requests(echo_body) as (client, url, requests), ThreadPoolExecutor(4) as pool:
        assert (
            list(pool.map(lambda body: client.request("POST", url, body).content, bodies)) == bodies
        )
        assert count_connections(requests) <= 4


@pytest.mark.parametrize(
    "response",
    [
        b"HTTP/1.1 200 OK",
        OK + b"Content-Ty",
        OK + b"Server: x\r\n",
        OK + b"Content-Length: 5\r\n\r\nab",
        OK + b"Content-Length: many\r\n\r\nab",
        OK + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        OK + b"no colon\r\nX-SPARQL-MaxRows: 1\r\n\r\nab",
        OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n",
        OK + b"Transfer-Encoding: chunked\r\n\r\n5\r\nab",
        OK + b"Transfer-Encoding: gzip\r\n\r\nab",
        OK + b"Content-Encoding: gzip\r\n\r\nnot gzip",
        OK
        + b"Content-Encoding: gzip\r\nContent-Length: 99\r\n\r\n"
        + gzip.compress(b"ab", mtime=0),
        b"SSH-2.0\r\n",
    ],
)
def test_incomplete_or_malformed_response_is_an_unknown_outcome(response):
    with serve_bytes(response, []) as url, pytest.raises(OutcomeUnknown):
        send_request(url, writes=True)


@pytest.mark.parametrize(
    "response",
    [
        b"HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 103 Hints\r\nLink: </>\r\n\r\n"
        + build_response(b"ab"),
        OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n",
        build_response(zlib.compress(b"ab"), OK + b"Content-Encoding: deflate\r\n"),
        build_response(gzip.compress(b"ab", mtime=0), OK + b"content-encoding: GZIP\r\n"),
        build_response(b"ab", OK + b"Content-Encoding: identity\r\n"),
    ],
    ids=["interim", "chunked", "deflate", "gzip", "identity"],
)
def test_body_is_decoded_and_its_connection_reused(response):
    with serve_requests(lambda _: response) as (client, url, requests):
        assert [client.request("GET", url).content for _ in range(2)] == [b"ab", b"ab"]
        assert count_connections(requests) == 1


def test_not_modified_response_has_no_body_to_decode():
    response = b"HTTP/1.1 304 Same\r\nContent-Encoding: gzip\r\nContent-Length: 9\r\n\r\n"
    with serve_requests(lambda _: response) as (client, url, requests):
        for _ in range(2):
            assert client.request("GET", url, allowed_statuses=[304]).content == b""
        assert count_connections(requests) == 1


def test_response_before_the_end_of_the_request_is_read():
    with serve_bytes(build_response(head=b"HTTP/1.1 413 Too Large\r\n"), []) as url:
        assert send_request(url, body=b"x" * 2**24, writes=True).status_code == 413


def test_load_balancer_cookie_is_sent_with_the_next_request():
    response = build_response(head=OK + b"set-cookie: node=2\r\n")
    with serve_requests(lambda _: response) as (client, url, requests):
        for _ in range(2):
            client.request("GET", url)
    assert [request.headers["Cookie"] for request in requests] == [None, "node=2"]


def require_digest(request):
    def hash_fields(*fields):
        return sha256(":".join(fields).encode()).hexdigest()

    fields = dict(re.findall(r'(\w+)="?([^",]+)', request.headers.get("Authorization", "")))
    if "cnonce" in fields and fields["response"] == hash_fields(
        hash_fields("ann", "db", "secret"),
        *("n1", fields["nc"], fields["cnonce"], "auth"),
        hash_fields("POST", request.target.decode()),
    ):
        return echo_body(request)
    return build_response(
        head=b"HTTP/1.1 401 No\r\nWWW-Authenticate: Negotiate\r\n"
        b'WWW-Authenticate: Digest realm="db", nonce="n1", qop="auth", algorithm=SHA-256\r\n'
    )


@pytest.mark.parametrize(
    ("auth", "expected_schemes"),
    [("digest", ["", "Digest", "Digest"]), (None, ["Basic", "", "Digest", "Digest"])],
)
def test_digest_challenge_is_answered_once(auth, expected_schemes):
    with serve_requests(require_digest, ConnectionOptions(auth, "ann", "secret")) as server:
        client, url, requests = server
        for body in (b"1", b"2"):
            assert client.request("POST", f"{url}?a=b c", body).content == body
    schemes = [request.headers.get("Authorization", "").partition(" ")[0] for request in requests]
    assert schemes == expected_schemes


@pytest.mark.parametrize("challenge", [b"Digest x", b'Digest realm="db"', b"Basic"])
def test_unusable_challenge_denies_access(challenge):
    response = build_response(head=b"HTTP/1.1 401 No\r\nWWW-Authenticate: %s\r\n" % challenge)
    options = ConnectionOptions("digest", "ann", "secret")
    with (
        serve_requests(lambda _: response, options) as (client, url, _),
        pytest.raises(ConfigError, match="denies access"),
    ):
        client.request("GET", url)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("HTTP://ann:pw@Example.ORG:80#x", "http://example.org/"),
        ("https://[::1]:8443/a/./b/../c?q=é 1", "https://[::1]:8443/a/c?q=%C3%A9%201"),
        (
            "http://straße.example//a%2Fb/.well-known",
            "http://xn--strae-oqa.example//a%2Fb/.well-known",
        ),
        ("http://my_store:3030/$/rpc", "http://my_store:3030/$/rpc"),
    ],
)
def test_url_is_normalised(url, expected):
    assert str(parse_url(url)) == expected


@pytest.mark.parametrize(
    "url",
    ["http:///a", "http://a:0", "http://a:b", "http://a b", "http://a..b", "http://a/\r\nX: 1"],
)
def test_invalid_url_is_rejected(url):
    with pytest.raises(ConfigError, match="URL is malformed"):
        HttpClient(url, ConnectionOptions())
