import threading
from base64 import b64encode
from contextlib import closing

import pytest

from syncd.errors import Unavailable, Waiting
from syncd.http.client import ConnectionOptions
from syncd.sources.delta import client
from syncd.sources.delta.source import DeltaSource
from tests.servers.base import HOST, find_free_ports
from tests.support import build_patch, read_integer_objects, run_cli, run_remedy, wait_until


@pytest.fixture
def delta(fake_delta):
    """Has the log `ds`. `add` appends a patch for numbers number, and returns their ids."""
    fake_delta.source = fake_delta.create_log("ds")
    fake_delta.add = lambda *numbers: [
        fake_delta.append("ds", build_patch(f"[A S P {n}]")) for n in numbers
    ]
    return fake_delta


@pytest.fixture
def reader(delta):
    with closing(DeltaSource(delta.source, ConnectionOptions())) as log:
        yield log


@pytest.fixture
def sync(delta, store):
    return lambda *options: run_cli("sync", delta.source, "--to", store, *options)


def test_labels_are_versions(delta, reader):
    delta.add(1)
    delta.append("ds", build_patch("[A S P 2] [A S P 3]"))
    assert [entry.position.display_name for entry in reader.read_entries(None)] == ["1", "1+1", "2"]
    assert reader.locate_position("0") is None
    assert reader.measure_lag(reader.locate_position("1")) == ("2", 1, "patches")


def test_missing_version_is_waited_for(delta, sync, store):
    delta.add(1, 2, 3)
    delta.inject_fault = lambda request: (404, "") if request == 2 else None
    for _ in range(2):
        waiting = sync("--json")
        assert (waiting.code, waiting.json["position"], read_integer_objects(store)) == (
            75,
            "1",
            [1],
        )
        assert "does not have version 2" in waiting.err
    delta.inject_fault = lambda request: None
    assert (sync().code, read_integer_objects(store)) == (0, [1, 2, 3])


def test_log_trimmed_past_the_cursor_halts(delta, sync, store):
    delta.add(1, 2)
    sync()
    delta.add(3, 4, 5, 6)
    delta.logs["ds"].oldest = 5
    halted = sync()
    assert halted.code == 65 and "versions 3 to 4" in halted.err
    assert run_remedy(halted, "seek").code == 0
    assert (sync().code, read_integer_objects(store)) == (0, [1, 2, 5, 6])


def test_log_trimmed_up_to_the_cursor_continues(delta, sync, store):
    delta.add(1, 2)
    sync()
    delta.add(3)
    delta.logs["ds"].oldest = 3
    assert (sync().code, read_integer_objects(store)) == (0, [1, 2, 3])


def test_trimmed_log_never_starts_silently(delta, sync, store):
    delta.add(1, 2)
    delta.logs["ds"].oldest = 2
    halted = sync()
    assert halted.code == 65 and "version 1 is" in halted.err
    assert read_integer_objects(store) == []
    assert run_remedy(halted, "seek").code == 0
    assert (sync().code, read_integer_objects(store)) == (0, [2])


@pytest.mark.parametrize("resumed", [False, True])
def test_forked_chain_is_rejected(delta, sync, store, resumed):
    a, b = delta.add(1, 2)
    if resumed:
        sync()
    delta.append("ds", build_patch("[A S P 3]"), prev=a)
    delta.add(4)
    halted = sync()
    assert halted.code == 65 and a in halted.err and b in halted.err and "/ds/3" in halted.err
    assert read_integer_objects(store) == [1, 2]
    assert run_remedy(halted, "skip").code == 0
    assert (sync().code, read_integer_objects(store)) == (0, [1, 2, 4])


def test_log_restored_from_a_backup_is_refused(delta, sync, store):
    delta.add(1, 2)
    sync()
    delta.logs["ds"].patches.pop()
    for number in (3, 4, 5):
        halted = sync()
        assert halted.code == 65 and "restored" in halted.err and "syncd skip" not in halted.err
        delta.add(number)
    assert read_integer_objects(store) == [1, 2]


def test_copy_under_another_name_or_its_id_continues(delta, sync, store):
    delta.add(1)
    sync()
    delta.create_log("copy")
    copy = delta.logs["copy"]
    copy.patches = delta.logs["ds"].patches
    for number, name in ((2, "copy/"), (3, copy.id)):
        delta.add(number)
        moved = run_cli("sync", f"{delta.url}/{name}", "--to", store, "--name", "ds", "--json")
        assert (moved.json["transactions"], moved.json["position"]) == (1, str(number))


@pytest.mark.parametrize("notation", ["[A S P 2] [A S P] [A S P 3]", "[A S P 2] TX / A S P 9"])
def test_error_inside_a_patch_halts_there(delta, sync, store, notation):
    delta.append("ds", build_patch(notation))
    delta.add(3)
    halted = sync()
    assert halted.code == 65 and "--at 0+1" in halted.err
    assert run_remedy(halted, "skip").code == 0
    assert (sync().code, read_integer_objects(store)) == (0, [2, 3])


@pytest.mark.parametrize(
    "response", [(500, "oops"), (503, ""), (200, ""), (200, "<p>Sign in</p>\n")]
)
def test_invalid_response_is_an_outage_and_nothing_is_skipped(delta, reader, response):
    delta.add(1, 2, 3)
    delta.inject_fault = lambda request: response if request == 2 else None
    entries = reader.read_entries(None)
    assert next(entries).position.display_name == "1"
    with pytest.raises(Unavailable):
        next(entries)


def test_idle_poll_is_one_request_and_a_new_patch_one_more(delta, reader):
    delta.add(1, 2)
    end = reader.locate_position("end")
    delta.requests.clear()
    assert list(reader.read_entries(end)) == []
    delta.add(3)
    assert len(list(reader.read_entries(end))) == 1
    assert delta.requests == ["describe_log", "describe_log", 3]


def test_prefetch_is_bounded(delta, reader):
    delta.add(*range(1, 41))
    last = 1 + client.PREFETCH_COUNT
    barrier = threading.Barrier(client.PREFETCH_COUNT, timeout=30)
    delta.inject_fault = lambda request: (
        barrier.wait() and None if request in range(2, last + 1) else 0
    )
    entries = reader.read_entries(None)
    assert [next(entries).position.display_name for _ in range(2)] == ["1", "2"]
    assert max(numbers for numbers in delta.requests if isinstance(numbers, int)) == last
    assert [entry.position.sort_key[0] for entry in entries] == list(range(3, 41))


def test_no_thread_outlives_a_read_that_fails(delta, reader):
    delta.add(*range(20))
    delta.inject_fault = lambda request: (404, "") if request == 4 else None
    with pytest.raises(Waiting):
        list(reader.read_entries(None))
    wait_until(
        lambda: not any(numbers.name.startswith("delta") for numbers in threading.enumerate())
    )


def test_large_patch_is_read_from_disk_and_a_huge_one_refused(delta, reader, sync, monkeypatch):
    text = f'"{"x" * 2**21}"'
    delta.append("ds", f"A <urn:s> <urn:p> {text} .\n")
    assert next(reader.read_entries(None)).transaction.rows[0][3] == text
    monkeypatch.setattr(client, "MAX_PATCH_SIZE", 2**20)
    assert "larger than the limit" in sync().err


def test_credentials_are_sent_and_never_shown(delta, store):
    delta.add(1)
    delta.authorization = f"Basic {b64encode(b'me:right-secret').decode()}"
    for password, code in (("wrong-secret", 78), ("right-secret", 0)):
        result = run_cli("sync", delta.source.replace("//", f"//me:{password}@"), "--to", store)
        assert result.code == code and "-secret" not in result.out + result.err


@pytest.mark.parametrize(
    ("path", "cause"),
    [("", "[source-url-not-found]"), ("/typo", "no log 'typo'"), ("/ds/1", "not a patch log")],
)
def test_mistyped_url_leaves_no_store(delta, store, path, cause):
    result = run_cli("sync", delta.url + path, "--to", store)
    assert result.code == 78 and cause in result.err
    assert not store.exists()


@pytest.mark.parametrize("text", ["<html>", "[]", '{"id": "id:../x"}', "null"])
def test_non_delta_server_is_reported(delta, sync, text):
    delta.inject_fault = lambda request: (200, text)
    assert sync().code == 78


def test_server_that_is_down_is_an_outage():
    log = DeltaSource(f"http://{HOST}:{find_free_ports(1)[0]}/ds", ConnectionOptions())
    with closing(log), pytest.raises(Unavailable):
        log.check_access()


def test_store_moves_to_another_log_with_its_blank_nodes(delta, sync, store, log):
    delta.append("ds", build_patch("[A <_:b> P 1 / A <_:b> P 2]"))
    sync()
    (log / "patch-1").write_text(build_patch("[D <_:b> P 1]"))
    moved = (log, "--to", store, "--name", "ds")
    assert "another source type" in run_cli("sync", *moved).err
    assert run_cli("seek", *moved, "--at", "start").code == 0
    assert (run_cli("sync", *moved).code, read_integer_objects(store)) == (0, [2])


def test_dump_replaces_the_trimmed_versions(delta, sync, store, tmp_path):
    delta.add(1, 2, 3)
    delta.logs["ds"].oldest = 3
    (tmp_path / "dump.ttl").write_text("<urn:s> <urn:p> 1, 2 .")
    assert sync().code == 65
    result = sync("--snapshot", tmp_path / "dump.ttl", "--labels", "jena", "--start-at", 2)
    assert (result.code, read_integer_objects(store)) == (0, [1, 2, 3])
