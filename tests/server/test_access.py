"""Who may read and write a served log."""

import ssl

import pytest
import trustme

from syncd.errors import ConfigError
from syncd.log_store.patch_log import PatchLog
from syncd.server.options import ServerOptions
from tests.log_store.log_helpers import append_numbers
from tests.server.server_helpers import build_body

TOKEN, READ_TOKEN = "write-token-0123456789", "read-token-0123456789"
READ_PATHS = ["/ds/1", "/ds/patches?from=1", "/ds/head", "/$/metrics", "/$/ping"]
WRITE_OPERATIONS = "create_datasource remove_datasource copy_datasource rename_datasource lock"


@pytest.fixture(autouse=True)
def head_id(logs_directory):
    with PatchLog.open_or_create(logs_directory / "ds") as log:
        return append_numbers(log, 1).id


def get_read_statuses(client):
    responses = [*map(client.get, READ_PATHS), client.post_operation("list_log_info")]
    return {response.status_code for response in responses}


def get_write_statuses(client, head_id):
    responses = [client.post("/ds", content=build_body("[]", head_id))]
    argument = {"datasource": "ds", "name": "new", "src": "ds", "dst": "new"}
    responses += [client.post_operation(name, **argument) for name in WRITE_OPERATIONS.split()]
    return {response.status_code for response in responses}


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({}, "serve-token-required"),
        ({"allow_plaintext": True}, "serve-token-required"),
        ({"token": TOKEN}, "serve-tls-required"),
        ({"read_token": READ_TOKEN, "allow_anonymous": "read"}, "serve-tls-required"),
        ({"token": "short", "allow_plaintext": True}, "serve-token-invalid"),
        ({"token": TOKEN, "read_token": TOKEN, "allow_plaintext": True}, "serve-token-invalid"),
    ],
)
def test_unsafe_options_are_refused_off_loopback(options, code):
    with pytest.raises(ConfigError) as raised:
        ServerOptions("logs", **options).check_security(is_loopback=False)
    assert raised.value.code == code and TOKEN not in str(raised.value)


def test_tokens_over_tls(start_server, tmp_path, head_id):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(context)
    cert_file = str(tmp_path / "server.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(cert_file)
    client = start_server(context, token=TOKEN, read_token=READ_TOKEN, cert_file=cert_file)
    assert client.base_url.scheme == "https" and client.get("/healthz").status_code == 200
    assert get_read_statuses(client) == get_write_statuses(client, head_id) == {401}
    assert client.get("/ds/snapshot/1").status_code == 401
    client.headers["Authorization"] = f"Bearer {TOKEN[:-1]}"
    assert get_read_statuses(client) == {401}
    client.headers["Authorization"] = f"Bearer {READ_TOKEN}"
    assert (get_read_statuses(client), get_write_statuses(client, head_id)) == ({200}, {403})
    client.auth = ("any-user", TOKEN)
    assert client.append("[]") == 2


def test_anonymous_read_does_not_allow_writing(start_server, head_id):
    client = start_server(allow_anonymous="read")
    assert (get_read_statuses(client), get_write_statuses(client, head_id)) == ({200}, {401})


def test_web_page_can_neither_read_nor_write(start_server, head_id):
    client = start_server(allow_hosts=("Logs.example.org",))
    for headers in (
        {"Origin": "https://page.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "page.example:1066"},
        {"Host": "localhost.page.example"},
    ):
        client.headers = headers
        assert get_read_statuses(client) == get_write_statuses(client, head_id) == {403}
    for host in ("localhost:1066", "[::1]:1066", "logs", "logs.example.org"):
        client.headers = {"Host": host, "Sec-Fetch-Site": "none"}
        assert get_read_statuses(client) == {200}
    assert client.get("/ds/1").headers["Cross-Origin-Resource-Policy"] == "same-origin"
    assert client.describe_log()["max_version"] == 1
