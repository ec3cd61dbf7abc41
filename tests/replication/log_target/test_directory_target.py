"""`--to log:DIRECTORY`, through the commands and `Replicator`."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from syncd import Replicator
from syncd.log_store.compaction import compact_log
from syncd.log_store.detection import is_log_directory
from syncd.log_store.patch_log import PatchLog
from syncd.log_store.patches import NewPatch
from tests.replication.log_target.target_helpers import (
    assert_chain_valid,
    format_timestamp_row,
    list_changes,
    read_transactions,
    write_patches,
)
from tests.support import (
    G,
    P,
    S,
    build_patch,
    format_integer,
    read_integer_objects,
    run_cli,
    run_remedy,
    wait_until,
)

TYPE = "<http://www.w3.org/1999/02/22-rdf-syntax-ns#type>"
VERSIONING = [{"name": "Ldio:VersionObjectCreator", "config": {"member-type": "urn:Member"}}]


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "output"


@pytest.fixture
def run_command(log, output_directory):
    def run(command, *arguments):
        return run_cli(command, log, "--to", f"log:{output_directory}", *arguments)

    return run


def read_changes(directory):
    return list_changes(read_transactions(directory))


def compact_to_head(directory):
    with PatchLog(directory) as patch_log:
        compact_log(patch_log, patch_log.get_head().version)


def test_each_transaction_becomes_one_patch(log, output_directory, run_command):
    (log / "1.rdfp").write_text(
        format_timestamp_row("2020-01-02T01:00:00+01:00")
        + 'H author "ann" .\nH "syncd-state-other-cursor" "forged" .\n'
        + build_patch('[PA "ex" <urn:ex:> / A _:b1 P 1 / A S P 2 G / D S P 2 G]')
        + build_patch("TX / A S P 9 / TA")
        + format_timestamp_row("2019-01-01T00:00:00Z")
        + build_patch("[]")
        + format_timestamp_row("2999-01-01T00:00:00Z")
        + build_patch("[A S P 3]")
    )
    assert run_command("sync").code == run_command("sync").code == 0

    first, second, third = transactions = read_transactions(output_directory)
    assert_chain_valid(transactions)
    assert list_changes(transactions) == ["A1 A2 D2", "A3"]
    assert first.rows[0][1] == "<_:b1>"
    assert first.prefixes == [("", "ex", "urn:ex:")]
    assert first.headers["author"] == '"ann"'
    assert '"forged"' not in first.headers.values()
    assert first.headers["timestamp"].startswith('"2020-01-02T00:00:00.000Z"')
    assert second.headers["timestamp"] == first.headers["timestamp"]
    assert third.headers["timestamp"] < '"2999'


def test_read_only_commands_create_no_log(log, output_directory, run_command):
    write_patches(log, "[A S P 1]")
    assert run_command("check").code == 0
    assert "[status-no-cursor]" in "".join(run_command("status")[1:])
    assert "[verify-cursor-missing]" in run_command("verify").err
    assert "[log-not-found]" in run_command("seek", "--at", "end").err
    assert run_command("sync", "--dry-run").out == f"TX .\nA {S} {P} {format_integer(1)} .\nTC .\n"
    assert not output_directory.exists()


def test_status_is_healthy_after_a_sync_of_an_empty_source(output_directory, run_command):
    assert run_command("sync").code == run_command("status").code == 0
    assert read_transactions(output_directory) == []


def test_dry_run_starts_at_the_cursor(log, output_directory, run_command):
    write_patches(log, "[A S P 1]")
    run_command("sync")
    write_patches(log, "[A S P 2]")
    assert run_command("sync", "--dry-run").out == f"TX .\nA {S} {P} {format_integer(2)} .\nTC .\n"
    assert read_changes(output_directory) == ["A1"]


def test_stream_is_appended_without_a_cursor(output_directory):
    for _ in range(2):
        stdin = build_patch("[A S P 1] [A S P 2]").encode()
        assert run_cli("sync", "-", "--to", f"log:{output_directory}", stdin=stdin).code == 0
    transactions = read_transactions(output_directory)
    assert list_changes(transactions) == ["A1", "A2"] * 2
    assert {*transactions[-1].headers} == {"id", "prev", "timestamp"}


def test_cursor_and_manifest_survive_compaction(log, output_directory, run_command, tmp_path):
    write_patches(log, "[A S P 1]", "[A S P 2]", "[A S P 3]")
    run_command("sync")
    compact_to_head(output_directory)
    shutil.rmtree(tmp_path / "xdg-state")
    write_patches(log, "[D S P 1]")
    assert run_command("sync").code == run_command("verify").code == 0
    assert read_changes(output_directory) == ["A1 A2 A3", "D1"]

    (log / "1.rdfp").write_text(build_patch("[A S P 7]"))
    result = run_command("sync")
    assert result.code == 65
    assert "1.rdfp" in result.err


def test_manifest_does_not_grow_each_patch(log, output_directory):
    replicator = Replicator(log, f"log:{output_directory}")
    write_patches(log, *["[A S P 1]"] * 1000)
    replicator.sync()
    for _ in range(3):
        write_patches(log, "[A S P 2]")
        replicator.sync()
    for transaction in read_transactions(output_directory)[1:]:
        assert sum(map(len, transaction.headers.values())) < 1200


def test_skip_seek_and_reset(log, output_directory, run_command):
    write_patches(log, "[A S P 1]", "[A S P]", "[A S P 3]")
    assert run_remedy(run_command("sync"), "skip").code == 0
    assert run_command("sync").code == run_command("verify").code == 0
    assert read_changes(output_directory) == ["A1", "A3"]

    assert run_command("seek", "--at", "start").code == run_command("sync").code == 0
    assert read_changes(output_directory) == ["A1", "A3"] * 2

    assert run_command("reset", "--clear", "default", "--yes", "--json").json["had_cursor"]
    assert read_changes(output_directory)[-1] == "D1 D3"
    assert run_command("sync").code == 65  # The reset has deleted the skip.
    assert_chain_valid(read_transactions(output_directory))


def test_verify_reports_and_repairs_changes_by_another_writer(log, output_directory, run_command):
    write_patches(log, "[A _:b P 1 / A S P 2]", "[D S P 2]")
    run_command("sync")
    rows = [("D", "<_:b>", P, format_integer(1), "")]
    rows += [("A", S, P, format_integer(number), "") for number in (2, 3)]
    with PatchLog(output_directory) as patch_log:
        patch_log.append([NewPatch(rows)], None)

    result = run_command("verify", "--json")
    assert result.code == 1
    assert [result.json[kind] for kind in ("missing", "deleted", "unknown")] == [1, 1, 1]
    assert run_command("verify", "--repair", "--prune", "default", "--yes").code == 0
    assert sorted(read_changes(output_directory)[-1].split()) == ["A1", "D2", "D3"]


def test_prune_is_refused_for_data_that_predates_the_cursor(log, output_directory, run_command):
    with PatchLog.open_or_create(output_directory) as patch_log:
        patch_log.append([NewPatch([("A", S, P, format_integer(7), "")])], None)
    write_patches(log, "[A S P 1]")
    run_command("sync")
    assert "[prune-refused]" in run_command("verify", "--prune", "default", "--yes").err


def test_graph_mapping_and_snapshot(log, output_directory, store, tmp_path):
    (tmp_path / "dump.nq").write_text(f"{S} {P} {format_integer(1)} {G} .\n")
    write_patches(log, "[A S P 2 G / A S P 3]")
    settings = {"graphs": {"select": "urn:g"}, "snapshot": tmp_path / "dump.nq"}
    replicator = Replicator(log, f"log:{output_directory}", **settings)
    replicator.sync()
    assert replicator.verify().equal
    assert run_cli("sync", f"log:{output_directory}", "--to", store).code == 0
    assert read_integer_objects(store) == [1, 2]


def test_undated_versions_survive_a_lost_state_directory(log, output_directory, tmp_path):
    replicator = Replicator(
        log, f"log:{output_directory}", transformers=VERSIONING, state_dir=tmp_path / "state"
    )
    write_patches(log, f"[A S {TYPE} <urn:Member> / A S P 1]")
    for number in (2, 3):
        replicator.sync()
        shutil.rmtree(tmp_path / "state")
        compact_to_head(output_directory)
        write_patches(log, f"[D S P {number - 1} / A S P {number}]")
    replicator.sync()
    assert replicator.verify().equal

    replicator.reset()
    replicator.sync()
    rows = {row for transaction in read_transactions(output_directory) for row in transaction.rows}
    versions = sorted((s, o) for _, s, p, o, _ in rows if p == P)
    assert [o for _, o in versions] == [format_integer(number) for number in (1, 2, 3)]


def test_racing_writers_create_each_undated_version_once(log, output_directory, tmp_path):
    updates = [f"[D S P {number} / A S P {number + 1}]" for number in range(30)]
    write_patches(log, " ".join([f"[A S {TYPE} <urn:Member> / A S P 0]", *updates]))
    settings = {"transformers": VERSIONING, "batch_size": 10}
    replicators = [
        Replicator(log, f"log:{output_directory}", state_dir=tmp_path / name, **settings)
        for name in "ab"
    ]
    with ThreadPoolExecutor() as executor:
        assert sum(r.transactions for r in executor.map(Replicator.sync, replicators)) == 31
    rows = [row for transaction in read_transactions(output_directory) for row in transaction.rows]
    assert [o for _, _, p, o, _ in rows if p == P] == [*map(format_integer, range(31))]
    assert replicators[0].verify().equal


def test_dated_versions_keep_timestamps_and_refuse_another_state(log, output_directory):
    def write_source(last_value):
        (log / "1.rdfp").write_text(
            format_timestamp_row("2020-01-01T00:00:00Z") + build_patch(f"[A S {TYPE} <urn:Member>]")
        )
        (log / "2.rdfp").write_text(
            format_timestamp_row("2020-01-02T00:00:00Z") + build_patch(f"[A S P {last_value}]")
        )

    replicator = Replicator(log, f"log:{output_directory}", transformers=VERSIONING)
    write_source(1)
    replicator.sync()
    transactions = read_transactions(output_directory)
    assert [t.headers["timestamp"][1:11] for t in transactions] == ["2020-01-01", "2020-01-02"]

    write_source(2)
    replicator.reset()
    (result,) = replicator.sync_partitions()
    assert result.error.code == "version-conflict"


def test_pipelines_with_blank_nodes_must_declare_their_scope(
    log, output_directory, run_command, tmp_path
):
    write_patches(log, "[A _:b P 1]")
    run_command("sync")
    (other_source := tmp_path / "other").mkdir()
    write_patches(other_source, "[A _:b P 2]")
    arguments = ("sync", other_source, "--to", f"log:{output_directory}")
    assert "[blank-node-collision]" in run_cli(*arguments).err
    assert run_cli(*arguments, "--no-global-bnode-identity").code == 0
    assert len({t.rows[0][1] for t in read_transactions(output_directory)}) == 2


def test_mirrored_file_is_logged_and_adopted_after_a_lost_relay_log(output_directory, tmp_path):
    def write_dump(*numbers):
        dump.write_text("".join(f"_:b{n} {P} {format_integer(n)} .\n" for n in numbers))

    dump = tmp_path / "dump.nt"
    replicator = Replicator(dump, f"log:{output_directory}", state_dir=tmp_path / "state")
    write_dump(1, 2)
    replicator.sync()
    shutil.rmtree(tmp_path / "state")
    write_dump(2, 3)
    replicator.sync(adopt_target=True)
    changes = [sorted(text.split()) for text in read_changes(output_directory)]
    assert changes == [["A1", "A2"], ["A3", "D1"]]
    assert replicator.verify().equal


def test_follow_appends_new_transactions(log, output_directory):
    with Replicator(log, f"log:{output_directory}", poll="10ms") as replicator:
        thread = threading.Thread(target=replicator.follow)
        thread.start()
        wait_until(lambda: is_log_directory(output_directory))
        write_patches(log, "[A S P 1]")
        replicator.wait_until_applied(timeout=30)
    thread.join()
    assert read_changes(output_directory) == ["A1"]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (("sync", "{log}", "--to", "log:{log}"), "invalid-target"),
        (("sync", "{log}", "--to", "log:{parent}"), "log-directory-not-empty"),
        (("sync", "{log}", "--to", "log:"), "invalid-setting"),
        (("sync", "{log}", "--to", "log:{parent}/x", "--blank-nodes", "native"), "invalid-setting"),
        (("query", "log:{parent}/x", "ASK {{}}"), "sparql-target-required"),
    ],
)
def test_unsuitable_target_is_refused(log, arguments, code):
    write_patches(log, "[A S P 1]")
    result = run_cli(*(argument.format(log=log, parent=log.parent) for argument in arguments))
    assert f"[{code}]" in result.err
