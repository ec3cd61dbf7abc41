"""`syncd log` and `syncd wait`."""

import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from syncd.cli.commands import log as log_commands
from syncd.log_store.patch_log import PatchLog
from syncd.log_store.patches import NewPatch
from syncd.server.options import ServerOptions
from syncd.server.service import LogServer
from tests.log_store.log_helpers import append_numbers, build_row, replay_numbers
from tests.support import build_patch, format_integer, read_integer_objects, run_cli

TOKEN = "0123456789abcdef"


def format_quads(*numbers):
    return "".join(f"<urn:s> <urn:p> {format_integer(number)} .\n" for number in numbers)


def format_patch(*numbers):
    rows = [f"{'D' if number < 0 else 'A'} {format_quads(abs(number))}" for number in numbers]
    return f"TX .\n{''.join(rows)}TC .\n"


def write_patches(directory, *notations):
    for number, notation in enumerate(notations, 1):
        (directory / f"patch-{number}").write_text(build_patch(notation))


def assert_fails(result, exit_code, code):
    assert (result.code, result.out) == (exit_code, ""), result.err
    assert f"[{code}]" in result.err


@pytest.fixture
def patch_log(tmp_path):
    """A log that adds 1 and 2, then deletes 1, then adds 3, on 1 to 3 March 2024."""
    transactions = [[build_row(1), build_row(2)], [build_row(1, "D")], [build_row(3)]]
    with PatchLog.open_or_create(tmp_path / "logs" / "ds") as log:
        for day, rows in enumerate(transactions, 1):
            log.append([NewPatch(rows, timestamp=datetime(2024, 3, day, 12, tzinfo=UTC))], None)
        yield log


@pytest.fixture(params=["directory", "served"])
def location(request, patch_log, tmp_path):
    if request.param == "directory":
        yield patch_log.directory
        return
    with LogServer(ServerOptions(str(tmp_path / "logs"), port=0)) as server:
        yield f"{server.url.rstrip('/')}/ds"


def test_list_export_and_diff_accept_positions_and_times(location):
    assert run_cli("log", "list", location).out.splitlines() == [
        "1       2024-03-01T12:00:00Z  +2 -0",
        "2       2024-03-02T12:00:00Z  +0 -1",
        "3       2024-03-03T12:00:00Z  +1 -0",
    ]
    expected = {
        "position": "2",
        "previous": "1",
        "time": "2024-03-02T12:00:00+00:00",
        "added": 0,
        "deleted": 1,
        "kind": "transaction",
    }
    for since, until in ("1", "2"), ("2024-03-02",) * 2, ("2024-03-02T12:00:00Z",) * 2:
        result = run_cli("log", "list", location, "--since", since, "--until", until, "--json")
        assert result.json == expected
    assert run_cli("log", "export", location).out == format_quads(2, 3)
    assert run_cli("log", "export", location, "--at", "2024-03-01").out == format_quads(1, 2)
    assert run_cli("log", "export", location, "--at", "2024-02-01") == (0, "", "")
    assert run_cli("log", "diff", location, "--from", "1").out == format_patch(-1, 3)
    result = run_cli("log", "diff", location, "--from", "end", "--to", "2024-03-01")
    assert result.out == format_patch(-3, 1)
    assert_fails(run_cli("log", "export", location, "--at", "4"), 2, "invalid-position")


def test_restore_requires_confirmation_then_appends_once(location, patch_log):
    result = run_cli("log", "restore", location, "--at", "1")
    assert_fails(result, 2, "confirmation-required")
    assert "adds 1 quad and deletes 1" in result.err
    assert patch_log.get_head().version == 3
    arguments = ("log", "restore", location, "--at", "1", "--yes", "--json")
    expected = {"at": "1", "head": "3", "added": 1, "deleted": 1, "version": 4}
    assert run_cli(*arguments).json == expected
    assert replay_numbers(patch_log.directory) == [1, 2]
    assert run_cli(*arguments).json["version"] is None
    assert patch_log.get_head().version == 4


def test_restore_refuses_to_undo_patches_of_a_pipeline(log, tmp_path):
    write_patches(log, "[A S P 1]", "[D S P 1]")
    copy = tmp_path / "copy"
    assert run_cli("sync", log, "--to", f"log:{copy}").code == 0
    with PatchLog(copy) as writer:
        append_numbers(writer, 2)
    assert run_cli("log", "restore", copy, "--at", "2", "--yes").code == 0
    arguments = ("log", "restore", copy, "--at", "1", "--yes")
    assert_fails(run_cli(*arguments), 2, "restore-pipeline-target")
    assert replay_numbers(copy) == []
    assert (run_cli(*arguments, "--force").code, replay_numbers(copy)) == (0, [1])


def test_restore_appends_nothing_if_head_changes_during_prompt(location, patch_log, monkeypatch):
    monkeypatch.setattr(log_commands, "confirm_deletion", lambda *_: append_numbers(patch_log, 9))
    assert_fails(run_cli("log", "restore", location, "--at", "1"), 75, "restore-head-changed")
    assert replay_numbers(patch_log.directory) == [2, 3, 9]


def test_restore_uses_token_from_flag_or_configured_pipeline(patch_log, tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    with LogServer(ServerOptions(str(tmp_path / "logs"), port=0, token=TOKEN)) as server:
        url = f"{server.url.rstrip('/')}/ds"
        source = {"location": url, "auth": {"token-file": "token"}}
        config = tmp_path / "syncd.yaml"
        config.write_text(json.dumps({"pipelines": [{"source": source, "target": "store"}]}))
        assert_fails(run_cli("log", "list", url), 78, "access-denied")
        assert run_cli("log", "export", "--config", config).out == format_quads(2, 3)
        run_cli("log", "restore", url, "--at", "1", "--yes", "--token-file", tmp_path / "token")
    assert replay_numbers(patch_log.directory) == [1, 2]


def test_compacted_log_serves_only_retained_points(location, patch_log):
    append_numbers(patch_log, -2)
    arguments = ("log", "compact", f"log:{patch_log.directory}", "--json", "--keep")
    assert run_cli(*arguments, "1d").json == {"version": 3, "patches": 3, "quads": 2}
    lines = run_cli("log", "list", location).out.splitlines()
    assert lines[0] == "3       2024-03-03T12:00:00Z  +2 -0  snapshot"
    assert [line[0] for line in lines] == ["3", "4"]
    assert run_cli("log", "export", location, "--at", "2024-03-04").out == format_quads(2, 3)
    assert run_cli("log", "diff", location, "--from", "4", "--to", "3").out == format_patch(2)
    for point in "start", "2024-03-02":
        result = run_cli("log", "restore", location, "--at", point, "--yes")
        assert_fails(result, 2, "point-not-retained")
    assert run_cli(*arguments, "0s").json == {"version": 4, "patches": 1, "quads": 1}


def test_compact_divides_no_page_of_the_feed(patch_log):
    times = [datetime(2024, 4, 1, 12, minute, tzinfo=UTC) for minute in (0, 50)]
    patch_log.append([NewPatch(timestamp=time) for time in times], None)
    age = datetime.now(UTC) - datetime(2024, 4, 1, 12, 25, tzinfo=UTC)
    arguments = (patch_log.directory, "--json", "--keep", f"{int(age.total_seconds())}s")
    assert run_cli("log", "compact", *arguments).json["version"] == 3


def test_compact_refuses_other_logs_and_invalid_durations(log, patch_log):
    assert_fails(run_cli("log", "compact", log, "--keep", "1d"), 78, "log-not-found")
    assert_fails(run_cli("log", "compact", "http://host/ds", "--keep", "1d"), 2, "invalid-usage")
    assert run_cli("log", "compact", patch_log.directory, "--keep", "30").code == 2
    assert patch_log.get_head().version == 3
    assert patch_log.metadata.snapshot is None


def test_restore_of_files_prints_patch_with_blank_node_labels(log):
    write_patches(log, "[A _:b P 1 G]", "TX / D _:b P 1 G / TA", "[D _:b P 1 G]")
    listed = map(json.loads, run_cli("log", "list", log, "--json").out.splitlines())
    first, aborted, last = (SimpleNamespace(**fields) for fields in listed)
    assert (first.time, aborted.kind, last.deleted) == (None, "aborted", 1)
    quad = f"<urn:p> {format_integer(1)} <urn:g> .\n"
    assert run_cli("log", "export", log, "--at", last.previous).out == f"_:b {quad}"
    for point in last.previous, "patch-3":
        assert run_cli("log", "restore", log, "--at", point).out == f"TX .\nA <_:b> {quad}TC .\n"
    assert len(list(log.iterdir())) == 3
    assert_fails(run_cli("log", "export", log, "--at", "2024-03-01"), 2, "timestamp-missing")


def test_log_with_preexisting_data_requires_snapshot_or_empty_start(log, tmp_path):
    write_patches(log, "[A S P 2]", "[D S P 1 / D S P 2 / D S P 3]")
    (tmp_path / "dump.nt").write_text(format_quads(1))
    restore = ("log", "restore", log, "--at", "patch-2")
    assert_fails(run_cli(*restore), 65, "log-younger-than-data")
    assert run_cli(*restore, "--snapshot", tmp_path / "dump.nt").out == format_patch(1, 2)
    assert run_cli(*restore, "--assume-empty-start").out == format_patch(2)
    assert run_cli("log", "diff", log, "--from", "patch-2").out == format_patch(-1, -2, -3)
    assert "warning" in run_cli("log", "export", log).err


def test_delete_in_another_lexical_form_needs_literal_equality(log):
    write_patches(log, "[A S P 055]", "[D S P 55]")
    restore = ("log", "restore", log, "--at", "patch-2", "--assume-empty-start")
    assert_fails(run_cli(*restore), 65, "literal-equality-unknown")
    assert run_cli(*restore, "--literal-equality", "term").out == format_patch()
    result = run_cli(*restore[:-1], "--literal-equality", "value")
    assert result.out == f"TX .\nA {format_quads('055')}TC .\n"
    assert run_cli("log", "export", log, "--literal-equality", "value") == (0, "", "")


def test_restore_by_value_adds_again_the_forms_that_its_deletes_remove(log):
    write_patches(log, "[A S P 055]", "[A S P 55]")
    result = run_cli("log", "restore", log, "--at", "patch-2", "--literal-equality", "value")
    assert result.out == f"TX .\nD {format_quads(55)}A {format_quads('055')}TC .\n"


def test_point_before_start_at_is_refused(patch_log, tmp_path):
    (tmp_path / "dump.nt").write_text(format_quads(2, 7))
    dump = ("--snapshot", tmp_path / "dump.nt", "--start-at", "2")
    export = ("log", "export", patch_log.directory, *dump, "--at")
    assert run_cli(*export, "2024-03-02").out == format_quads(2, 7)
    for point in "1", "2024-03-01":
        assert_fails(run_cli(*export, point), 2, "point-not-retained")


def test_invalid_row_halts_only_a_replay_that_reaches_it(log):
    write_patches(log, "[A S P 1]", '[A "literal" P 2 / A S P 3]')
    assert run_cli("log", "list", log).out.splitlines()[1].endswith("invalid")
    assert run_cli("log", "export", log, "--at", "patch-2").out == format_quads(1)
    assert_fails(run_cli("log", "export", log), 65, "invalid-row")
    assert run_cli("log", "export", log, "--ignore-bad-tuples").out == format_quads(1, 3)


def test_missing_beginning_is_refused_without_a_pipeline_remedy(log):
    write_patches(log, "[A S P 1]", "[A S P 2]")
    (log / "patch-1").unlink()
    result = run_cli("log", "export", log)
    assert_fails(result, 65, "log-beginning-missing")
    assert "syncd sync" not in result.err
    assert run_cli("log", "export", log, "--start-at", "start").out == format_quads(2)


def test_wait_accepts_a_compacted_version(patch_log, store):
    pipeline = (patch_log.directory, "--to", store)
    assert run_cli("log", "compact", patch_log.directory, "--keep", "0s").code == 0
    wait = ("wait", *pipeline, "--at", "1", "--max-wait", "0s")
    assert_fails(run_cli(*wait), 75, "wait-timeout")
    assert run_cli("sync", *pipeline).code == 0
    assert run_cli(*wait).code == 0


def test_wait_succeeds_only_for_an_applied_position(patch_log, store):
    pipeline = (patch_log.directory, "--to", store)
    assert run_cli("sync", *pipeline).code == 0
    assert run_cli("wait", *pipeline, "--json").json["error"] is None
    append_numbers(patch_log, 4)
    assert run_cli("wait", *pipeline, "--at", "3", "--max-wait", "0s").code == 0
    result = run_cli("wait", *pipeline, "--max-wait", "20ms", "--json")
    assert (result.code, result.json["error"]["code"]) == (75, "wait-timeout")
    assert read_integer_objects(store) == [2, 3]
