import json
import random
import shutil
import subprocess
from contextlib import closing

import pytest

from syncd.filesystem import external_sort
from syncd.stores import quad_scanner
from syncd.stores.registry import open_store
from syncd.stores.remote import RemoteStore
from syncd.terms import XSD
from syncd.terms.literal_values import LiteralMerging, get_value_key
from syncd.verify import repair
from tests.servers.fuseki import Fuseki
from tests.servers.kafka import Kafka
from tests.servers.oxigraph import Oxigraph
from tests.servers.rdf4j import Rdf4j
from tests.servers.virtuoso import DEBIAN_LIMITS, Virtuoso
from tests.support import SYNCD, build_patch, read_integer_objects, read_quads, run_cli, wait_until

SERVERS = {
    "fuseki": lambda directory: Fuseki(directory, union_default_graph=True),
    "virtuoso": Virtuoso,
    "rdf4j": Rdf4j,
}
INTEROP = [pytest.param(name, marks=pytest.mark.interop) for name in SERVERS]


@pytest.fixture(scope="module", params=["embedded", "oxigraph", *INTEROP])
def server(request, tmp_path_factory):
    if request.param in SERVERS:
        with SERVERS[request.param](tmp_path_factory.mktemp(request.param)) as started:
            yield started
    else:
        yield request.getfixturevalue("oxigraph_server") if request.param == "oxigraph" else None


class Replica:
    def __init__(self, log, target, *options):
        self.log, self.target, self.options = log, target, options

    def run(self, command, *options):
        return run_cli(command, self.log, "--to", self.target, *self.options, *options)

    def append_patch(self, notation):
        number = len(list(self.log.iterdir())) + 1
        (temporary_path := self.log / ".next").write_text(build_patch(notation))
        temporary_path.rename(self.log / f"patch-{number}")

    def sync(self, notation, *options):
        self.append_patch(notation)
        result = self.run("sync", *options)
        assert result.code == 0, result.err

    def write_without_cursor(self, notation):
        arguments = ("sync", "-", "--to", self.target, "--global-bnode-identity", *self.options)
        assert run_cli(*arguments, stdin=build_patch(notation).encode()).code == 0

    def count_discrepancies(self, *options):
        result = self.run("verify", "--json", *options)
        assert result.json["error"] is None, result.err
        assert result.code == (not result.json["equal"])
        return tuple(result.json[kind] for kind in ("missing", "deleted", "unknown"))


@pytest.fixture
def replica(server, log, store):
    """A replica in each type of store."""
    if server:
        server.start().clear()
    options = ["--default-graph", "urn:default"] if isinstance(server, Virtuoso) else []
    return Replica(log, server.url if server else store, *options)


@pytest.fixture
def oxigraph_replica(log, oxigraph):
    return Replica(log, oxigraph.url)


def format_typed_literal(lexical, datatype):
    return f'"{lexical}"^^<{XSD}{datatype}>'


def test_verify_finds_and_repairs_each_discrepancy_kind(replica):
    replica.sync(
        '[A S P "a" / A S P "a" G / A S P "b" G / A _:x P 1 / A S P 2] [D S P "b" G / D S P 2]'
    )
    replica.append_patch('[A S P "after the cursor"]')
    assert replica.count_discrepancies() == (0, 0, 0)
    replica.write_without_cursor(
        '[D S P "a" / D _:x P 1 / A S P "b" G / A S P 2 / A S P 9 G / A S P "z" <urn:h>]'
    )
    assert replica.count_discrepancies() == (2, 2, 2)
    assert replica.count_discrepancies("--repair") == (0, 0, 2)
    assert replica.count_discrepancies("--ignore-unknown") == (0, 0, 0)
    assert replica.count_discrepancies("--prune", "urn:g", "--yes") == (0, 0, 1)
    assert replica.count_discrepancies("--prune", "urn:h", "--yes") == (0, 0, 0)
    assert replica.run("sync", "--json").json["transactions"] == 1
    assert replica.run("verify", "--json").json["quads"] == 4


@pytest.mark.parametrize("position", ["end", "patch-4"])
def test_verify_after_seek_detects_trimming_and_uses_snapshot(log, store, tmp_path, position):
    (dump := tmp_path / "dump.ttl").write_text("<urn:s> <urn:p> 1 , 2 .")
    full_replica = Replica(log, store)
    snapshot_replica = Replica(log, tmp_path / "late", "--snapshot", dump, "--start-at", "patch-3")
    for notation in ("[A S P 1]", "[A S P 2]", "[D S P 1]"):
        full_replica.sync(notation)
    assert snapshot_replica.run("sync").code == 0
    full_replica.append_patch("[]")
    for name in ("patch-1", "patch-2"):
        (log / name).unlink()
    for replica in (full_replica, snapshot_replica):
        assert replica.run("seek", "--at", position).code == 0
    assert "[log-beginning-missing]" in full_replica.run("verify").err
    assert "[verify-log-mismatch]" in full_replica.run("verify", "--ignore-gaps").err
    report = snapshot_replica.run("verify", "--json").json
    assert (report["equal"], report["quads"], report["notes"]) == (True, 1, [])


NON_CANONICAL_TERMS = [
    format_typed_literal("01", "integer"),
    format_typed_literal("+7", "int"),
    format_typed_literal("1.50", "decimal"),
    format_typed_literal("2.12345678901234567890123", "decimal"),
    format_typed_literal("3.0E0", "double"),
    format_typed_literal("0.12345678901234567", "double"),
    format_typed_literal("4.10", "float"),
    format_typed_literal("false", "boolean"),
    format_typed_literal("2024-01-01T10:00:00.500+00:00", "dateTime"),
    format_typed_literal("2024-02-01T10:00:00.123456789+01:00", "dateTime"),
    format_typed_literal("2024-03-01", "date"),
    format_typed_literal("2024", "gYear"),
    format_typed_literal("http://example.org/", "anyURI"),
    '"POINT(4.123456789 50.1)"^^<http://www.opengis.net/ont/geosparql#wktLiteral>',
    "\"<a  b='c'></a>\"^^<http://www.w3.org/1999/02/22-rdf-syntax-ns#XMLLiteral>",
    '"x"^^<urn:type>',
    '"colour"@en-GB',
    r'"é \\u0041 \" \t\n 😀"',
    '""',
    "<http://example.org/a/../é>",
]


def test_normalized_literals_are_not_discrepancies(replica):
    replica.options += ("--allow-lossy-values",)
    shared_subject_quads = [f"S P {term} G" for term in NON_CANONICAL_TERMS]
    own_subject_quads = [
        f"<urn:s{index}> P {term}" for index, term in enumerate(NON_CANONICAL_TERMS)
    ]
    adds, deletes = (
        " / ".join(f"{op} {quad}" for quad in shared_subject_quads + own_subject_quads)
        for op in "AD"
    )
    replica.sync(f"[{adds}]")
    assert replica.count_discrepancies() == (0, 0, 0)
    quads_before = read_quads(replica.target)
    replica.write_without_cursor(f"[A S P 99.90 G / D S P {NON_CANONICAL_TERMS[2]} G]")
    assert replica.count_discrepancies() == (1, 0, 1)
    assert replica.count_discrepancies("--repair", "--prune", "urn:g", "--yes") == (0, 0, 0)
    assert read_quads(replica.target) == quads_before
    replica.sync(f"[{deletes}]")
    assert replica.count_discrepancies() == (0, 0, 0)
    replica.write_without_cursor(f"[{adds}]")
    assert replica.count_discrepancies() == (0, 2 * len(NON_CANONICAL_TERMS), 0)
    assert replica.count_discrepancies("--repair") == (0, 0, 0)


@pytest.mark.usefixtures("small_batches")
def test_merged_literals_are_compared_by_store_equality(replica):
    pairs = [
        ("1", format_typed_literal("01", "integer")),
        ("1", format_typed_literal("1", "int")),
        ("1", "1.0"),
        ("1.5", "1.50"),
        ("1e0", "1.0E0"),
        ("true", format_typed_literal("1", "boolean")),
        ("16777216", "16777217"),
        (
            format_typed_literal("2024-01-01T10:00:00Z", "dateTime"),
            format_typed_literal("2024-01-01T10:00:00.0Z", "dateTime"),
        ),
        (
            format_typed_literal("2024-01-01T10:00:00Z", "dateTime"),
            format_typed_literal("2024-01-01T11:00:00+01:00", "dateTime"),
        ),
    ]
    histories = [
        "[A x / A y]",
        "[A x / A y] [D x]",
        "[A x] [D y]",
        "[A x] [D x / A y]",
        "[A y / D x]",
    ]
    transactions = [
        history.replace("x", f"@ {x} G").replace("y", f"@ {y} G").replace("@", f"<urn:{n}:{m}> P")
        for n, (one, other) in enumerate(pairs)
        for m, (history, (x, y)) in enumerate(
            (history, pair) for history in histories for pair in ((one, other), (other, one))
        )
    ]
    replica.sync(" ".join(transactions))
    assert json.loads(replica.run("verify", "--json").out)["graphs"] == []
    quads_before = read_quads(replica.target)
    with closing(open_store(replica.target)) as store:
        store.update("CLEAR GRAPH <urn:g>")
    assert replica.count_discrepancies("--repair") == (0, 0, 0)
    # Fuseki 5 keeps 1.5 when 1.50 is deleted, and the reverse; a repair does not restore that.
    optional_subjects = {"<urn:3:4>", "<urn:3:5>"}
    subjects_before, subjects_after = (
        sorted(s for s, *_ in stored if s not in optional_subjects)
        for stored in (quads_before, read_quads(replica.target))
    )
    assert subjects_after == subjects_before


@pytest.mark.interop
def test_verify_pages_past_virtuoso_result_limit(log, tmp_path):
    wide = (f'A S P "{number}" G' for number in range(10_500))
    many = (f"A <urn:s{number}> P {number} G" for number in range(11_000))
    with Virtuoso(tmp_path / "virtuoso", settings=DEBIAN_LIMITS) as server:
        replica = Replica(log, server.url)
        replica.sync(f"[{' / '.join([*wide, *many])}]")
        assert replica.count_discrepancies() == (0, 0, 0)
        replica.write_without_cursor(
            '[D S P "10400" G / D <urn:s9999> P 9999 G / A <urn:new> P 1 G]'
        )
        server.update('INSERT DATA { GRAPH <urn:h> { <urn:é> <urn:p> "x" } }')
        assert replica.count_discrepancies("--repair") == (0, 0, 2)


@pytest.mark.interop
def test_native_blank_nodes_on_fuseki(log, tmp_path):
    with Fuseki(tmp_path / "fuseki") as server:
        replica = Replica(log, server.url, "--blank-nodes", "native")
        replica.sync(
            "[A _:a P _:b / A _:b P 1.50 _:g / A _:c P 1 / A S P <<( _:a P 1 )>>] [D _:c P 1]"
        )
        assert replica.count_discrepancies() == (0, 0, 0)
        replica.write_without_cursor("[D _:a P _:b / A _:c P 1 / A _:d P 1]")
        assert replica.count_discrepancies() == (1, 1, 1)
        assert replica.count_discrepancies("--repair", "--prune", "default", "--yes") == (0, 0, 0)


@pytest.fixture
def small_batches(monkeypatch):
    """Make the lines of one property span several batches."""
    monkeypatch.setattr(external_sort, "BATCH_SIZE", 2)


@pytest.mark.usefixtures("small_batches")
def test_random_corruption_is_repaired(replica):
    generator = random.Random(7)
    objects = [
        '"a"',
        "1",
        "01",
        "2",
        "2.5",
        "2.50",
        "3e0",
        "3.0E0",
        format_typed_literal("2", "int"),
        "<urn:o>",
    ]

    def generate_transaction(size):
        choose = generator.choice
        rows = (
            f"{choose('AAD')} <urn:s{generator.randrange(25)}> P {choose(objects)} G"
            for _ in range(size)
        )
        return f"[{' / '.join(rows)}]"

    def read_values():
        return {
            (s, get_value_key(o, LiteralMerging.MAGNITUDE))
            for s, _, o, _ in read_quads(replica.target)
        }

    replica.sync(" ".join(generate_transaction(30) for _ in range(10)))
    assert replica.count_discrepancies() == (0, 0, 0)
    expected = read_values()
    replica.write_without_cursor(generate_transaction(150))
    assert all(replica.count_discrepancies())
    assert replica.count_discrepancies("--repair", "--prune", "urn:g", "--yes") == (0, 0, 0)
    assert read_values() == expected


def test_verify_handles_silently_truncated_results(oxigraph_replica, monkeypatch):
    wide = (f'A S P "{number}"' for number in range(50))
    many = (f'A <urn:s{number}> P "a" G' for number in range(50))
    oxigraph_replica.sync(f"[{' / '.join([*wide, *many])}]")
    oxigraph_replica.write_without_cursor(
        '[D S P "49" / D <urn:s7> P "a" G / A <urn:new> P "a" G / A <urn:new> P "a"]'
    )
    query = RemoteStore.query
    monkeypatch.setattr(
        RemoteStore, "query", lambda self, text, *a, **k: query(self, f"{text} LIMIT 20", *a, **k)
    )
    assert oxigraph_replica.count_discrepancies() == (2, 0, 2)


def test_verify_handles_unnamed_union_default_graph(log, tmp_path):
    class Union(Oxigraph):
        def _prepare_command(self):
            return [*super()._prepare_command(), "--union-default-graph"]

    with Union(tmp_path / "union") as server:
        replica = Replica(log, server.url)
        replica.sync('[A S P "a" G / A S P "a" / A S P "b" G / D S P "b" / A S P 1 G / D S P 1]')
        assert replica.count_discrepancies() == (0, 0, 0)


@pytest.mark.interop
def test_partitions_of_a_topic_are_one_log(tmp_path, store):
    with Kafka(tmp_path / "kafka") as kafka:
        topic = kafka.create_topic("changes", 2)
        for number in range(2):
            kafka.send_records("changes", [build_patch(f"[A S P {number}]")], partition=number)
        replica = Replica(topic, store, "--partitions", "independent")
        assert replica.run("sync").code == 0
        Replica(None, store).write_without_cursor("[D S P 0 / D S P 1 / A S P 2]")
        assert replica.count_discrepancies() == (2, 0, 1)
        assert replica.count_discrepancies("--repair", "--prune", "default", "--yes") == (0, 0, 0)
    assert read_integer_objects(store) == [0, 1]


def test_report_lists_differences_by_graph(oxigraph_replica):
    oxigraph_replica.sync('[A S P "a" / A S P "b" / A S P "c" / D S P "d" G]')
    oxigraph_replica.write_without_cursor('[D S P "a" / D S P "b" / D S P "c" / A S P "d" G]')
    result = oxigraph_replica.run("verify", "--limit", 2)
    assert result.out.splitlines()[:6] == [
        "the default graph: missing",
        '  <urn:s> <urn:p> "a" .',
        '  <urn:s> <urn:p> "b" .',
        "  and 1 more; --limit 0 lists all",
        "<urn:g>: extra (deleted by the log)",
        '  <urn:s> <urn:p> "d" .',
    ]
    assert result.code == 1 and "--repair" in result.out


def test_prune_lists_quads_and_requires_confirmation(oxigraph_replica):
    oxigraph_replica.sync("[A S P 1]")
    oxigraph_replica.write_without_cursor("[A S P 2]")
    result = oxigraph_replica.run("verify", "--prune", "default")
    assert (result.code, '"2"' in result.out, "--yes" in result.err) == (2, True, True)
    assert oxigraph_replica.run("verify", "--prune", "urn:syncd:state", "--yes").code == 2
    assert read_integer_objects(oxigraph_replica.target) == [1, 2]


def run_before_call(monkeypatch, owner, name, action):
    """Call `action` once, immediately before the first call of `owner.name`."""
    original, pending = getattr(owner, name), [action]

    def call_with_hook(*arguments, **options):
        while pending:
            pending.pop()()
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, call_with_hook)


def test_verify_tolerates_commit_during_scan(oxigraph_replica, monkeypatch):
    oxigraph_replica.sync('[A S P "a" / A S P "lost" / A S P 1 / D S P "c"]')
    oxigraph_replica.write_without_cursor('[D S P "lost"]')
    change = '[D S P "a" / A S P "b" / A S P "c" / D S P 01 / A S P 2]'
    run_before_call(
        monkeypatch, quad_scanner.QuadScanner, "scan_graphs", lambda: oxigraph_replica.sync(change)
    )
    assert oxigraph_replica.count_discrepancies() == (1, 0, 0)


def test_repair_does_not_revert_concurrent_commit(oxigraph_replica, monkeypatch):
    oxigraph_replica.sync('[A S P "a" / A S P "b" / D S P "c"]')
    oxigraph_replica.write_without_cursor('[D S P "a" / D S P "b" / A S P "c"]')
    run_before_call(
        monkeypatch,
        repair,
        "_build_changes",
        lambda: oxigraph_replica.sync('[D S P "a" / A S P "c"]'),
    )
    assert oxigraph_replica.count_discrepancies("--repair") == (0, 0, 0)
    assert {o for _, _, o, _ in read_quads(oxigraph_replica.target)} == {'"b"', '"c"'}


def test_concurrent_seek_interrupts_verify(oxigraph_replica, monkeypatch):
    oxigraph_replica.sync("[A S P 1]")
    run_before_call(
        monkeypatch,
        quad_scanner.QuadScanner,
        "scan_graphs",
        lambda: oxigraph_replica.run("seek", "--at", "start"),
    )
    assert oxigraph_replica.run("verify").code == 75


def test_verify_runs_concurrently_with_daemon(log, store):
    replica = Replica(log, store)
    replica.sync("[A S P 0]")
    daemon = subprocess.Popen([SYNCD, "run", log, "--to", store], stderr=subprocess.DEVNULL)
    try:
        for number in range(2):
            replica.append_patch(f"[D S P {number} / A S P {number + 1}]")
            assert replica.count_discrepancies() == (0, 0, 0)
        wait_until(lambda: read_integer_objects(store) == [2])
        replica.write_without_cursor("[D S P 2]")
        assert replica.count_discrepancies("--repair") == (0, 0, 0)
    finally:
        daemon.terminate()
        daemon.wait()
    assert read_integer_objects(store) == [2]


def test_repair_omits_skipped_and_rejected_rows(oxigraph_replica, state_home):
    oxigraph_replica.append_patch("[A S P 1] [A S P / A S P 2]")
    position = oxigraph_replica.run("sync", "--json").json["position"]
    assert oxigraph_replica.run("skip", "--at", position).code == 0
    oxigraph_replica.sync("[A S P 3 / A S P / A <urn:%zz> P 4]", "--ignore-bad-tuples")
    assert oxigraph_replica.count_discrepancies("--repair") == (0, 0, 0)
    next(state_home.glob("*/dead-letters.jsonl")).unlink()
    oxigraph_replica.write_without_cursor("[D S P 3]")
    result = oxigraph_replica.run("verify", "--repair", "--json")
    assert (result.json["missing"], "repair_refused" in result.err) == (1, True)
    assert read_integer_objects(oxigraph_replica.target) == [1, 3]


def test_data_of_other_pipelines_is_not_a_discrepancy(oxigraph_replica, tmp_path):
    oxigraph_replica.sync("[A S P 1]")
    (other := tmp_path / "other.rdfp").write_text(build_patch("[A S P 2 / A S P 3 G]"))
    run_cli("sync", other, "--to", oxigraph_replica.target)
    result = oxigraph_replica.run("verify", "--repair", "--json")
    assert (result.code, result.json["unknown"]) == (0, 1)
    assert "other.rdfp" in oxigraph_replica.run("verify", "--prune", "urn:g").err
    assert read_integer_objects(oxigraph_replica.target) == [1, 2, 3]


def test_verify_rejects_missing_cursor_changed_settings_and_trimmed_log(oxigraph_replica):
    oxigraph_replica.append_patch("[A _:a P 1]")
    assert "[verify-cursor-missing]" in oxigraph_replica.run("verify").err
    oxigraph_replica.sync("[A S P 2]")
    assert oxigraph_replica.run("verify", "--repair", "--skolem-base", "urn:other:").code == 78
    (oxigraph_replica.log / "patch-1").unlink()
    trimmed = oxigraph_replica.run("verify", "--prune", "default", "--yes")
    assert (trimmed.code, "[log-beginning-missing]" in trimmed.err) == (65, True)
    assert read_integer_objects(oxigraph_replica.target) == [1, 2]


def test_snapshot_is_the_beginning_of_the_log(oxigraph_replica, tmp_path):
    (dump := tmp_path / "dump.ttl").write_text("<urn:s> <urn:p> 1, 2 .")
    oxigraph_replica.append_patch("[A S P 9]")
    oxigraph_replica.sync("[D S P 1 / A S P 3]", "--snapshot", dump, "--start-at", "patch-2")
    oxigraph_replica.write_without_cursor("[D S P 2]")
    assert oxigraph_replica.count_discrepancies("--snapshot", dump) == (1, 0, 0)
    assert oxigraph_replica.count_discrepancies("--snapshot", dump, "--repair") == (0, 0, 0)
    assert read_integer_objects(oxigraph_replica.target) == [2, 3]


def test_a_bulk_loaded_dump_is_never_pruned(oxigraph_replica, tmp_path):
    oxigraph_replica.write_without_cursor("[A S P 1 / A S P 2]")
    oxigraph_replica.append_patch("[A S P 9]")
    oxigraph_replica.sync("[D S P 1 / A S P 3]", "--start-at", "patch-2")
    assert oxigraph_replica.count_discrepancies() == (0, 0, 0)
    assert oxigraph_replica.run("verify", "--prune", "default", "--yes").code == 2
    (dump := tmp_path / "dump.ttl").write_text("<urn:s> <urn:p> 1, 2, 4 .")
    assert oxigraph_replica.count_discrepancies("--snapshot", dump) == (1, 0, 0)


def test_versions_are_never_pruned(oxigraph_replica, tmp_path, state_home):
    config = {
        "source": str(oxigraph_replica.log),
        "target": oxigraph_replica.target,
        "transformers": [{"name": "Ldio:VersionObjectCreator", "config": {"member-type": "urn:T"}}],
    }
    (file := tmp_path / "syncd.yaml").write_text(json.dumps({"pipelines": [config]}))
    is_a = "<http://www.w3.org/1999/02/22-rdf-syntax-ns#type>"
    oxigraph_replica.append_patch(f"[A S {is_a} <urn:T> / A S P 1] [D S P 1 / A S P 2]")
    assert run_cli("sync", "--config", file).code == 0
    oxigraph_replica.write_without_cursor("[A <urn:s/2020-01-01T00:00:00Z> P 0]")
    versions = read_quads(oxigraph_replica.target)
    result = run_cli("verify", "--config", file, "--repair", "--prune", "default", "--yes")
    assert result.code == 0, result
    assert read_quads(oxigraph_replica.target) == versions
    assert "not compared: 1," in result.out
    shutil.rmtree(state_home)
    lost = run_cli("verify", "--config", file, "--json").json
    assert f"not compared: {len(versions) - lost['quads']}," in lost["notes"][0]
