"""Server configurations that need their own requests, endpoints or messages."""

from contextlib import closing

import pytest

from syncd.errors import RequestTooLargeError, SyncdError
from syncd.stores.registry import open_store
from syncd.terms import XSD
from tests.servers import fuseki
from tests.support import G, P, S

pytestmark = pytest.mark.interop

FUSEKI_CONFIGURATION = """\
PREFIX fuseki: <http://jena.apache.org/fuseki#>
PREFIX ja: <http://jena.hpl.hp.com/2005/11/Assembler#>
PREFIX tdb2: <http://jena.apache.org/2016/tdb#>

[] a fuseki:Service ;
    fuseki:name "ds" ;
    fuseki:endpoint
        [ fuseki:operation fuseki:query ],
        [ fuseki:operation fuseki:gsp-rw ],
        [ fuseki:operation fuseki:query ; fuseki:name "query" ],
        [ fuseki:operation fuseki:update ; fuseki:name "update" ] ;
    fuseki:dataset [ a ja:RDFDataset ;
        ja:defaultGraph [ a tdb2:GraphTDB2 ; tdb2:dataset <#tdb> ] ] .

<#tdb> a tdb2:DatasetTDB2 ; tdb2:location "data" ; tdb2:unionDefaultGraph %s .
"""


def test_fuseki_with_a_named_update_endpoint_and_in_memory_graphs(
    create_replica, tmp_path, monkeypatch
):
    monkeypatch.setattr(fuseki, "_CONFIGURATION", FUSEKI_CONFIGURATION)
    replica = create_replica("embedded").append("[A S P 1 / A S P 2] [D S P 1]")
    with fuseki.Fuseki(tmp_path / "server") as server:
        replica.to = replica.location = server.url
        replica.sync()
        server.kill()
        server.start()
        result = replica.run("sync")
        assert result.code == 0 and "ja:RDFDataset" in result.err
        assert replica.read_values() == ["2"]


def test_blazegraph_default_graph_is_verified_and_repaired(create_replica):
    replica = create_replica("blazegraph").append("[A S P 1 / A S P 1 G / A S P 2]")
    replica.sync()
    replica.append("[D S P 1]").sync()
    assert {(o[1], graph) for _, _, o, graph in replica.read_quads()} == {("1", G), ("2", "")}
    assert replica.run("verify").code == 0
    replica.server.update(f"DELETE DATA {{ {S} {P} 2 }} ; INSERT DATA {{ {S} {P} 1 }}")
    assert replica.run("verify").code == 1
    replica.run("verify", "--repair", "--prune", "default", "--yes")
    assert {(o[1], graph) for _, _, o, graph in replica.read_quads()} == {("1", G), ("2", "")}


def test_blazegraph_in_triples_mode_is_refused(create_replica):
    replica = create_replica("blazegraph").append("[A S P 1]")
    replica.to = replica.server.create_namespace("triples", quads=False)
    for command in ("check", "sync"):
        result = replica.run(command)
        assert result.code == 78 and "triples mode" in result.err


def test_virtuoso_with_a_cost_limit_applies_a_large_transaction(create_replica):
    replica = create_replica("virtuoso-limited")
    adds = " / ".join(f"A <urn:s{number}> P {number} G" for number in range(6000))
    assert replica.append(f"[{adds}]").sync()["batches"] == 1
    assert len(replica.read_quads()) == 6000
    replica.append(f"[{adds.replace('A <', 'D <')}]").sync()
    assert replica.read_quads() == set()


@pytest.mark.parametrize("server_name", ["virtuoso", "virtuoso-limited"])
def test_virtuoso_stores_iris_with_a_bar(create_replica, server_name):
    replica, iri = create_replica(server_name), r"<http://e/é\u007Cb>"
    expected = {
        (S, P, iri, G),
        (iri, P, f'"5"^^<{XSD}int>', G),
        (iri, iri, r'"é ` \\u0041"@fr', iri),
        (S, P, '"plain"', G),
    }
    rows = " / ".join(f"A {' '.join(quad)}" for quad in sorted(expected))
    replica.append(f"[{rows}]").sync()
    assert replica.read_quads() == expected and replica.run("verify").code == 0
    replica.append(f"[{rows.replace('A <', 'D <')}]").sync()
    assert replica.read_quads() == set()


def test_virtuoso_with_a_cost_limit_names_the_refused_row(create_replica):
    adds = " / ".join(f"A <urn:s{number}> P {number} G" for number in range(3000))
    replica = create_replica("virtuoso-limited").append(f'[{adds} / A S P "a"@en--ltr G]')
    result = replica.run("sync")
    assert result.code == 65 and "syntax error" in result.err
    replica.sync("--ignore-bad-tuples")
    assert len(replica.read_quads()) == 3000


def test_virtuoso_error_names_the_cost_limit(create_replica):
    triples = " ".join(f"<urn:s{number}> {P} {number} ." for number in range(2000))
    with closing(open_store(create_replica("virtuoso-limited").location)) as store:
        with pytest.raises(RequestTooLargeError, match="MaxQueryCostEstimationTime"):
            store.update(f"INSERT DATA {{ GRAPH {G} {{ {triples} }} }}")
        cross_product = " ".join(f"?s{index} ?p{index} ?o{index} ." for index in range(5))
        with pytest.raises(SyncdError, match="MaxQueryCostEstimationTime"):
            store.select(f"SELECT (COUNT(*) AS ?n) {{ {cross_product} }}")
