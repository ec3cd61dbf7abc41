"""Replicas of a log that syncd stores, over HTTP and from its directory."""

import shutil
import threading
from contextlib import closing

import pytest

from syncd.http.client import ConnectionOptions
from syncd.log_store import compaction, patch_log
from syncd.log_store.compaction import compact_log
from syncd.log_store.patch_log import PatchLog
from syncd.log_store.patches import NewPatch
from syncd.log_store.source import LogDirectorySource
from syncd.sources.delta.source import DeltaSource
from tests.log_store.log_helpers import append_numbers, build_row
from tests.support import read_integer_objects, read_quads, run_cli


@pytest.fixture
def writer(logs_directory, monkeypatch):
    monkeypatch.setattr(patch_log, "SEGMENT_SIZE", 700)
    monkeypatch.setattr(compaction, "SNAPSHOT_PART_SIZE", 100)
    monkeypatch.setattr("syncd.server.app.MAX_RANGE_SIZE", 700)
    with PatchLog.open_or_create(logs_directory / "ds") as writer:
        yield writer


@pytest.fixture(params=["http", "directory"])
def source(request, writer, start_server):
    return start_server().source if request.param == "http" else writer.directory


def test_new_replica_and_verify_start_from_the_snapshot(writer, source, store):
    append_numbers(writer, 1, 2, 3, -1, 4, 5, 6, 7, -7)
    compact_log(writer, 7)
    pipeline = (source, "--to", store)
    assert run_cli("sync", *pipeline, "--json").json["position"] == "9"
    assert read_integer_objects(store) == [2, 3, 4, 5, 6]
    compact_log(writer, 9)
    assert run_cli("verify", *pipeline).code == 0
    append_numbers(writer, -2)
    assert (run_cli("sync", *pipeline).code, read_integer_objects(store)) == (0, [3, 4, 5, 6])


def test_replica_behind_the_snapshot_halts_and_its_remedy_deletes_stale_quads(
    writer, source, store
):
    pipeline = (source, "--to", store)
    append_numbers(writer, 1, 2)
    run_cli("sync", *pipeline)
    compact_log(writer, append_numbers(writer, -1, 3).version)
    result = run_cli("sync", *pipeline)
    assert (result.code, read_integer_objects(store)) == (65, [1, 2])
    assert "[replica-behind-retention]" in result.err and "--clear" in result.err
    assert run_cli("reset", *pipeline).code == 65
    assert run_cli("seek", *pipeline, "--at", "start").code == 65
    assert run_cli("reset", *pipeline, "--clear", "default", "--yes").code == 0
    assert (run_cli("sync", *pipeline).code, read_integer_objects(store)) == (0, [2, 3])


@pytest.mark.parametrize("is_log_target", [False, True])
def test_reset_behind_the_snapshot_must_clear_every_graph(writer, store, tmp_path, is_log_target):
    target = f"log:{tmp_path / 'copy'}" if is_log_target else store
    pipeline = (writer.directory, "--to", target)
    quads = [(*build_row(1)[1:4], graph) for graph in ("", "<urn:g>", "<urn:h>")]
    writer.append([NewPatch([("A", *quad) for quad in quads])], None)
    run_cli("sync", *pipeline)
    writer.append([NewPatch([("D", *quad) for quad in quads]), NewPatch([build_row(2)])], None)
    compact_log(writer, 3)
    result = run_cli("reset", *pipeline, "--clear", "urn:g", "--yes")
    assert result.code == 65 and "[stale-graphs-remain]" in result.err
    clear_arguments = "--clear urn:g --clear default --clear urn:h"
    assert f"{clear_arguments}\n" in result.err
    assert run_cli("reset", *pipeline, *clear_arguments.split(), "--yes").code == 0
    assert run_cli("sync", *pipeline).code == 0
    if is_log_target:
        assert run_cli("sync", target, "--to", store).code == 0
    assert (read_integer_objects(store), len(read_quads(store))) == ([2], 1)


def test_forced_reset_behind_the_snapshot_retains_another_pipelines_graph(writer, store, tmp_path):
    (tmp_path / "other.rdfp").write_text("TX .\nA <urn:s> <urn:p> 9 <urn:other> .\nTC .\n")
    pipeline = (writer.directory, "--to", store)
    append_numbers(writer, 1)
    run_cli("sync", *pipeline)
    run_cli("sync", tmp_path / "other.rdfp", "--to", store)
    compact_log(writer, append_numbers(writer, -1, 2).version)
    assert run_cli("reset", *pipeline, "--force").code == 65
    assert run_cli("reset", *pipeline, "--clear", "default", "--yes", "--force").code == 0
    assert (run_cli("sync", *pipeline).code, read_integer_objects(store)) == (0, [2, 9])


def test_remedy_for_a_replica_that_is_ahead_of_the_log_clears_its_data(writer, store, tmp_path):
    append_numbers(writer, 1)
    shutil.copytree(writer.directory, tmp_path / "backup")
    append_numbers(writer, 2)
    run_cli("sync", writer.directory, "--to", store, "--name", "replica")
    result = run_cli("sync", tmp_path / "backup", "--to", store, "--name", "replica")
    assert "[log-mismatch]" in result.err and "--clear GRAPH" in result.err


def test_copy_beside_its_served_source_leaves_the_source_readable(
    writer, start_server, logs_directory, store
):
    append_numbers(writer, 1)
    source = start_server().source
    assert run_cli("sync", source, "--to", f"log:{logs_directory / 'copy'}").code == 0
    with PatchLog(logs_directory / "copy") as copy:
        assert copy.get_head() == writer.get_head()
        assert copy.metadata.id != writer.metadata.id
    assert (run_cli("sync", source, "--to", store).code, read_integer_objects(store)) == (0, [1])


def test_blank_nodes_from_the_snapshot_can_be_deleted_later(writer, client_of_log, store):
    client_of_log.append("[A _:a P 1 / A _:b P 2]")
    compact_log(writer, 1)
    run_cli("sync", client_of_log.source, "--to", store)
    client_of_log.append("[D _:a P 1]")
    assert run_cli("sync", writer.directory, "--to", store).code == 0
    assert len(read_quads(store)) == 1


@pytest.fixture
def client_of_log(writer, start_server):
    return start_server()


def test_subscription_reports_an_append(writer, source):
    is_http = source.startswith("http")
    reader = DeltaSource(source, ConnectionOptions()) if is_http else LogDirectorySource(source)
    has_changed = threading.Event()
    with closing(reader), closing(reader.subscribe_to_changes(has_changed.set)) as subscription:
        assert list(reader.read_entries(None)) == []
        subscription.renew_subscription()
        append_numbers(writer, 1)
        assert has_changed.wait(20)


def test_dump_that_predates_the_snapshot_is_refused(writer, store, tmp_path):
    dump = tmp_path / "dump.ttl"
    dump.write_text("<urn:s> <urn:p> 1 .")
    compact_log(writer, append_numbers(writer, -1, 2).version)
    result = run_cli("sync", writer.directory, "--to", store, "--snapshot", dump)
    assert result.code == 65 and "[initial-data-outdated]" in result.err
