"""Jena reads syncd's patches, and syncd reads Jena's. Terms are compared by their components."""

import json
import os
import shutil
from pathlib import Path

import pytest

from syncd import DataError, RDFChangesManagedOutput, terms
from syncd.log_store.compaction import compact_log
from syncd.log_store.patch_log import PatchLog
from syncd.log_store.patches import NewPatch
from syncd.terms.blank_nodes import DEFAULT_SKOLEM_BASE, build_skolemiser, rename_blank_nodes
from tests.patches import Generator, apply_events, record_events, replay_events, serialize_events
from tests.servers import maven
from tests.servers.base import run
from tests.support import G, P, S, read_quads, run_cli

pytestmark = pytest.mark.interop

SUFFIX = {"text": ".rdfp", "binary": ".trp"}
TERM_INDEXES = {"H": [2], "PA": [3], "PD": [2], "A": [1, 2, 3, 4], "D": [1, 2, 3, 4]}
POLICIES = ["fixed", "date", "timestamp", "index", "shift"]


def run_jena(*arguments):
    path = maven.compile_java(
        Path(__file__).with_name("JenaPatches.java"), maven.get_rdf_patch_classpath()
    )
    run(*maven.build_java_command(path, "JenaPatches", *map(str, arguments)))


def split_term(term):
    if not term:
        return None
    if terms.is_triple_term(term):
        return ["triple", *map(split_term, terms.parse_triple_term(term))]
    if terms.is_blank(term):
        return ["blank", terms.parse_blank_label(term)]
    if terms.is_iri(term):
        return ["iri", terms.parse_iri(term)]
    lexical, datatype, language, direction = terms.parse_literal(term)
    if language:
        return ["direction" if direction else "language", lexical, language, direction]
    return ["typed", lexical, terms.parse_iri(datatype or terms.XSD_STRING)]


def join_term(parts):
    match parts:
        case None:
            return ""
        case ["triple", *inner]:
            return terms.format_triple_term(*map(join_term, inner))
        case ["blank", label]:
            return terms.format_blank_node(label)
        case ["iri", value]:
            return terms.format_iri(value)
        case ["typed", lexical, datatype]:
            return terms.format_literal(lexical, terms.format_iri(datatype))
        case [_, lexical, *tag]:
            return terms.format_literal(lexical, "", *tag)


def convert_events(events, convert):
    return [
        tuple(convert(x) if i in TERM_INDEXES.get(event[0], []) else x for i, x in enumerate(event))
        for event in events
    ]


def save_json(path, value):
    path.write_text(json.dumps(value))
    return path


def load_events(path):
    return convert_events(json.loads(path.read_text()), join_term)


@pytest.mark.parametrize("syntax", SUFFIX)
def test_jena_reads_written_patch(tmp_path, syntax):
    # Jena's binary reader drops a base direction.
    events = Generator(1, directions=syntax == "text").generate_events(300)
    (file := tmp_path / f"ours{SUFFIX[syntax]}").write_bytes(serialize_events(events, syntax))
    run_jena("read", file, tmp_path / "seen")
    assert load_events(tmp_path / "seen") == events


@pytest.mark.parametrize("syntax", SUFFIX)
def test_patch_written_by_jena_is_read(tmp_path, syntax):
    # Jena's text writer does not escape labels, and its binary one drops a base direction.
    events = Generator(
        2, directions=syntax == "text", escaped_labels=syntax == "binary"
    ).generate_events(300)
    events = [event for event in events if syntax == "binary" or event[:2] != ("H", "b c")]
    file = tmp_path / f"theirs{SUFFIX[syntax]}"
    run_jena("write", save_json(tmp_path / "events", convert_events(events, split_term)), file)
    assert record_events(file) == events


def test_a_direction_that_jena_dropped_is_an_error(tmp_path):
    events = convert_events([("A", S, P, '"x"@ar--rtl', G)], split_term)
    run_jena("write", save_json(tmp_path / "events", events), tmp_path / "theirs.trp")
    with pytest.raises(DataError, match="base direction is missing"):
        record_events(tmp_path / "theirs.trp")


def test_jena_reads_managed_log(tmp_path):
    events = Generator(3).generate_events(20)
    with RDFChangesManagedOutput(tmp_path / "log") as out:
        replay_events(events, out)
    run_jena("read", tmp_path / "log", tmp_path / "seen")
    assert apply_events(load_events(tmp_path / "seen")) == apply_events(events)


def test_jena_reads_snapshot_and_segment(tmp_path):
    rows = [event for event in Generator(6).generate_events(20) if event[0] in ("A", "D")]
    with PatchLog.open_or_create(tmp_path / "log") as log:
        log.append([NewPatch([row], state={"cursor:a/B": '{"x": 1}'}) for row in rows], 0)
        compact_log(log, len(rows) // 2)
    segment, _, snapshot = sorted((tmp_path / "log").glob("*.rdfp"))
    run_jena("read", snapshot, tmp_path / "first", "read", segment, tmp_path / "second")
    events = load_events(tmp_path / "first") + load_events(tmp_path / "second")
    assert apply_events(events) == apply_events([("TX",), *rows, ("TC",)])


@pytest.fixture(scope="module")
def jena_logs(tmp_path_factory):
    """For each policy, the log of a dataset that was started three times, and its last quads."""
    root = tmp_path_factory.mktemp("jena")
    runs = [
        Generator(seed, escaped_labels=False, non_canonical=False).generate_events(15)
        for seed in (4, 5)
    ]
    runs.append([("TX",), *[("D", *row[1:]) for row in runs[0][:80] if row[0] == "A"], ("TC",)])
    script = save_json(root / "runs", [convert_events(events, split_term) for events in runs])
    commands = []
    for policy in POLICIES:
        (root / policy).mkdir()
        commands += ["log", script, root / policy / "log", policy, root / f"{policy}.json"]
    run_jena(*commands)
    return root


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("source", [".", "log"])
def test_jena_logged_dataset_is_replicated(jena_logs, store, policy, source):
    files = os.listdir(jena_logs / policy)
    assert (len(files) > 2) == (policy in ("timestamp", "index", "shift"))
    result = run_cli("sync", jena_logs / policy / source, "--to", store)
    assert result.code == 0, result.err
    original = load_events(jena_logs / f"{policy}.json")
    assert len(original) > 40
    skolemised = rename_blank_nodes(original, build_skolemiser(DEFAULT_SKOLEM_BASE))
    assert read_quads(store) == {row[1:] for row in skolemised}


@pytest.mark.parametrize("policy", POLICIES)
def test_managed_output_appends_to_jena_log(jena_logs, tmp_path, store, policy):
    log = shutil.copytree(jena_logs / policy, tmp_path / "log")
    assert run_cli("sync", log, "--to", store).code == 0
    with RDFChangesManagedOutput(log / "log", policy) as out:
        assert out.last_id
        out.rows([("A", S, P, '"ours"', "")])
    assert run_cli("sync", log, "--to", store).code == 0
    assert (S, P, '"ours"', "") in read_quads(store)
