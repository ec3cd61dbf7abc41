"""OAuth2 client credentials, against a token endpoint on loopback."""

import json
import subprocess
import sys
import time
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote

import pytest

from syncd.http.client import ClientCredentials, ConnectionOptions, HttpClient
from tests.proxy import Proxy, Response
from tests.servers.fake_delta import FakeDelta
from tests.support import build_patch, read_integer_objects, run_cli

CLIENT_SECRET = "s3cr3t/+&x"


class TokenServer(Proxy):
    """Issues numbered tokens to the client `replica`. Only the latest token is valid."""

    def __init__(self):
        super().__init__("http://127.0.0.1/token")
        self.intercept = self.issue_token
        self.requests = []
        self.token_count = 0
        self.accepts_basic = True

    @property
    def authorization(self):
        return f"Bearer t0ken-{self.token_count}"

    def issue_token(self, request):
        form = dict(parse_qsl(request.body.decode()))
        self.requests.append((request.headers, form))
        login = form.get("client_id"), form.get("client_secret")
        if self.accepts_basic and (basic := request.headers.get("authorization")):
            login = tuple(map(unquote, b64decode(basic[6:]).decode().split(":")))
        if login != ("replica", CLIENT_SECRET) or form["grant_type"] != "client_credentials":
            return Response(
                401, f"invalid_client {request.headers} {request.body} {login}".encode()
            )
        self.token_count += 1
        token = {"access_token": f"t0ken-{self.token_count}", "token_type": "Bearer"}
        return Response(200, json.dumps({**token, "expires_in": 300}).encode())


@pytest.fixture
def token_server():
    with TokenServer() as server:
        yield server


@pytest.fixture
def flags(token_server, tmp_path):
    (tmp_path / "secret").write_bytes(f"\ufeff{CLIENT_SECRET} \r\n".encode())
    client = ("--client-id", "replica", "--client-secret-file", tmp_path / "secret")
    return ("--token-url", token_server.url, *client)


@pytest.fixture
def protected(oxigraph_replica, token_server):
    """A store that accepts only the latest token."""
    oxigraph_replica.proxy.intercept = lambda request: (
        oxigraph_replica.proxy.forward_request(request)
        if request.headers.get("authorization") == token_server.authorization
        else Response(401)
    )
    return oxigraph_replica


@pytest.fixture
def client(protected, token_server):
    access = ConnectionOptions(oauth2=ClientCredentials(token_server.url, "replica", CLIENT_SECRET))
    with closing(HttpClient(protected.to, access)) as client:
        yield client


@pytest.mark.parametrize("accepts_basic", [True, False])
def test_one_token_serves_a_sync(protected, token_server, flags, accepts_basic):
    token_server.accepts_basic = accepts_basic
    protected.sync(*flags, "--scope", "read write", "--audience", "db")
    assert (protected.read_values(), token_server.token_count) == (["1"], 1)
    form = token_server.requests[-1][1]
    assert (form["scope"], form["audience"]) == ("read write", "db")


def test_update_is_repeated_with_a_new_token_after_401(protected, token_server, flags):
    check_token = protected.proxy.intercept

    def revoke_token(request):
        if request.is_update and b"<urn:s>" in request.body and token_server.token_count == 1:
            token_server.token_count += 1
        return check_token(request)

    protected.proxy.intercept = revoke_token
    protected.sync(*flags)
    assert (protected.read_values(), token_server.token_count) == (["1"], 3)


def test_token_is_replaced_before_it_expires(client, protected, token_server, monkeypatch):
    token_counts = []
    for elapsed in (0, 200, 250):
        clock = SimpleNamespace(time=lambda elapsed=elapsed: time.time() + elapsed)
        monkeypatch.setattr("syncd.http.oauth2.time", clock)
        client.request("GET", protected.to)
        token_counts.append(token_server.token_count)
    assert token_counts == [1, 1, 2]


def test_concurrent_requests_share_one_refresh(client, protected, token_server):
    client.request("GET", protected.to)
    token_server.token_count += 1
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: client.request("GET", protected.to), range(4)))
    assert token_server.token_count == 3


def test_every_token_is_redacted(oxigraph_replica, token_server, flags):
    seen = [CLIENT_SECRET]

    def echo_tokens(request):
        seen.append(request.headers["authorization"])
        return Response(401, json.dumps(seen).encode())

    oxigraph_replica.proxy.intercept = echo_tokens
    result = oxigraph_replica.run("sync", *flags, "--json", "--verbose")
    assert (result.code, token_server.token_count) == (78, 2) and "Bearer ***" in result.err
    assert "t0ken" not in str(result) and "s3cr3t" not in str(result)


def test_rejected_secret_is_redacted(protected, token_server, flags):
    flags[-1].write_text("wrong s3cr3t/+")
    result = protected.run("sync", *flags)
    assert result.code == 78 and "rejected client-id 'replica'" in result.err
    basic = token_server.requests[0][0]["authorization"]
    assert "s3cr3t" not in result.err and basic not in result.err


@pytest.mark.parametrize(
    ("response", "exit_code"),
    [
        (Response(500), 75),
        (Response(404), 78),
        (Response(200, b"access_token=t0ken"), 78),
        (Response(200, b'{"access_token": "t0ken\\r\\nX: 1"}'), 78),
        (Response(200, b'{"access_token": "t0ken", "token_type": "mac"}'), 78),
    ],
)
def test_token_endpoint_error_is_reported(
    protected, token_server, flags, retry_delays, response, exit_code
):
    token_server.intercept = lambda request: response
    result = protected.run("sync", *flags)
    assert result.code == exit_code and token_server.url in result.err
    assert "t0ken" not in result.err


def test_delta_source_authenticates_with_oauth2(token_server, store, tmp_path):
    auth = {"token-url": token_server.url, "client-id": "replica", "client-secret": CLIENT_SECRET}
    with FakeDelta() as delta:
        source = {"location": delta.create_log("ds"), "auth": auth, "headers": {"X-Key": "abc"}}
        source["type"] = "log"  # Detection would use up the only token that the server accepts.
        delta.append("ds", build_patch("[A S P 1]"))
        delta.authorization = "Bearer t0ken-1"
        config = tmp_path / "syncd.yaml"
        config.write_text(json.dumps({"pipelines": [{"source": source, "target": str(store)}]}))
        assert (run_cli("sync", "--config", config).code, read_integer_objects(store)) == (0, [1])
    assert "x-key" not in token_server.requests[0][0]


def test_incomplete_or_mixed_settings_are_rejected(oxigraph_replica, flags):
    assert "needs token-url, client-id" in oxigraph_replica.run("sync", *flags[:4]).err
    assert "only one of" in oxigraph_replica.run("sync", *flags, "--user", "ann").err


def test_authlib_is_imported_only_when_used():
    program = "import sys, syncd.cli.commands.sync; sys.exit('authlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
