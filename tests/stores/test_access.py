"""Authentication, TLS, redirects and the redaction of secrets."""

import json
import ssl
import subprocess
import time
from base64 import b64encode
from contextlib import closing
from email.utils import formatdate

import pytest
import trustme

from syncd.http.client import ConnectionOptions, strip_url_secrets
from syncd.http.redaction import list_secret_values, redact_url
from syncd.stores.registry import open_store
from tests.proxy import Proxy, Response
from tests.servers.virtuoso import Virtuoso
from tests.support import SYNCD, build_patch, run_cli

SECRET = "s3cr3t/+&<x>"
ENCODED = "s3cr3t%2F%2B%26%3Cx%3E"
BASIC = b64encode(f"ann:{SECRET}".encode()).decode()


@pytest.fixture
def secret_file(tmp_path):
    (tmp_path / "secret").write_bytes(f"\ufeff{SECRET}\r\n".encode())
    return tmp_path / "secret"


def require_header(oxigraph_replica, header, value):
    oxigraph_replica.proxy.intercept = lambda request: (
        oxigraph_replica.proxy.forward_request(request)
        if request.headers.get(header) == value
        else Response(401)
    )
    denied = oxigraph_replica.run("sync")
    assert denied.code == 78 and "credentials" in denied.err


def test_basic_credentials_are_read_from_file_or_url(oxigraph_replica, secret_file):
    require_header(oxigraph_replica, "authorization", f"Basic {BASIC}")
    oxigraph_replica.sync("--user", "ann", "--password-file", secret_file)
    oxigraph_replica.to = oxigraph_replica.to.replace("//", f"//ann:{ENCODED}@")
    oxigraph_replica.append("[A S P 2]").sync()
    assert oxigraph_replica.read_values() == ["1", "2"]


def test_bearer_token_is_sent(oxigraph_replica, secret_file):
    require_header(oxigraph_replica, "authorization", f"Bearer {SECRET}")
    oxigraph_replica.sync("--token-file", secret_file)
    assert oxigraph_replica.read_values() == ["1"]


def test_extra_header_from_the_environment(oxigraph_replica, monkeypatch):
    require_header(oxigraph_replica, "x-api-key", SECRET)
    monkeypatch.setenv("KEY", SECRET)
    target = {"location": oxigraph_replica.to, "headers": {"X-Api-Key": "${KEY}"}}
    assert oxigraph_replica.run_with_settings("sync", target=target).code == 0
    assert oxigraph_replica.read_values() == ["1"]
    assert "s3cr3t" not in str(oxigraph_replica.server.select("SELECT * { GRAPH ?g { ?s ?p ?o } }"))


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [("\n", "is empty"), ("s3cr3t\nx\n", "several lines"), ("s3cr3té", "HTTP")],
)
def test_invalid_token_file_is_rejected(oxigraph_replica, secret_file, content, expected_message):
    secret_file.write_text(content)
    result = oxigraph_replica.run("sync", "--token-file", secret_file)
    assert result.code == 78 and expected_message in result.err and "s3cr3t" not in result.err


@pytest.mark.interop
def test_digest_authentication_succeeds_on_virtuoso(tmp_path, log, secret_file):
    secret_file.write_text("dba")
    with Virtuoso(tmp_path / "virtuoso", digest=True) as server:
        server.execute_sql('REVOKE SPARQL_UPDATE FROM "SPARQL";')
        open_url, login = f"{server.origin}/sparql", ("--user", "dba", "--password-file")
        for command in ("check", "sync"):
            anonymous = run_cli(command, log, "--to", open_url)
            assert anonymous.code == 78 and "denies write access" in anonymous.err
        for number, url in enumerate((server.url, open_url)):
            rows = " / ".join(f"A <urn:s{number}> P {n} G" for n in range(3000))
            (log / f"patch-{number}").write_text(build_patch(f"[{rows}]"))
            result = run_cli("sync", log, "--to", url, *login, secret_file)
            assert result.code == 0, result.err
        assert len(server.select("SELECT * { GRAPH <urn:g> { ?s ?p ?o } }")) == 6000
        with closing(open_store(server.url, ConnectionOptions("digest", "dba", "dba"))) as store:
            for _ in range(2):  # A restart discards the nonce.
                server.start()
                store.update("CLEAR GRAPH <urn:g>")
                server.kill()
        assert not server.start().select("SELECT * { GRAPH <urn:g> { ?s ?p ?o } }")
        secret_file.write_text(SECRET)
        for url in (server.url, open_url):
            rejected = run_cli("check", log, "--to", url, *login, secret_file)
            assert rejected.code == 78 and "[access-denied]" in rejected.err


def test_private_ca_and_client_certificate(create_replica, add_proxy, tmp_path, retry_delays):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    replica = add_proxy(create_replica("oxigraph"), tls=context).append("[A S P 1]")
    client = authority.issue_cert("syncd.example")
    pems = {
        "ca": authority.cert_pem,
        "cert": client.cert_chain_pems[0],
        "key": client.private_key_pem,
    }
    for name, pem in pems.items():
        pem.write_to_path(tmp_path / name)
    ca, cert, key = ([f"--{name}-file", tmp_path / name] for name in pems)
    untrusted = replica.run("sync", *cert, *key)
    assert untrusted.code == 78 and "CERTIFICATE_VERIFY_FAILED" in untrusted.err
    # The server's alert may be lost when it closes the connection.
    assert replica.run("sync", *ca).code in (75, 78)
    assert "cannot load the TLS files" in replica.run("sync", *ca, *cert).err
    assert replica.read_quads() == set()
    replica.sync(*ca, *cert, *key)
    assert replica.read_values() == ["1"]


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured(oxigraph_replica, retry_delays, as_date):
    retry_after = formatdate(time.time() + 50, usegmt=True) if as_date else "50"
    responses = [Response(429, headers={"retry-after": retry_after})]
    oxigraph_replica.proxy.intercept = lambda request: (
        responses.pop()
        if responses and request.is_update
        else oxigraph_replica.proxy.forward_request(request)
    )
    oxigraph_replica.sync()
    assert (
        len(retry_delays) == 1
        and 20 < retry_delays[0] <= 50
        and oxigraph_replica.read_values() == ["1"]
    )


@pytest.mark.parametrize("status", [302, 307])
@pytest.mark.parametrize("only_updates", [False, True])
def test_redirect_is_never_followed(oxigraph_replica, status, only_updates):
    with Proxy(oxigraph_replica.location) as redirect_target:
        requests = []
        redirect_target.intercept = requests.append
        redirect = Response(
            status, headers={"location": f"{redirect_target.origin}/new?token=s3cr3t"}
        )
        oxigraph_replica.proxy.intercept = lambda request: (
            redirect
            if request.is_update or not only_updates
            else oxigraph_replica.proxy.forward_request(request)
        )
        result = oxigraph_replica.run("sync")
    assert result.code == 78 and f"redirects to {redirect_target.origin}/new [" in result.err
    assert not requests


def test_unresponsive_server_times_out(oxigraph_replica, retry_delays):
    oxigraph_replica.proxy.delay = 0.5
    result = oxigraph_replica.run("sync", "--timeout", "10ms")
    assert result.code == 75 and "timed out" in result.err


def test_secrets_are_redacted_when_a_server_echoes_the_request(
    oxigraph_replica, state_home, tmp_path
):
    def echo_secrets(request):
        if b"<urn:s>" not in request.body:
            return oxigraph_replica.proxy.forward_request(
                request._replace(path=request.path.partition("?")[0])
            )
        quoted = [request.path, request.headers["authorization"], request.headers["x-key"], SECRET]
        return Response(400, json.dumps(quoted).encode())

    oxigraph_replica.proxy.intercept = echo_secrets
    origin = oxigraph_replica.proxy.origin
    target = {
        "location": f"{origin.replace('//', f'//ann:{ENCODED}@')}/update?by=a@b&token=s3cr3t%2B1",
        "query-url": f"{origin}/query?api_key=s3cr3t2",
        "headers": {"X-Key": 's3cr3t"3'},
    }
    halted = oxigraph_replica.run_with_settings("sync", target=target)
    command = [SYNCD, "sync", "--config", tmp_path / "syncd.yaml", "--json", "--verbose"]
    process = subprocess.run([*command, "--ignore-bad-tuples"], capture_output=True, text=True)
    assert halted.code == 65 and "***" in halted.err and process.returncode == 0
    state_files = [
        f"{path} {path.read_bytes().decode(errors='replace')}"
        for path in state_home.rglob("*")
        if path.is_file()
    ]
    stored = oxigraph_replica.server.select("SELECT * { GRAPH ?g { ?s ?p ?o } }")
    all_output = str([halted, process.stdout, process.stderr, state_files, stored])
    assert state_files and "s3cr3t" not in all_output and BASIC not in all_output


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("http://ann:s3cr3t@db:3030/ds?token=s3cr3t#s3cr3t", "http://db:3030/ds"),
        ("http://ann:s3/c?r#3@t@db/ds", "http://db/ds"),
        ("http://db/ds?by=a@b&token=s3cr3t", "http://db/ds"),
        ("http://db/ds?token=s3@cr3t", "http://db/ds"),
        ("http://[::1]:3030/@team/ds", "http://[::1]:3030/@team/ds"),
        ("ann:s3cr3t@db/ds", "db/ds"),
    ],
)
def test_url_secrets_are_stripped(url, expected):
    assert strip_url_secrets(url) == expected


def test_code_parameter_is_a_secret():
    assert redact_url("http://db/ds?code=s3cr3t&zipcode=1") == "http://db/ds?code=***&zipcode=1"
    assert set(list_secret_values("code=s3cr3t&zipcode=1")) == {"s3cr3t"}
