"""RDF Delta's protocol, and syncd's extensions of it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from uuid import uuid4

import pytest
from rdf_delta.client import DeltaClient, DeltaServerError

from syncd.log_store.compaction import compact_log
from syncd.log_store.patch_log import PatchLog
from syncd.server.locks import LEASE_SECONDS, AdvisoryLock
from tests.log_store.log_helpers import append_numbers, replay_numbers
from tests.server.server_helpers import build_body
from tests.support import wait_until

ID_ROW = f"H id <uuid:{uuid4()}> .\n"


def test_python_delta_client(client):
    with closing(DeltaClient(str(client.base_url))) as delta:
        assert delta.list_datasource() == [client.log_id]
        assert delta.list_descriptions() == [delta.describe_datasource("ds")]
        assert delta.describe_log(client.log_id).max_version == 0
        for version in (1, 2):
            body = build_body(f"[A S P 'v{version}']", delta.describe_log(client.log_id).latest)
            assert delta.create_log(body, "ds").version == version
        assert 'A <urn:s> <urn:p> "v2" .' in delta.get_log(2, "ds")
        with pytest.raises(DeltaServerError, match="patch-conflict"):
            delta.create_log(build_body("[]"), "ds")


def test_patch_is_served_by_version_and_by_id(client):
    patch_id = uuid4()
    body = build_body("H timestamp 'forged' / H author 'x' [A _:b1 P 'x'@en--ltr]", None, patch_id)
    upgrade_headers = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c"}
    response = client.patch(f"/{client.log_id}", content=body, headers=upgrade_headers)
    paths = ["/ds/1", "/ds?version=1", f"/ds/{patch_id}", f"/ds?patch=id:{patch_id}"]
    (text,) = {client.get(path).text for path in [*paths, response.headers["Location"]]}
    assert text.endswith('H author "x" .\nTX .\nA <_:b1> <urn:p> "x"@en--ltr .\nTC .\n')
    assert text.startswith(f'H id <uuid:{patch_id}> .\nH timestamp "2')
    missing_paths = ["/ds/0", "/ds/2", f"/ds/{uuid4()}", "/other/1", "/ds/patches?from=2"]
    assert {client.get(path).status_code for path in missing_paths} == {404}
    assert {client.get(path).status_code for path in ("/ds", "/ds/-1", "/ds/current")} == {400}


@pytest.mark.parametrize("padding_rows", [0, 60_000])
def test_committed_blocks_are_merged_and_aborted_ones_dropped(client, logs_directory, padding_rows):
    body = build_body("[A S P 1] TX / A S P 2 / TA / A S P 3 [PA 'e' 'urn:e']")
    body += "A <urn:s> <urn:p> 1 .\n" * padding_rows
    assert client.post("/ds", content=body).json()["version"] == 1
    text = client.get("/ds/1").text
    assert text.count("TX .") == 1 and text.endswith('PA "e" "urn:e" .\nTC .\n')
    assert replay_numbers(logs_directory / "ds") == [1, 3]


def test_conflict_has_the_form_that_java_clients_recognise(client):
    client.append("[A S P 1]")
    for previous_id in (None, uuid4()):
        response = client.post("/ds", content=build_body("[]", previous_id))
        assert (response.status_code, response.headers["Content-Type"]) == (400, "application/json")
        assert response.json()["error"] == "patch-conflict"
        assert response.json()["log_info"] == client.describe_log()


def test_retry_is_acknowledged_but_an_id_is_never_reused(client):
    patch_id = uuid4()
    for _ in range(2):
        response = client.post("/ds", content=build_body("[A S P 1]", None, patch_id))
        assert response.json()["version"] == 1
    for expected_version in (2, 3):
        response = client.post("/ds", content=build_body("[]", client.get_head_id(), patch_id))
        assert (response.status_code, response.json()["error"]) == (400, "log-duplicate-patch-id")
        assert client.append("[]") == expected_version


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("", "no 'H id'"),
        ("H id <urn:x> .\n", "not a UUID"),
        ("H id <<( <urn:s> <urn:p> 1 )>> .\n", "not a UUID"),
        (f"{ID_ROW}TX .\nA <urn:s> <urn:p> 1 .\n", "line 2: the transaction has no TC"),
        (f"{ID_ROW}TX .\nA <urn:s> <urn:p> .\nTC .\n", "line 3"),
        (f"{ID_ROW}TX .\nTX .\nTC .\n", "line 3: TX inside"),
        (f"{ID_ROW}A <urn:s> <urn:p> 1 .\nTA .\n", "TA without TX"),
        (f"{ID_ROW}A <urn:s> <urn:p", "line 2"),
        (f"{ID_ROW}TX .\nTC .\nH id <uuid:{uuid4()}> .\n", "a second id"),
        (f'{ID_ROW}A <urn:s> <urn:p> "\udcff" .\n', "UTF-8"),
    ],
    ids=range(10),
)
def test_malformed_patch_is_refused_with_its_cause(client, body, cause):
    response = client.post("/ds", content=body.encode(errors="surrogateescape"))
    assert response.status_code == 400 and cause in response.json()["message"]
    assert client.describe_log()["max_version"] == 0


def test_oversize_patch_is_refused(start_server):
    client = start_server(max_patch_size=200)
    client.call("create_datasource", name="ds")
    body = build_body(f"[A S P '{'x' * 200}']").encode()
    for content in (body, iter([body[:150], body[150:]])):
        response = client.post("/ds", content=content)
        assert response.status_code == 413 and "200 bytes" in response.json()["message"]
    assert client.append("[]") == 1


def test_invalid_operations_are_refused_and_create_nothing(client, logs_directory):
    for name in ("ds", "", "../escape", ".hidden", "$", "a/b", 1):
        assert client.post_operation("create_datasource", name=name).status_code == 400
    assert client.post_operation("unknown").status_code == 400
    assert client.post_operation("describe_datasource").status_code == 400
    assert client.post_operation("describe_log", datasource=str(uuid4())).status_code == 404
    assert {client.post("/$/rpc", content=body).status_code for body in ("{", "[" * 5000)} == {400}
    assert [path.name for path in logs_directory.iterdir()] == ["ds"]


def test_copy_rename_and_remove(client, logs_directory):
    client.append("[A S P 1]", "[A S P 2]")
    with PatchLog(logs_directory / "ds") as log:
        compact_log(log, 1)
    description = client.call("describe_datasource", uri="urn:ds")
    assert client.call("describe_datasource", **description) == description
    copy_id = client.call("copy_datasource", datasource=client.log_id, src="ds", dst="copy")["id"]
    assert client.get(f"/{copy_id}/2").text == client.get("/ds/2").text
    client.append("[A S P 3]")
    assert client.post_operation("rename_datasource", src="ds", dst="copy").status_code == 400
    assert client.call("rename_datasource", src="ds", dst="new") == {"id": client.log_id}
    heads = [(info["name"], info["max_version"]) for info in client.call("list_log_info")["array"]]
    assert heads == [("copy", 2), ("new", 3)]
    for _ in range(2):
        assert client.call("remove_datasource", datasource=client.log_id) == {}
    assert client.call("describe_datasource", name="new") == {}
    assert replay_numbers(logs_directory / "copy") == [1, 2]
    assert replay_numbers(next(logs_directory.glob(".removed-new-*"))) == [1, 2, 3]


def test_lock_operations_follow_the_delta_protocol(client):
    log = {"datasource": client.log_id}
    holder = log | client.call("lock", **log)
    other_owner = log | {"lock-ref": str(uuid4())}
    assert (
        client.call("lock", **log) == client.call("lock-grab", **other_owner) == {"lock-ref": None}
    )
    assert client.call("lock-refresh", array=[holder, other_owner]) == {"array": [other_owner]}
    client.call("unlock", **other_owner)
    assert client.call("lock-read", **log) == {"lock-ref": holder["lock-ref"], "lock-ticks": 2}
    successor = log | client.call("lock-grab", **holder)
    assert client.call("lock-refresh", array=[holder, successor]) == {"array": [holder]}
    client.call("unlock", **successor)
    assert client.call("lock-read", **log) == {}


def test_lock_of_a_dead_holder_expires():
    now = 0
    lock = AdvisoryLock(lambda: now)
    reference = lock.acquire()
    now += LEASE_SECONDS - 1
    assert lock.extend_lease(reference)
    now += LEASE_SECONDS - 1
    assert lock.acquire() is None
    now += 1
    assert lock.get_holder() is None and lock.acquire() and not lock.extend_lease(reference)


@pytest.mark.parametrize("writer", ["http", "directory"])
def test_long_poll_returns_at_an_append(client, logs_directory, writer):
    assert client.get("/ds/head?after=0&wait=0").json()["max_version"] == 0
    with ThreadPoolExecutor(1) as executor, PatchLog(logs_directory / "ds") as log:
        response = executor.submit(client.get, "/ds/head?after=0&wait=60", timeout=20)
        wait_until(lambda: 'waiting_clients{log="ds"} 1' in client.get("/metrics").text)
        client.append("[]") if writer == "http" else append_numbers(log, 1)
        assert response.result().json()["max_version"] == 1


def test_retention_compacts_and_a_compacted_version_is_not_served(start_server, logs_directory):
    with PatchLog.open_or_create(logs_directory / "ds") as log:
        append_numbers(log, 1, 2)
    client = start_server(retention=timedelta(microseconds=1))
    wait_until(lambda: client.describe_log()["min_version"] == 3)
    assert {client.get(path).status_code for path in ("/ds/2", "/ds/patches?from=1")} == {410}
    assert client.get("/ds/snapshot/2").text.count("\nA ") == 2
    assert client.append("[]") == 3


def test_unreadable_log_fails_the_health_check_and_not_other_logs(client, logs_directory):
    assert client.get("/healthz").json() == {"healthy": True}
    (logs_directory / "broken").mkdir()
    (logs_directory / "broken" / "syncd-log.json").write_text("{")
    assert client.get("/healthz").status_code == 503
    response = client.post_operation("describe_datasource", name="broken")
    assert (response.status_code, response.json()["error"]) == (500, "log-corrupt")
    assert client.append("[]") == 1
    metrics = client.get("/$/metrics").text
    assert 'syncd_log_head_version{log="ds"} 1' in metrics and "unhealthy_logs 1" in metrics
