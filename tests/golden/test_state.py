"""Skip notes, state directories, written logs and `--json` output keep their format 1 meaning."""

import json
import shutil

import pytest

from syncd import RDFChangesManagedOutput, read_patch
from tests.golden.generate import OUTPUT_DIRECTORY, WORK_DIRECTORY, make_patch
from tests.golden.scenario import assert_contains, compute_state_directory_name
from tests.support import read_integer_objects, run_cli


def remove_times(value):
    """Return the JSON `value` without the fields that depend on the clock."""
    if isinstance(value, dict):
        return {
            key: remove_times(item) for key, item in value.items() if key not in ("time", "since")
        }
    return list(map(remove_times, value)) if isinstance(value, list) else value


def read_json_lines(path):
    return list(map(json.loads, path.read_text().splitlines()))


def test_state_directory_name_formula_matches_the_recorded_names():
    """Every restored scenario finds its state through this formula."""
    directories = list(OUTPUT_DIRECTORY.glob("*/state/*"))
    assert len(directories) == 7
    for directory in directories:
        target = WORK_DIRECTORY / directory.parent.parent.name / "store"
        assert directory.name == compute_state_directory_name(target)


def test_stored_skip_notes_are_listed_and_replayed(restore_scenario):
    scenario = restore_scenario("skips")
    dead_letters = (scenario.state_directory / "dead-letters.jsonl").read_text()
    scenario.install_log("final")
    *commands, replay = scenario.commands["final"]
    for command in commands:
        scenario.repeat_command(command)
    scenario.delete_data()
    scenario.repeat_command(replay)
    assert scenario.read_data() == scenario.read_recorded_data("resumed.nq")
    assert (scenario.state_directory / "dead-letters.jsonl").read_text() == dead_letters


@pytest.mark.parametrize("name", ["skips", "commands"])
def test_new_pipeline_writes_the_recorded_fields(restore_scenario, name):
    scenario = restore_scenario(name)
    paths = list(scenario.state_directory.glob("*.json*"))
    expected_files = list(map(read_json_lines, paths))
    shutil.rmtree(scenario.directory / "store")
    shutil.rmtree(scenario.state_directory)
    for command in scenario.commands["initial"]:
        scenario.repeat_command(remove_times(command))
    assert_contains(list(map(read_json_lines, paths)), remove_times(expected_files))
    assert scenario.read_data() == scenario.read_recorded_data("store.nq")


@pytest.mark.parametrize("remaining_report", ["run.json", "sync.json"])
def test_status_reads_a_stored_report(restore_scenario, remaining_report):
    scenario = restore_scenario("halted")
    scenario.repeat_command(scenario.commands["initial"][-1])
    for path in scenario.state_directory.glob("*.json"):
        if path.name != remaining_report:
            path.unlink()
    (report,) = read_json_lines(scenario.state_directory / remaining_report)
    (status,) = scenario.run_command("status", exit_code=65)
    assert status["state"] == "halted"
    assert status["last_error"]["what"] == report["fault"]["what"]
    assert status["last_error"]["where"] == report["fault"]["where"]


def test_json_output_of_status_check_verify_and_reset(restore_scenario):
    scenario = restore_scenario("commands")
    commands = scenario.commands["final"]
    for command in commands[:3]:
        scenario.repeat_command(command)
    scenario.open_store().update(
        "DELETE DATA { GRAPH <urn:g> { <urn:s> <urn:p> 2 } }; INSERT DATA { <urn:s> <urn:p> 1 }"
    )
    for command in commands[3:]:
        scenario.repeat_command(command)
    assert set(scenario.open_store()) == scenario.read_recorded_quads("resumed.nq")


@pytest.mark.parametrize("name", ["versions_dated", "versions_undated"])
def test_stored_versions_keep_their_iris_and_times(restore_scenario, name):
    scenario = restore_scenario(name)
    for command in scenario.commands["initial"][1:]:
        scenario.repeat_command(command)
    scenario.delete_data()
    scenario.run_command("verify", "--repair")
    assert scenario.read_data() == scenario.read_recorded_data("store.nq")


@pytest.mark.parametrize("name", ["versions_dated", "versions_undated"])
def test_stored_version_index_is_used_without_the_applied_files(restore_scenario, name):
    scenario = restore_scenario(name)
    scenario.install_log("final")
    for number in 1, 2:
        (scenario.directory / "log" / f"patch-{number}").unlink()
    scenario.repeat_command(scenario.commands["final"][0])
    member = "https://shop.example/product/kettle"
    (history,) = scenario.run_command("history", member, "--at", "2999-01-01T00:00:00Z")
    (version,) = history["versions"]
    assert all(text in version["nquads"] for text in ("49.95", "EUR", "Gooseneck kettle"))


def test_diff_produces_the_recorded_blank_node_labels(restore_scenario):
    scenario = restore_scenario("diff")
    dumps = sorted(scenario.recorded_directory.glob("dump-*.ttl"))
    result = run_cli("diff", *dumps)
    arguments = ("sync", "-", "--to", "store", "--global-bnode-identity")
    assert run_cli(*arguments, stdin=result.out.encode()).code == 0
    assert scenario.read_data() == scenario.read_recorded_data("resumed.nq")


def test_diff_appends_to_a_stored_log(restore_scenario):
    scenario = restore_scenario("diff")
    assert run_cli("diff", "--append", "log", scenario.recorded_directory / "dump-2.ttl").code == 0
    scenario.run_command("sync")
    assert scenario.read_data() == scenario.read_recorded_data("resumed.nq")


@pytest.mark.parametrize("policy", ["directory", "fixed", "date", "timestamp", "index", "shift"])
def test_written_log_is_continued(tmp_path, store, policy):
    log = shutil.copytree(OUTPUT_DIRECTORY.with_name("format1_logs") / policy, tmp_path / "log")
    arguments = [log] if policy == "directory" else [log / "log", policy]
    (tmp_path / "next.rdfp").write_text(make_patch(3))
    with RDFChangesManagedOutput(*arguments) as output:
        read_patch(tmp_path / "next.rdfp", output)
    assert sum(path.read_text().count("H prev") for path in log.iterdir()) == 2
    assert run_cli("sync", log, "--to", store, "--json").json["transactions"] == 3
    assert read_integer_objects(store) == [1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("command", [["sync"], ["verify"], ["status", "--skipped"]])
def test_skip_note_of_a_newer_format_is_refused_and_unchanged(restore_scenario, command):
    scenario = restore_scenario("skips")
    scenario.install_log("final")
    scenario.open_store().update(
        "INSERT DATA { GRAPH <urn:syncd:state> { <urn:syncd:pipeline:golden> <urn:syncd:skipped> "
        """'{"format":99}' } }"""
    )
    expected_quads = set(scenario.open_store())
    result = run_cli(*command, "--config", "syncd.yaml")
    assert result.code == 78 and "newer syncd" in result.err + result.out
    assert set(scenario.open_store()) == expected_quads
