"""HTTP_PROXY, HTTPS_PROXY and NO_PROXY, with a forward proxy on loopback."""

import os
import select
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress
from http.client import parse_headers

import pytest
import trustme

from syncd.errors import ConfigError, Unavailable
from syncd.http.client import ConnectionOptions
from syncd.http.routes import find_proxy
from syncd.http.urls import parse_url
from tests.http.test_response_limits import send_request
from tests.proxy import Proxy, Response

PROXY_LOGIN = "Basic YW5uOnBAc3M="  # ann:p@ss


@pytest.fixture(autouse=True)
def tls_context(monkeypatch, tmp_path):
    """Clear the proxy variables, and return a server's context whose CA the system trusts."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return context


@contextmanager
def serve_headers(tls=None):
    """Yield a server that responds with the request's target and its Proxy-Authorization."""
    with Proxy("http://127.0.0.1/ds", tls=tls) as server:
        server.intercept = lambda request: Response(
            200, f"{request.path} {request.headers.get('proxy-authorization')}".encode()
        )
        yield server


@contextmanager
def serve_tunnels(tls):
    """Yield the host and port of a CONNECT proxy that requires PROXY_LOGIN."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                client = tls.wrap_socket(self.request, server_side=True) if tls else self.request
                with client, client.makefile("rb") as reader:
                    port = int(reader.readline().split()[1].rpartition(b":")[2])
                    if parse_headers(reader)["Proxy-Authorization"] != PROXY_LOGIN:
                        client.sendall(b"HTTP/1.1 407 No\r\n\r\n")
                        return
                    with socket.create_connection(("127.0.0.1", port)) as upstream:
                        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                        peers = {client: upstream, upstream: client}
                        while data := (ready := select.select(peers, [], [])[0][0]).recv(2**16):
                            peers[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("has_tls", [False, True])
def test_plain_request_goes_to_the_proxy_unless_excluded(monkeypatch, tls_context, has_tls):
    with serve_headers() as server, serve_headers(tls_context if has_tls else None) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.origin.replace("//", "//ann:p%40ss@"))
        assert send_request(server.url).text == f"{server.url} {PROXY_LOGIN}"
        monkeypatch.setenv("NO_PROXY", "example.org, 127.0.0.1")
        assert send_request(server.url).text == "/ds None"


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_tls_request_is_tunnelled(monkeypatch, tmp_path, tls_context, scheme):
    proxy_tls = tls_context if scheme == "https" else None
    with serve_headers(tls_context) as server, serve_tunnels(proxy_tls) as address:
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://ann:p%40ss@{address}")
        assert send_request(server.url).text == "/ds None"
        trustme.CA().cert_pem.write_to_path(other_ca := tmp_path / "other.pem")
        with pytest.raises(ConfigError, match="CERTIFICATE_VERIFY_FAILED"):
            send_request(server.url, ConnectionOptions(ca_file=str(other_ca)))
        with pytest.raises(ConfigError, match="mismatch"):
            send_request(server.url.replace("127.0.0.1", "localhost"))
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://ann:hunter2@{address}")
        with pytest.raises(Unavailable, match=r"cannot connect.*407") as raised:
            send_request(server.url, writes=True)
        assert "hunter2" not in str(raised.value)


def test_unsupported_proxy_is_a_configuration_error(monkeypatch):
    with serve_headers() as server:
        monkeypatch.setenv("ALL_PROXY", server.origin.replace("http://", "socks5://ann:hunter2@"))
        with pytest.raises(ConfigError, match="ALL_PROXY") as raised:
            send_request(server.url)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("no_proxy", "url", "is_proxied"),
    [
        ("other, *", "http://localhost:9", False),
        ("http://localhost", "http://localhost:9", False),
        ("http://localhost:9/", "http://localhost:9", False),
        ("[::1]", "http://[::1]:9", False),
        ("[::1]:9", "http://[::1]:9", False),
        ("https://localhost, http://localhost:8", "http://localhost:9", True),
    ],
)
def test_no_proxy_accepts_urls_and_wildcards(monkeypatch, no_proxy, url, is_proxied):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert bool(find_proxy(parse_url(url).origin)) == is_proxied
