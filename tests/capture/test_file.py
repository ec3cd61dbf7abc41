"""A mirror of a single RDF file, and the relay log that every mirror has."""

import shutil
import threading

import pytest

from syncd import Replicator
from syncd.capture import relay_log
from syncd.replication.pipeline import Pipeline
from tests.capture.mirror_helpers import Mirror, format_numbers
from tests.support import EXAMPLES, read_quads, run_cli, wait_until

BLANK_NODES = "<urn:a> <urn:list> (1 2 [ <urn:q> 3 ]) . _:x <urn:q> _:y . _:y <urn:q> _:x ."


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def interrupt_sync(mirror, monkeypatch, batch_count):
    step = Pipeline.run_step

    def step_until_limit(pipeline):
        if pipeline.statistics.batches >= batch_count:
            raise RuntimeError("injected")
        return step(pipeline)

    with monkeypatch.context() as patch:
        patch.setattr("syncd.replication.pipeline.MAX_CHAIN_SECONDS", 0)  # One batch per step.
        patch.setattr(Pipeline, "run_step", step_until_limit)
        assert mirror.run_command("sync", "--batch-size", 1).code == 1


def test_each_sync_sends_only_the_difference(mirror):
    assert mirror.sync_text(format_numbers([1, 2, 3])) == (3, 0)
    assert mirror.sync_text(format_numbers([4, 3, 2])) == (1, 1)
    assert mirror.sync_text(format_numbers([2, 3, 4])) == (0, 0)
    assert mirror.read_numbers() == [2, 3, 4]
    assert mirror.run_command("status", "--json").json["position"] == "2"
    mirror.assert_verified()


def test_unchanged_blank_node_structures_give_no_rows(mirror):
    assert mirror.sync_text(BLANK_NODES) == (10, 0)
    assert mirror.sync_text("[] <urn:p> 1 ." + BLANK_NODES.replace("_:x", "_:z")) == (1, 0)
    assert mirror.sync_text("[] <urn:p> 1 .") == (0, 10)


def test_deleting_one_of_two_equal_values_keeps_the_other(mirror):
    mirror.sync_text("<urn:s> <urn:p> 1, 01 .")
    mirror.sync_text("<urn:s> <urn:p> 1 .")
    assert mirror.read_numbers() == [1]


def test_other_writers_and_state_graphs_are_not_affected(mirror, store):
    run_cli("sync", "-", "--to", store, stdin=b"A <urn:other> <urn:p> 9 .\n")
    mirror.sync_text(format_numbers([1]) + format_numbers([5], "<urn:syncd:state>"))
    mirror.sync_text(format_numbers([2]))
    assert mirror.read_numbers() == [2, 9]


def test_graphs_are_selected_and_renamed(mirror):
    mirror.settings["graphs"] = {"select": "urn:g:*", "rename": {"urn:g:1": "urn:h"}}
    mirror.sync_text(format_numbers([1]) + format_numbers([2, 3], "<urn:g:1>"))
    mirror.sync_text(format_numbers([1]) + format_numbers([3], "<urn:g:1>"))
    assert [(s, g) for s, _, _, g in mirror.read_quads()] == [("<urn:s:3>", "<urn:h>")]


@pytest.mark.parametrize("remaining_count", [0, 200])
def test_shrinking_halts_until_forced(mirror, dump, remaining_count):
    mirror.sync_text(format_numbers(range(300)))
    dump.write_text(format_numbers(range(remaining_count)))
    assert mirror.run_command("sync").code == 65
    assert mirror.get_error_code() == "max-shrink-exceeded"
    assert len(mirror.read_quads()) == 300
    options = ["--max-shrink", "50%"] if remaining_count else ["--force"]
    assert mirror.run_sync(*options) == (0, 300 - remaining_count)


def test_invalid_or_open_file_captures_nothing(mirror, dump):
    mirror.sync_text(format_numbers([1, 2]))
    dump.write_text(format_numbers([1]) + "<urn:s:2> <urn")
    assert mirror.run_command("sync").code == 65
    with dump.open("w") as file:
        print(format_numbers([1]), file=file, flush=True)
        assert mirror.get_error_code() == "file-incomplete"
    assert mirror.read_numbers() == [1, 2]


def test_ignored_bad_rows_become_dead_letters(tmp_path, store):
    mirror = Mirror(tmp_path / "dump.nt", store)
    mirror.source.write_text('<urn:s> <urn:p> "1" .\n<urn:s> <urn:p> .\n')
    result = mirror.run_command("sync", "--ignore-bad-tuples", "--json").json
    assert (result["added"], result["bad_rows"]) == (1, 1)


def test_only_sync_captures_into_the_relay_log(mirror, dump):
    mirror.sync_text(format_numbers([1, 2]))
    dump.write_text(format_numbers([2, 3]))
    expected_files = read_files(mirror.get_relay_directory())
    assert "<urn:s:3>" in mirror.run_command("sync", "--dry-run").out
    assert "1 transaction is ready" in mirror.run_command("check").out
    assert mirror.run_command("status").code == 0
    assert mirror.run_command("wait", "--max-wait", "1ms").code == 75
    report = mirror.run_command("verify", "--json", "--repair").json
    assert (report["equal"], report["missing"], report["deleted"]) == (False, 1, 1)
    assert read_files(mirror.get_relay_directory()) == expected_files
    assert mirror.read_numbers() == [1, 2]


def test_verify_repairs_a_replica(mirror, store):
    mirror.sync_text(format_numbers([1, 2]))
    run_cli("sync", "-", "--to", store, stdin=b"D <urn:s:1> <urn:p> 1 .\n")
    assert mirror.run_command("verify").code == 1
    assert mirror.run_command("verify", "--repair").code == 0
    assert mirror.read_numbers() == [1, 2]


def test_another_location_halts_unless_its_content_is_equal(mirror, tmp_path):
    mirror.settings["name"] = "catalog"
    mirror.sync_text(format_numbers([1]) + BLANK_NODES)
    mirror.source = mirror.source.rename(tmp_path / "moved.trig")
    assert mirror.run_sync() == (0, 0)
    assert mirror.sync_text(format_numbers([2])) == (1, 11)
    mirror.source = tmp_path / "other.trig"
    mirror.source.write_text(format_numbers([3]))
    assert mirror.get_error_code() == "source-location-changed"
    assert mirror.run_sync("--accept-change") == (1, 1)


def test_recreated_store_receives_no_outdated_capture(mirror, store):
    mirror.sync_text(format_numbers(range(300)))
    shutil.rmtree(store)
    assert mirror.sync_text(format_numbers([1])) == (1, 0)


def test_reset_still_deletes_what_the_source_has_dropped(mirror):
    mirror.sync_text(format_numbers([1, 2]))
    assert mirror.run_command("reset", "--yes").code == 0
    mirror.sync_text(format_numbers([2]))
    assert mirror.read_numbers() == [2]


def test_other_location_after_reset_halts_until_the_change_is_accepted(mirror, dump):
    mirror.settings["name"] = "mirror"
    mirror.sync_text(format_numbers([1, 2]))
    assert mirror.run_command("reset", "--yes").code == 0
    mirror.source = dump.with_name("other.trig")
    mirror.source.write_text(format_numbers([2, 3]))
    assert mirror.get_error_code() == "source-location-changed"
    mirror.run_sync("--accept-change")
    assert mirror.read_numbers() == [2, 3]


@pytest.mark.parametrize(
    "mapping", [{"default-graph": "urn:h"}, {"graphs": {"rename": {"default": "urn:h"}}}]
)
@pytest.mark.parametrize(
    ("remedy", "expected"),
    [(("reset", "--yes", "--clear", "urn:g"), [3]), (("sync", "--accept-change"), [1, 2, 3])],
)
def test_other_location_and_graph_after_reset_halts(mirror, dump, mapping, remedy, expected):
    mirror.settings = {"name": "mirror", "default-graph": "urn:g"}
    mirror.sync_text(format_numbers([1, 2]))
    assert mirror.run_command("reset", "--yes").code == 0
    mirror.source, mirror.settings = dump.with_name("other.trig"), {"name": "mirror", **mapping}
    mirror.source.write_text(format_numbers([3]))
    result = mirror.run_command("sync")
    assert result.code == 65 and "--clear urn:g" in result.err
    assert mirror.run_command(*remedy).code == 0
    mirror.run_sync()
    assert mirror.read_numbers() == expected


def test_other_location_after_clear_replays_no_old_data(mirror, dump, store):
    mirror.settings |= {"name": "mirror", "default-graph": "urn:g"}
    mirror.sync_text(format_numbers([1, 2]))
    run_cli("sync", "-", "--to", store, stdin=b"A <urn:other> <urn:q> 9 <urn:other> .\n")
    assert mirror.run_command("reset", "--yes", "--clear", "urn:g").code == 0
    mirror.source = dump.with_name("other.trig")
    assert mirror.sync_text(format_numbers([3])) == (1, 0)
    assert mirror.read_numbers() == [3]


def test_lost_relay_log_halts_until_the_target_is_adopted(mirror, dump, store):
    mirror.settings |= {"graphs": {"rename": {"urn:g": "urn:h"}}, "default-graph": "urn:default"}
    mirror.sync_text(BLANK_NODES + format_numbers([1, 2], "<urn:g>"))
    run_cli("sync", "-", "--to", store, stdin=b"A <urn:other> <urn:p> 9 <urn:other> .\n")
    shutil.rmtree(mirror.state_root)
    dump.write_text(BLANK_NODES + format_numbers([2, 3], "<urn:g>"))
    for command in ("sync", "verify"):
        assert mirror.get_error_code(command) == "relay-log-missing"
    assert mirror.run_sync("--adopt-target") == (1, 1)
    assert mirror.sync_text(format_numbers([3], "<urn:g>")) == (0, 11)
    assert mirror.read_numbers() == [3, 9]


def test_outdated_relay_log_halts(mirror, tmp_path):
    mirror.sync_text(format_numbers([1]))
    shutil.copytree(mirror.state_root, tmp_path / "backup")
    mirror.sync_text(format_numbers([2]))
    shutil.rmtree(mirror.state_root)
    (tmp_path / "backup").rename(mirror.state_root)
    assert mirror.get_error_code() == "relay-log-mismatch"


def test_max_shrink_applies_to_an_adoption(mirror, dump, store):
    rows = "".join(f"A {line}\n" for line in format_numbers(range(200)).splitlines())
    run_cli("sync", "-", "--to", store, stdin=rows.encode())
    dump.write_text(format_numbers([1]))
    assert mirror.get_error_code("sync", "--adopt-target") == "max-shrink-exceeded"
    assert mirror.run_sync("--adopt-target", "--force") == (0, 199)


@pytest.mark.slow
def test_relay_log_is_compacted_and_replays_from_its_snapshot(mirror, monkeypatch):
    monkeypatch.setattr(relay_log, "MIN_COMPACTION_SIZE", 1)
    for start in range(4):
        mirror.sync_text(format_numbers(range(start, start + 3)))
    assert list(mirror.get_relay_directory().glob("snapshot-*"))
    mirror.assert_verified()
    assert mirror.run_command("seek", "--at", "start").code == 0
    mirror.sync_text(format_numbers([5, 6]))
    assert mirror.read_numbers() == [5, 6]


def test_relay_log_of_large_patches_is_compacted_only_with_deletes(mirror, monkeypatch):
    monkeypatch.setattr(relay_log, "MIN_COMPACTION_SIZE", 1)
    monkeypatch.setattr(relay_log, "_MIN_LARGE_PATCH_SIZE", 1)
    for numbers, is_compacted in ((range(5), False), (range(50), False), (range(30, 80), True)):
        mirror.sync_text(format_numbers(numbers))
        assert mirror.run_command("sync").code == 0
        assert any(mirror.get_relay_directory().glob("snapshot-*")) == is_compacted
    mirror.assert_verified()


@pytest.mark.usefixtures("small_parts")
def test_interrupted_load_resumes_without_the_source(mirror, dump, monkeypatch):
    dump.write_text(format_numbers(range(100)))
    interrupt_sync(mirror, monkeypatch, 3)
    loaded_count = len(mirror.read_quads())
    assert 0 < loaded_count < 100
    status = mirror.run_command("status")
    assert "1:part-3-of-" in status.out and "change-partly-applied" in status.out + status.err
    dump.unlink()
    result = mirror.run_command("sync", "--json").json
    assert (result["added"], result["position"]) == (100 - loaded_count, "1")
    assert result["error"]["code"] == "source-file-missing"


def test_log_target_receives_each_difference(dump, store, tmp_path):
    mirror = Mirror(dump, f"log:{tmp_path / 'log'}")
    mirror.sync_text(format_numbers([1, 2]))
    assert mirror.sync_text(format_numbers([2, 3])) == (1, 1)
    mirror.assert_verified()
    assert run_cli("sync", tmp_path / "log", "--to", store, "--json").json["transactions"] == 2
    assert {s for s, *_ in read_quads(store)} == {"<urn:s:2>", "<urn:s:3>"}


def test_replicator_follows_a_file(dump, oxigraph):
    mirror = Mirror(dump, oxigraph.url)
    dump.write_text(format_numbers([1]))
    with Replicator(dump, oxigraph.url, poll=0.02) as replicator:
        thread = threading.Thread(target=replicator.follow)
        thread.start()
        wait_until(lambda: mirror.read_numbers() == [1])
        dump.with_suffix(".new").write_text(format_numbers([2]))
        dump.with_suffix(".new").rename(dump)
        replicator.wait_until_applied(timeout=30)
        assert mirror.read_numbers() == [2]
    thread.join()


def test_mirror_example_replicates_each_dump(tmp_path):
    example = shutil.copytree(EXAMPLES / "mirror", tmp_path / "example")
    for day, summary in ("monday", "+13 -0"), ("tuesday", "+4 -3"):
        shutil.copy(example / f"{day}.ttl", example / "products.ttl")
        assert summary in run_cli("sync", "--config", example / "syncd.yaml").out
    assert run_cli("verify", "--config", example / "syncd.yaml", "--json").json["quads"] == 14
