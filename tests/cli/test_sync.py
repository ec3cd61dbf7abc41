import gzip
import json
import subprocess

import pytest

from tests.support import (
    EXAMPLES,
    SYNCD,
    build_patch,
    read_integer_objects,
    read_quads,
    run_cli,
    run_remedy,
    wait_until,
)


def test_example_gives_equal_data_in_embedded_and_remote_stores(store, oxigraph):
    for target in (store, oxigraph.url):
        first = run_cli("sync", EXAMPLES / "catalog", "--to", target, "--json").json
        assert (first["transactions"], first["aborted"], first["error"]) == (4, 1, None)
        assert "nothing new" in run_cli("sync", EXAMPLES / "catalog", "--to", target).out
    assert read_quads(store) == read_quads(oxigraph.url)
    prices = run_cli("query", store, "-", stdin=(EXAMPLES / "prices.rq").read_bytes())
    assert prices.out.splitlines()[1:] == [
        "Ceramic dripper,24.95,EUR",
        "Gooseneck kettle,54.95,EUR",
        "Hand grinder,79.95,EUR",
    ]


def test_second_run_applies_only_what_is_new(log, oxigraph):
    (log / "patch-1").write_text(build_patch("[A S P 1]"))
    run_cli("sync", log, "--to", oxigraph.url)
    oxigraph.update("DELETE DATA { <urn:s> <urn:p> 1 }")
    (log / "patch-2.gz").write_bytes(gzip.compress(build_patch("[A S P 2]").encode()))
    assert run_cli("sync", log, "--to", oxigraph.url, "--json").json["transactions"] == 1
    assert read_integer_objects(oxigraph.url) == [2]


def test_invalid_row_halts_and_its_remedy_resumes(log, store, state_home):
    (log / "p.rdfp").write_text(build_patch("[A S P 1] [A S P / A S P 2] [A S P 3]"))
    halted = run_cli("sync", log, "--to", store)
    assert halted.code == 65
    assert "p.rdfp, line 5" in halted.err and "requires 3 or 4 terms" in halted.err
    assert read_integer_objects(store) == [1]
    assert run_remedy(halted, "skip").code == 0
    assert run_cli("sync", log, "--to", store).code == 0
    assert read_integer_objects(store) == [1, 3]
    (dead_letter_path,) = state_home.glob("*/dead-letters.jsonl")
    assert '"2"^^' in json.loads(dead_letter_path.read_text())["text"]


def test_skip_persists_on_replay_and_cannot_be_repeated(log, store):
    (log / "p.rdfp").write_text(build_patch("[A S P / A S P 1] [A S P 2]"))
    run_cli("sync", log, "--to", store)
    assert run_cli("skip", log, "--to", store, "--at", "start", "--rows").code == 0
    assert run_cli("skip", log, "--to", store, "--at", "start").code == 2
    assert run_cli("seek", log, "--to", store, "--at", "start").code == 0
    assert run_cli("sync", log, "--to", store).code == 0
    assert read_integer_objects(store) == [1, 2]


def test_skip_applies_a_transaction_that_was_corrected(log, store):
    (log / "p.rdfp").write_text(build_patch("[A S P]"))
    run_cli("sync", log, "--to", store)
    (log / "p.rdfp").write_text(build_patch("[A S P 1]"))
    assert "no longer rejected" in run_cli("skip", log, "--to", store, "--at", "start").out
    assert read_integer_objects(store) == [1]


@pytest.mark.parametrize(
    "bad", ["A S P", "A S P <http://e/%zz>", "A <<( S P 1 )>> P 1", "what is this"]
)
def test_ignore_bad_tuples_stores_each_dead_letter_once(log, store, bad):
    (log / "p.rdfp").write_text(build_patch(f"[A S P 1] [{bad} / A S P 2] [A S P 3]"))
    assert run_cli("sync", log, "--to", store).code == 65
    assert read_integer_objects(store) == [1]
    for _ in range(2):
        result = run_cli("sync", log, "--to", store, "--ignore-bad-tuples", "--json").json
        assert (result["bad_rows"], read_integer_objects(store)) == (1, [1, 2, 3])
        run_cli("reset", log, "--to", store)
    with open(result["dead_letters"]) as lines:
        (letter,) = map(json.loads, lines)
    assert letter["source"].endswith("p.rdfp") and letter["line"] in (4, 5) and letter["cause"]


@pytest.mark.parametrize("marker", ["TC oops", "Tc", "TXX", "C"])
def test_corrupt_marker_halts_despite_ignore_bad_tuples(log, store, marker):
    (log / "p.rdfp").write_text(build_patch(f"[A S P 1] TX / A S P 2 / {marker} / [A S P 3]"))
    assert run_cli("sync", log, "--to", store, "--ignore-bad-tuples").code == 65
    assert read_integer_objects(store) == [1]


def test_halts_if_a_dead_letter_cannot_be_written(log, store, tmp_path):
    (log / "p.rdfp").write_text(build_patch("[A S P 1] [A S P] [A S P 3]"))
    (tmp_path / "file").touch()
    result = run_cli(
        "sync", log, "--to", store, "--ignore-bad-tuples", "--state-dir", tmp_path / "file"
    )
    assert (result.code, read_integer_objects(store)) == (78, [1])


def test_unfinished_transaction_waits(log, store):
    (log / "p.rdfp").write_text(build_patch("[A S P 1] TX / A S P 2"))
    assert (run_cli("sync", log, "--to", store).code, read_integer_objects(store)) == (75, [1])
    with (log / "p.rdfp").open("a") as file:
        file.write("TC .")
    assert (run_cli("sync", log, "--to", store).code, read_integer_objects(store)) == (0, [1, 2])


def test_dry_run_prints_updates_that_work_and_writes_nothing(store, oxigraph, state_home):
    result = run_cli("sync", EXAMPLES / "catalog", "--to", store, "--dry-run", "--batch-size", 1)
    assert not store.exists() and not state_home.exists()
    oxigraph.update(result.out)
    run_cli("sync", EXAMPLES / "catalog", "--to", store)
    assert read_quads(oxigraph.url) == read_quads(store)
    assert run_cli("sync", EXAMPLES / "catalog", "--to", store, "--dry-run").out == ""


def test_standard_input_and_no_cursor_leave_no_state(log, oxigraph):
    (log / "p.rdfp").write_text(build_patch("[A S P 2]"))
    assert (
        run_cli("sync", "-", "--to", oxigraph.url, stdin=build_patch("[A S P 1]").encode()).code
        == 0
    )
    assert run_cli("sync", log, "--to", oxigraph.url, "--no-cursor").code == 0
    assert read_integer_objects(oxigraph.url) == [1, 2]
    assert oxigraph.select("SELECT * { GRAPH ?g { ?s ?p ?o } }") == []


def test_pipe_is_applied_incrementally(oxigraph):
    with subprocess.Popen([SYNCD, "sync", "-", "--to", oxigraph.url], stdin=subprocess.PIPE) as job:
        job.stdin.write(build_patch("[A S P 1]").encode())
        job.stdin.flush()
        wait_until(lambda: read_integer_objects(oxigraph.url) == [1])
        job.stdin.write(build_patch("[A S P 2]").encode())
    assert (job.returncode, read_integer_objects(oxigraph.url)) == (0, [1, 2])


@pytest.mark.parametrize(
    "target", ["localhost:3030/ds", "http:/localhost/ds", "htp://h/ds", "u:pw@h/ds"]
)
def test_mistyped_url_creates_nothing(log, tmp_path, monkeypatch, target):
    monkeypatch.chdir(log)
    result = run_cli("sync", log, "--to", target)
    assert result.code == 78 and "http://" in result.err and "pw" not in result.err
    assert not list(log.iterdir())


def test_no_store_is_created_for_a_missing_source_or_in_a_nonempty_directory(log, store):
    assert run_cli("sync", log / "typo", "--to", store).code == 78
    assert run_cli("query", store, "ASK {}").code == 78
    assert not store.exists()
    (log / "p.rdfp").write_text(build_patch("[A S P 1]"))
    assert "is not empty" in run_cli("sync", log, "--to", log).err


def test_edited_file_is_refused_and_the_hint_works(log, store):
    (log / "p.rdfp").write_text(build_patch("[A S P 1]"))
    run_cli("sync", log, "--to", store)
    (log / "p.rdfp").write_text(build_patch("[A S P 2] [A S P 3]"))
    refused = run_cli("sync", log, "--to", store)
    assert (refused.code, read_integer_objects(store)) == (65, [1])
    assert run_remedy(refused, "seek").code == 0
    assert (run_cli("sync", log, "--to", store).code, read_integer_objects(store)) == (0, [1, 2, 3])


def test_changed_setting_is_refused_until_accepted(log, store):
    (log / "p.rdfp").write_text(build_patch("[A _:a P 1]"))
    run_cli("sync", log, "--to", store)
    refused = run_cli("sync", log, "--to", store, "--skolem-base", "urn:other:")
    assert refused.code == 78 and "urn:other:" in refused.err
    assert run_remedy(refused, "sync").code == 0
    assert run_cli("sync", log, "--to", store, "--skolem-base", "urn:other:").code == 0


@pytest.mark.parametrize(
    ("choice", "count"), [(["--skolem-base", "urn:two:"], 3), (["--global-bnode-identity"], 2)]
)
def test_two_logs_with_blank_nodes_halt_until_label_scope_is_configured(log, store, choice, count):
    (log / "one.rdfp").write_text(build_patch("[A _:b1 P 1]"))
    (log / "two.rdfp").write_text(build_patch("[A S P 2] [A _:b1 P 1]"))
    run_cli("sync", log / "one.rdfp", "--to", store)
    assert (run_cli("sync", log / "two.rdfp", "--to", store).code, read_integer_objects(store)) == (
        78,
        [1, 2],
    )
    assert run_cli("sync", log / "two.rdfp", "--to", store, *choice).code == 0
    assert len(read_quads(store)) == count


def test_blank_node_labels_can_be_scoped_to_one_file(log, store):
    for name in ("patch-1", "patch-2"):
        (log / name).write_text(build_patch("[A _:b P 1] [A _:b P 2]"))
    run_cli("sync", log, "--to", store, "--no-global-bnode-identity")
    first = read_quads(store)
    assert (len(first), len({s for s, *_ in first})) == (4, 2)
    run_cli("reset", log, "--to", store)
    run_cli("sync", log, "--to", store, "--no-global-bnode-identity")
    assert read_quads(store) == first


def test_rows_for_the_state_graph_are_dropped_and_counted(log, store):
    (log / "p.rdfp").write_text(
        build_patch(
            '[A <urn:syncd:pipeline:log> <urn:syncd:cursor> "x" <urn:syncd:state> / A S P 1]'
        )
    )
    assert run_cli("sync", log, "--to", store, "--json").json["state_rows"] == 1
    assert (run_cli("sync", log, "--to", store).code, read_integer_objects(store)) == (0, [1])


def test_reset_clears_graphs_only_with_confirmation(log, store):
    (log / "p.rdfp").write_text(build_patch("[A S P 1 G / A S P 2]"))
    run_cli("sync", log, "--to", store)
    assert run_cli("reset", log, "--to", store, "--clear", "urn:g").code == 2
    assert read_integer_objects(store) == [1, 2]
    assert run_cli("reset", log, "--to", store, "--clear", "urn:g", "--yes").code == 0
    assert read_integer_objects(store) == [2]
    run_cli("sync", log, "--to", store)
    assert read_integer_objects(store) == [1, 2]


def test_renamed_directory_is_detected_and_its_remedy_resumes(log, store):
    (log / "patch-1").write_text(build_patch("[A _:b P 1]"))
    run_cli("sync", log, "--to", store)
    moved = log.rename(log.with_name("moved"))
    (moved / "patch-2").write_text(build_patch("[A _:b P 2]"))
    stopped = run_cli("sync", moved, "--to", store)
    assert stopped.code == 78
    assert "applied 1 transaction" in run_remedy(stopped, "sync").out


def test_two_logs_with_one_name_are_distinguished(log, store, tmp_path):
    (other := tmp_path / "other" / "log").mkdir(parents=True)
    (log / "patch-1").write_text(build_patch("[A S P 1]"))
    (other / "patch-1").write_text(build_patch("[A S P 2]"))
    run_cli("sync", log, "--to", store)
    stopped = run_cli("sync", other, "--to", store)
    assert (stopped.code, read_integer_objects(store)) == (65, [1])
    assert (run_remedy(stopped, "sync").code, read_integer_objects(store)) == (0, [1, 2])


def test_unquoted_glob_error_names_its_cause(log, store):
    assert "quote a glob" in run_cli("sync", log / "a", log / "b", "--to", store).err


def test_remedy_for_a_configured_pipeline_is_a_configuration_key(log, store, tmp_path):
    for name in ("one", "two"):
        (log / name).write_text(build_patch(f'[A _:b1 P "{name}"]'))
    pipelines = [{"source": str(log / name), "target": str(store)} for name in ("one", "two")]
    (tmp_path / "syncd.yaml").write_text(json.dumps({"pipelines": pipelines}))
    refused = run_cli("sync", "--config", tmp_path / "syncd.yaml")
    assert "in the configuration, set skolem-base: urn:example:genid:\n" in refused.err
    assert "in the configuration, set global-bnode-identity: true\n" in refused.err


@pytest.mark.parametrize("other", ["p-20270101.rdfp", "p.1.rdfp"])
def test_a_date_or_number_before_the_extension_is_ambiguous(log, store, other):
    (log / "p.rdfp").write_text(build_patch("[A S P 1]"))
    (log / other).write_text(build_patch("[D S P 1 / A S P 2]"))
    refused = run_cli("sync", log, "--to", store)
    assert refused.code == 78 and f"{other} may be older or newer than p.rdfp" in refused.err
    assert (
        run_cli("sync", log, "--to", store, "--order", "natural").code,
        read_integer_objects(store),
    ) == (
        0,
        [2],
    )


def test_a_mistyped_glob_does_not_weaken_verify(log, store):
    (log / "p.rdfp").write_text(build_patch("[A S P 1]"))
    run_cli("sync", log / "*.typo", "--to", store)
    run_cli("sync", log, "--to", store)
    run_cli("sync", "-", "--to", store, stdin=build_patch("[A S P 2 G]").encode())
    assert run_cli("verify", log, "--to", store).code == 1
