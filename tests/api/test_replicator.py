"""`Replicator` runs the commands' operations from Python."""

import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from SPARQLWrapper import SPARQLWrapper

import syncd
from tests.proxy import Proxy, Response
from tests.support import build_patch, read_integer_objects, run_cli


def write_patch(log, number, notation):
    (log / f"patch-{number}").write_text(build_patch(notation))


@pytest.mark.parametrize(
    ("command", "method"),
    [("sync", "sync"), ("verify", "verify"), ("status", "get_status"), ("check", "check")],
)
def test_result_has_the_fields_of_the_json_output(log, store, command, method):
    write_patch(log, 1, "[A S P 1]")
    replicator = syncd.Replicator(log, store)
    assert replicator.sync().transactions == 1
    result = getattr(replicator, method)()
    expected = run_cli(command, log, "--to", store, "--json").json
    names = expected.keys() - {"seconds", "checks", "error"}
    assert {name: getattr(result, name) for name in names} == {n: expected[n] for n in names}


def test_error_is_raised_and_its_remedy_resolves_it(log, store):
    write_patch(log, 1, "[A S P 1] [A S P] [A S P 3]")
    replicator = syncd.Replicator(log, store)
    with pytest.raises(syncd.DataError) as raised:
        replicator.sync()
    assert replicator.get_status().exit_code == 65
    assert replicator.skip(raised.value.remedies[0].position).skipped
    replicator.sync()
    assert read_integer_objects(store) == [1, 3]
    assert replicator.seek("start").position == "start"
    assert replicator.reset(clear="default").cleared == ["default"]
    assert read_integer_objects(store) == []


def test_settings_are_validated_python_values(log, store, tmp_path):
    write_patch(log, 1, "[A S P 1 / A S P]")
    source = {"location": log, "ignore_gaps": True, "settle": timedelta(milliseconds=1)}
    replicator = syncd.Replicator(source, store, ignore_bad_tuples=True, state_dir=tmp_path / "s")
    assert replicator.sync().dead_letters.is_relative_to(tmp_path / "s")
    for settings in ({"batch_sise": 1}, {"poll": -1}, {"poll": True}):
        with pytest.raises(syncd.ConfigError, match="invalid-setting"):
            syncd.Replicator(log, store, **settings)


def test_follow_retries_an_outage_with_the_credentials_of_a_sparqlwrapper(log, oxigraph):
    write_patch(log, 1, "[A S P 1]")
    requests, stop_event = [], threading.Event()
    with Proxy(oxigraph.url) as proxy, ThreadPoolExecutor() as executor:

        def fail_first_requests(request):
            requests.append(request)
            return Response(503) if len(requests) < 4 else proxy.forward_request(request)

        proxy.intercept = fail_first_requests
        wrapper = SPARQLWrapper(proxy.url)
        wrapper.setCredentials("ann", "secret")
        with syncd.Replicator(log, wrapper, poll=0.01) as replicator:
            following = executor.submit(replicator.follow, stop_event)
            replicator.wait_until_applied(timeout=30)
            assert read_integer_objects(oxigraph.url) == [1]
            stop_event.set()
            following.result(30)
    assert {request.headers["authorization"] for request in requests} == {"Basic YW5uOnNlY3JldA=="}


def test_close_stops_following_into_an_embedded_store(log, store):
    with ThreadPoolExecutor() as executor, syncd.Replicator(log, store, poll=0.05) as replicator:
        following = executor.submit(replicator.follow)
        for number in (1, 2):
            write_patch(log, number, f"[A S P {number}]")
            replicator.wait_until_applied(timeout=30)
    following.result()
    assert read_integer_objects(store) == [1, 2]


def test_wait_times_out_only_for_a_position_beyond_the_cursor(log, store):
    write_patch(log, 1, "[A S P 1]")
    replicator = syncd.Replicator(log, store)
    first_position = replicator.sync().position
    write_patch(log, 2, "[A S P 2]")
    for position in ("start", first_position, "patch-2"):
        replicator.wait_until_applied(position, timeout=0)
    with pytest.raises(syncd.TryLater, match="wait-timeout"):
        replicator.wait_until_applied(timeout=0)
    replicator.sync()
    replicator.wait_until_applied(first_position, timeout=0)


def test_import_loads_no_slow_dependency():
    program = "import sys, syncd; print({'httpx', 'pydantic_core', 'rdflib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_wait_includes_the_snapshot_of_an_empty_log(log, store, tmp_path):
    dump = tmp_path / "dump.ttl"
    dump.write_text("<urn:s> <urn:p> 1 .")
    replicator = syncd.Replicator(log, store, snapshot=dump, start_at="start")
    with pytest.raises(syncd.TryLater, match="wait-timeout"):
        replicator.wait_until_applied(timeout=timedelta(0))
    replicator.sync()
    replicator.wait_until_applied(timeout=0)
    assert read_integer_objects(store) == [1]


def test_relative_paths_are_resolved_at_construction(log, tmp_path, monkeypatch):
    write_patch(log, 1, "[A S P 1]")
    monkeypatch.chdir(tmp_path)
    replicator = syncd.Replicator(log, "./replica")
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    replicator.sync()
    assert read_integer_objects(str(tmp_path / "replica")) == [1]


def test_dry_run_must_be_a_function(log, store):
    with pytest.raises(syncd.UsageError, match="dry_run"):
        syncd.Replicator(log, store).sync(dry_run=True)


def test_error_can_be_pickled_for_another_process(log, store):
    write_patch(log, 1, "[A S P]")
    with pytest.raises(syncd.DataError) as raised:
        syncd.Replicator(log, store).sync()
    error, copy = raised.value, pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), copy.args, vars(copy)) == (type(error), error.args, vars(error))
