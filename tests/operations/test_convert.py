import gzip
import json
import random
import re
import subprocess
import sys

import pyoxigraph
import pytest

from syncd.operations import conversion
from tests.support import (
    SYNCD,
    G,
    P,
    S,
    build_patch,
    format_integer,
    read_integer_objects,
    read_quads,
    run_cli,
)


def run_convert(text, output, *flags):
    return run_cli("convert", "-", "--format", output, *flags, stdin=text.encode())


def apply_update(update):
    store = pyoxigraph.Store()
    store.update(update)
    return sorted(int(quad.object.value) for quad in store)


@pytest.fixture(params=[1, 1000], ids=["spooled", "in memory"])
def spool_threshold(request, monkeypatch):
    monkeypatch.setattr(conversion, "_ROWS_IN_MEMORY", request.param)


def test_only_committed_transactions_become_updates(spool_threshold):
    aborted = build_patch("TX / A S P 7 / A S P 8 / A S / A S P 9 / TA")
    text = build_patch("[A S P 1 / A S P 2 / PD 'x' / D S P 1]") + aborted
    text += build_patch("A S P 3 / A S P 4 G / H id <urn:x> / [D S P 3]")
    result = run_convert(text, "update")
    assert (result.code, apply_update(result.out)) == (0, [2, 4])


@pytest.mark.parametrize(
    ("rest", "code"),
    [
        ("TX / A S P 2 / A S P 3", 75),
        ("[A S P 2 / A S P 3 / A S]", 65),
        ("[A S P 2 / [A S P 3]", 65),
    ],
)
def test_incomplete_or_invalid_transaction_writes_nothing(rest, code, spool_threshold):
    result = run_convert(build_patch(f"[A S P 1] {rest}"), "update")
    assert (result.code, apply_update(result.out)) == (code, [1])
    assert "standard input, line" in result.err


def test_updates_have_the_effect_of_the_rows_in_order():
    rng, lines, expected = random.Random(1), [], set()
    for _ in range(400):
        lines.append("TX .\n")
        for _ in range(rng.randrange(7)):
            op, subject = rng.choice("AAD"), rng.choice(["<urn:s>", "<urn:t>", "<_:b>"])
            value = rng.choice([f'"{rng.randrange(30)}"', '"C:\\\\user"', '"<_:b> }"'])
            quad = f"{subject} <urn:p> {value}{rng.choice(['', ' <urn:g>', ' <urn:h>'])}"
            lines.append(f"{op} {quad} .\n")
            quad = re.sub("^<_:", "<urn:syncd:genid:", quad)
            (expected.add if op == "A" else expected.discard)(quad)
        lines.append("TC .\n")
    store = pyoxigraph.Store()
    store.update(run_convert("".join(lines), "update").out)
    assert set(map(str, store)) == expected


def test_invalid_rows_can_be_rejected():
    result = run_convert(build_patch("[A S P 1 / A S / A S P 2]"), "update", "--ignore-bad-tuples")
    assert apply_update(result.out) == [1, 2] and "left_out" in result.err


def test_updates_follow_the_blank_node_flags():
    text = build_patch("[A _:b P 1]")
    assert "<urn:syncd:genid:b>" in run_convert(text, "update").out
    assert "<urn:x:b>" in run_convert(text, "update", "--skolem-base", "urn:x:").out
    assert "<_:b>" in run_convert(text, "update", "--blank-nodes", "native").out


def test_text_and_binary_keep_every_row(tmp_path):
    text = build_patch('H id <urn:x> / [PA "a" "urn:a" / A <_:b> P "é"@en G] TX / D S P S / TA')
    binary = subprocess.run(
        [SYNCD, "convert", "-", "--format", "binary"], input=text.encode(), capture_output=True
    )
    (tmp_path / "p.trp.gz").write_bytes(gzip.compress(binary.stdout))
    assert b"TX" not in binary.stdout
    assert run_cli("convert", tmp_path / "p.trp.gz", "--format", "text").out == text


def test_rdf_document_is_one_transaction_with_scoped_labels(tmp_path, store):
    for number in (1, 2):
        (tmp_path / "a.ttl").write_text(f"_:b {P} {number} .")
        text = run_cli("convert", tmp_path / "a.ttl", "--format", "text").out
        assert text.startswith("TX .\nA ") and text.endswith("\nTC .\n")
        assert apply_update(run_cli("convert", tmp_path / "a.ttl", "--format", "update").out) == [
            number
        ]
        run_cli("sync", "-", "--to", store, stdin=text.encode())
    assert len({s for s, *_ in read_quads(store)}) == 2
    labelled_result = run_cli(
        "convert", tmp_path / "a.ttl", "--format", "text", "--labels", "plain"
    )
    assert "A <_:b> " in labelled_result.out


@pytest.mark.parametrize("flags", [{}, {"global-bnode-identity": False}])
def test_nquads_are_what_a_snapshot_load_stores(flags, tmp_path, log, store):
    (tmp_path / "dump.trig").write_text(
        f"_:BaX2Db {P} [ {P} 1 ], <<( _:Bc {P} 2 )>> . {G} {{ {S} {P} 3 }} _:Bg {{ {S} {P} 4 }}"
        f"<urn:gone> {{ {S} {P} 5 }} <urn:syncd:state> {{ {S} {P} 6 }}"
    )
    pipeline = {
        "source": "log",
        "target": "store",
        "snapshot": {"files": "dump.trig", "labels": "jena"},
        "skolem-base": "urn:mine:",
        "default-graph": "urn:default",
        "graphs": {"drop": "urn:gone", "rename": {"urn:g": "urn:h"}},
    }
    config = tmp_path / "syncd.yaml"
    config.write_text(json.dumps({"pipelines": [pipeline | flags]}))
    assert run_cli("sync", "--config", config).code == 0
    written = run_cli("convert", tmp_path / "dump.trig", "--format", "nquads", "--config", config)
    assert sorted(written.out.splitlines()) == sorted(f"{' '.join(q)} ." for q in read_quads(store))
    assert len(read_quads(store)) == 5


def test_a_store_filled_from_nquads_follows_the_log(tmp_path, log, store):
    dump = tmp_path / "dump.nq"
    dump.write_text(f"_:BaX2Db {P} {format_integer(1)} .\n_:BaX2Db {P} {format_integer(2)} .\n")
    (log / "patch-1").write_text(build_patch("[A S P 500]"))
    (log / "patch-2").write_text(build_patch("[D <_:a-b> P 1]"))
    assert "--labels jena" in run_cli("convert", dump, "--format", "nquads").err
    text = run_cli("convert", dump, "--format", "nquads", "--labels", "jena").out
    pyoxigraph.Store(store).bulk_load(text, pyoxigraph.RdfFormat.N_QUADS)
    assert run_cli("sync", log, "--to", store, "--start-at", "patch-2").code == 0
    assert read_integer_objects(store) == [2]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("- --format nquads", 2, "require an RDF document"),
        ("- --format text --skolem-base urn:x:", 2, "only for --format"),
        ("- --format update --skolem-base x", 78, "skolem-base"),
        ("missing.rdfp --format update", 78, "input file does not exist"),
    ],
)
def test_invalid_arguments_are_reported(arguments, code, message):
    result = run_cli("convert", *arguments.split())
    assert result.code == code and message in result.err


def test_conversion_without_flags_imports_no_slow_dependency():
    command = [sys.executable, "-X", "importtime", "-m", "syncd", "convert", "-", "--format=update"]
    result = subprocess.run(command, input=build_patch("[A S P 1]"), capture_output=True, text=True)
    assert apply_update(result.stdout) == [1]
    assert not [name for name in ("syncd.config", "httpx", "rdflib") if name in result.stderr]


def test_files_with_a_common_prefix_have_distinct_blank_nodes(tmp_path):
    beginning, subjects = f'<urn:s> <urn:p> "{"x" * 2**17}" .\n', set()
    for number in (1, 2):
        (path := tmp_path / f"{number}.nt").write_text(f'{beginning}_:b <urn:p> "{number}" .\n')
        subjects.add(run_cli("convert", path, "--format", "text").out.splitlines()[-2].split()[1])
    assert len(subjects) == 2


@pytest.mark.parametrize("output_format", ["text", "update"])
def test_anonymous_nodes_of_dumps_with_a_common_prefix_stay_distinct(tmp_path, output_format):
    prefix, subjects = f'<urn:s> <urn:p> "{"x" * 100}" .\n' * 2000, set()
    for number in (1, 2):
        (path := tmp_path / f"{number}.ttl").write_text(f'{prefix}[] <urn:q> "{number}" .\n')
        output = run_cli("convert", path, "--format", output_format, "--labels", "plain").out
        subjects.add(output.partition("<urn:q>")[0].split()[-1])
    assert len(subjects) == 2
