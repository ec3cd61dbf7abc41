"""`verify --prune` needs a log that covers the store's whole history."""

import pytest

from tests.servers.fake_delta import FakeDelta
from tests.support import build_patch, read_integer_objects, run_cli


@pytest.mark.slow
@pytest.mark.parametrize("old_source_kind", ["delta", "files"])
def test_prune_is_neither_suggested_nor_allowed_after_a_change_of_log(
    log, store, tmp_path, old_source_kind
):
    options = ("--to", store, "--name", "data")
    (old_file := tmp_path / "old.rdfp").write_text(build_patch("[A S P 1 G]"))
    with FakeDelta() as server:
        url = server.create_log("old")
        server.append("old", old_file.read_text())
        assert run_cli("sync", url if old_source_kind == "delta" else old_file, *options).code == 0
    assert run_cli("seek", log, *options, "--at", "start").code == 0
    (log / "patch-1").write_text(build_patch("[A S P 2 G] [A S P 3 G] [A S P 4 G]"))
    for _ in range(2):  # A second seek, within the new log, changes nothing.
        assert run_cli("sync", log, *options).code == 0
        result = run_cli("verify", log, *options)
        assert result.code == 0 and "earlier log" in result.out and "--prune" not in result.out
        assert run_cli("verify", log, *options, "--prune", "urn:g", "--yes").code == 2
        assert run_cli("seek", log, *options, "--at", "start").code == 0
    assert read_integer_objects(store) == [1, 2, 3, 4]


def test_prune_is_allowed_after_a_seek_within_the_log(log, store):
    (log / "patch-1").write_text(build_patch("[A S P 1 G]"))
    assert run_cli("sync", log, "--to", store).code == 0
    assert run_cli("sync", "-", "--to", store, stdin=build_patch("[A S P 9 G]").encode()).code == 0
    for command in ["seek", "--at=start"], ["sync"], ["verify", "--prune=urn:g", "--yes"]:
        assert run_cli(*command, log, "--to", store).code == 0
    assert read_integer_objects(store) == [1]


@pytest.mark.slow
@pytest.mark.parametrize("first_command", [["sync"], ["seek", "--at=start"]])
@pytest.mark.parametrize(("graph_term", "graph_name"), [(" G", "urn:g"), ("", "default")])
def test_prune_is_refused_for_a_graph_that_held_data_before_the_cursor(
    log, store, first_command, graph_term, graph_name
):
    pipeline, prune = (log, "--to", store), ("--yes", "--prune")
    (log / "patch-1").write_text(build_patch(f"[A S P 1{graph_term}]"))
    assert run_cli("sync", *pipeline).code == run_cli("reset", *pipeline).code == 0
    (log / "patch-1").write_text(build_patch(f"[A S P 2{graph_term}]"))
    assert run_cli(*first_command, *pipeline).code == run_cli("sync", *pipeline).code == 0
    result = run_cli("verify", *pipeline)
    assert result.code == 1 and "--prune" not in result.out
    assert "[prune-refused]" in run_cli("verify", *pipeline, *prune, graph_name).err
    run_cli("sync", "-", "--to", store, stdin=build_patch("[A S P 9 <urn:other>]").encode())
    assert run_cli("verify", *pipeline, "--ignore-unknown", *prune, "urn:other").code == 0
    assert read_integer_objects(store) == [1, 2]
