"""Replication scenarios, run on every store through the command."""

import json

import pyoxigraph
import pytest

from syncd.terms import XSD
from tests.servers.fuseki import Fuseki6
from tests.support import G, P, S, build_patch, run_cli

BAD_ROW = {
    "embedded": "A S P <http://e/%zz>",
    "oxigraph": "A S P <http://e/%zz>",
    "rdf4j": 'A S P "a"@en--ltr',
    "virtuoso": f'A S P "PT60M"^^<{XSD}duration>',
}
"""Valid in a patch, and refused by that store. Fuseki takes all that a patch can hold."""


def test_each_row_may_have_a_namespace_of_its_own(replica):
    subjects = {f"<http://e/{number}/s>" for number in range(500)}
    replica.append(f"[{' / '.join(f'A {subject} P 1' for subject in subjects)}]").sync()
    assert {quad[0] for quad in replica.read_quads()} == subjects


@pytest.mark.parametrize("batch_size", [1, 10_000])
def test_order_and_equal_values_at_any_batch_size(replica, batch_size):
    replica.append(
        "[D S <urn:one> 1 / A S <urn:one> 1 / A S <urn:one> 2 / D S <urn:one> 2]"
        "[D S <urn:four> 1] [A S <urn:four> 1] [A S <urn:four> 2] [D S <urn:four> 2]"
        f'[A S <urn:string> "x"^^<{XSD}string>] [D S <urn:string> "x"]'
        f'[A S <urn:int> "07"^^<{XSD}int>] [D S <urn:int> "07"^^<{XSD}int>]'
        "[A S <urn:merged> 1.50] [D S <urn:merged> 1.5]"
        "[A S <urn:kept> 1.50] [A S <urn:kept> 1.5 / D S <urn:kept> 1.50]"
    ).sync("--batch-size", batch_size)
    expected = {("<urn:one>", 1), ("<urn:four>", 1), ("<urn:kept>", 1.5)}
    # RDF4J and Fuseki 5 store these lexical forms separately.
    if replica.kind in ("rdf4j", "fuseki") and not isinstance(replica.server, Fuseki6):
        expected.add(("<urn:merged>", 1.5))
    assert {(p, float(o.split('"')[1])) for _, p, o, _ in replica.read_quads()} == expected


def test_blank_node_identity_persists_across_runs(replica):
    replica.append("[A _:a1 P 1 / A _:b1 P 1]").sync()
    replica.append("[D <_:a1> P 1]").sync()
    assert [s for s, *_ in replica.read_quads()] == ["<urn:syncd:genid:b1>"]


def test_default_graph_is_separate_from_named_graphs(replica):
    replica.append("[A S P 1 / A S P 1 G / A S P 2 / A S P 2 G]").sync()
    replica.append("[D S P 1 <urn:x-arq:DefaultGraph> / D S P 2 G / A S P 3 / A S P 3 G]").sync()
    actual = {(o[1], g) for _, _, o, g in replica.read_quads()}
    assert actual == {
        ("1", G),
        ("3", G),
        ("2", replica.default_graph),
        ("3", replica.default_graph),
    }
    assert replica.run("reset", "--clear", "default", "--yes").code == 0
    assert {(o[1], g) for _, _, o, g in replica.read_quads()} == {("1", G), ("3", G)}


def test_reset_clears_graphs_with_noncanonical_literals(replica):
    values = ["1.50", "10.00", "0.000", "-2.500", f'"100"^^<{XSD}decimal>', "1.0E0", "+01"]
    rows = (f"A <urn:s{n}> P {value}{g}" for n, value in enumerate(values) for g in ("", " G"))
    assert replica.append(f"[{' / '.join(rows)}]").sync()["added"] == 14
    assert replica.run("reset", "--clear", "default", "--clear", G, "--yes").code == 0
    assert replica.read_quads() == set()


def test_graphs_are_selected_dropped_and_renamed(replica):
    replica.append(
        "[A S P 1 / A S P 2 <urn:in:a> / A S P 3 <urn:in:secret> / A S P 4 <urn:out>]"
        "[A S P 5 <urn:in:a> / A S P 6 <urn:in:b?x> / A S P 7 _:g] [D S P 5 <urn:in:a>]"
    )
    graphs = {
        "select": ["default", "urn:in:*"],
        "drop": "urn:in:secret",
        "rename": {"default": "urn:was-default", "urn:in:a": "default"},
    }
    assert replica.run_with_settings("sync", graphs=graphs).code == 0
    actual = {(o[1], g) for _, _, o, g in replica.read_quads()}
    assert actual == {
        ("1", "<urn:was-default>"),
        ("2", replica.default_graph),
        ("6", "<urn:in:b?x>"),
    }


def test_restored_store_replays_from_its_own_cursor(proxied_replica):
    proxied_replica.append("[A S P 1 G]").sync()
    (backup,) = proxied_replica.read_records()
    proxied_replica.append("[A S P 2 G]").sync()
    proxied_replica.server.clear()
    cursor = f"<urn:syncd:pipeline:log> <urn:syncd:cursor> {backup.term}"
    proxied_replica.server.update(
        f"INSERT DATA {{ GRAPH {G} {{ {S} {P} 1 }} GRAPH <urn:syncd:state> {{ {cursor} }} }}"
    )
    assert proxied_replica.append("[A S P 3 G]").sync()["transactions"] == 2
    assert proxied_replica.read_values() == ["1", "2", "3"]


def test_update_with_a_lost_response_applies_once(proxied_replica, retry_delays):
    def lose_response(request):
        response = proxied_replica.proxy.forward_request(request)
        return None if b"genid:b>" in request.body else response

    proxied_replica.proxy.intercept = lose_response
    assert proxied_replica.append("[A S P _:b]").sync()["transactions"] == 1
    assert len(proxied_replica.read_quads()) == len(proxied_replica.read_records()) == 1


def test_no_request_applies_twice_even_with_a_long_record(proxied_replica):
    sent = []
    proxied_replica.proxy.intercept = lambda request: (
        sent.append(request) or proxied_replica.proxy.forward_request(request)
    )
    (proxied_replica.log / "łódź's \\u0041.rdfp").write_text(
        build_patch("[A S P 1] [D S P 1 / A S P 2]")
    )
    graphs = {"drop": [f"urn:é:{n}" for n in range(1000)]}
    assert proxied_replica.run_with_settings("sync", graphs=graphs, **{"batch-size": 1}).code == 0
    records = proxied_replica.read_records()
    for request in reversed(sent):
        proxied_replica.proxy.forward_request(request)
    assert (
        proxied_replica.read_values() == ["2"]
        and proxied_replica.read_records() == records
        and len(records) == 1
    )


def test_delayed_request_of_a_second_applier_does_nothing(proxied_replica, retry_delays):
    delayed = []

    def delay_first_update(request):
        if request.is_update and S.encode() in request.body and not delayed:
            return delayed.append(request)
        return proxied_replica.proxy.forward_request(request)

    proxied_replica.proxy.intercept = delay_first_update
    proxied_replica.append("[A S P 1] [D S P 1]").sync("--batch-size", 1)
    proxied_replica.proxy.forward_request(delayed[0])
    assert proxied_replica.read_quads() == set() and len(proxied_replica.read_records()) == 1


@pytest.mark.parametrize(
    "kind",
    [pytest.param(k, marks=[pytest.mark.interop] * (k in ("rdf4j", "virtuoso"))) for k in BAD_ROW],
)
class TestRefusedRow:
    @pytest.fixture
    def replica(self, kind, create_replica):
        return create_replica(kind).append(
            f"[A S P 0 / A S P 1] [D S P 0 / A S P 2 / {BAD_ROW[kind]} / A S P 3] [A S P 4]"
        )

    def test_halts_after_earlier_transactions_and_can_be_skipped(self, replica):
        halted = replica.run("sync")
        assert halted.code == 65 and "patch-1.rdfp, line 5" in halted.err
        position = replica.read_records()[0].position.display_name
        if replica.kind == "virtuoso":
            # Nothing rolls back there, so the cursor shows that part of it has been applied.
            assert "0" not in replica.read_values() and len(replica.read_records()) > 1
            assert "[transaction-partly-applied]" in replica.run("skip", "--at", position).err
        else:
            assert replica.read_values() == ["0", "1"] and len(replica.read_records()) == 1
        assert replica.run("skip", "--at", position, "--rows").code == 0
        replica.sync()
        assert replica.read_values() == ["1", "2", "3", "4"] and len(replica.read_records()) == 1

    def test_log_can_be_corrected(self, replica):
        assert replica.run("sync").code == 65
        file = replica.log / "patch-1.rdfp"
        file.write_text(file.read_text().replace(build_patch(BAD_ROW[replica.kind]), ""))
        if replica.kind == "virtuoso":  # The failed request's record now lies beyond the head.
            assert "--at end" in replica.run("sync").err
            assert replica.run("seek", "--at", "end").code == 0
        replica.sync()
        assert replica.read_values() == ["1", "2", "3", "4"] and len(replica.read_records()) == 1

    def test_rejected_row_is_stored_as_dead_letter(self, replica):
        dead_letter_file = replica.sync("--ignore-bad-tuples")["dead_letters"]
        assert replica.read_values() == ["1", "2", "3", "4"] and len(replica.read_records()) == 1
        with open(dead_letter_file) as letters:
            (letter,) = map(json.loads, letters)
        assert BAD_ROW[replica.kind][6:] in letter["text"]


def test_query_in_each_format(replica):
    replica.append('[A S P "Łódź, \\"x\\""@pl G]').sync()
    text = r'"Łódź, \"x\""@pl'
    select = f"SELECT ?s ?p ?o WHERE {{ GRAPH {G} {{ ?s ?p ?o }} }}"

    def run_query(sparql, output):
        result = run_cli("query", replica.location, sparql, "--format", output)
        assert result.code == 0, result.err
        return result.out

    assert run_query(select, "table").splitlines()[2] == 'urn:s  urn:p  Łódź, "x" @pl'
    assert run_query(select, "csv").splitlines()[1].endswith('"Łódź, ""x"""')
    (row,) = json.loads(run_query(select, "json"))["results"]["bindings"]
    assert row["o"]["value"] == 'Łódź, "x"'
    assert run_query(select, "nquads") == f"{S} {P} {text} .\n"
    built = run_query(select.replace("SELECT ?s ?p ?o", "CONSTRUCT { ?s ?p ?o }"), "nquads")
    (triple,) = pyoxigraph.parse(built, pyoxigraph.RdfFormat.N_TRIPLES)
    assert str(triple.object) == text
    assert run_query(f"ASK {{ GRAPH {G} {{ ?s ?p ?o }} }}", "table") == "true\n"
    assert run_cli("query", replica.location, "SELECT {").code == 65


def test_chains_continue_after_seek_and_reset(replica):
    for number in range(1, 7):
        replica.append(f"[A S P {number}]")
    assert replica.sync("--batch-size", 1)["transactions"] == 6
    assert replica.run("seek", "--at", "start").code == 0
    assert replica.sync("--batch-size", 1)["transactions"] == 6
    assert replica.run("reset").code == 0
    assert replica.run("reset").code == 0
    assert replica.sync("--batch-size", 1)["transactions"] == 6
    assert replica.sync()["transactions"] == 0
