"""Settings that only some servers have."""

import gzip

import httpx
import pytest

from tests.servers.fuseki import Fuseki
from tests.servers.oxigraph import Oxigraph
from tests.support import G, P, S, build_patch, run_cli


@pytest.mark.parametrize("kind", [Oxigraph, pytest.param(Fuseki, marks=pytest.mark.interop)])
def test_default_graph_deletes_do_not_affect_named_graphs(kind, tmp_path, log):
    def read_named_graph_values():
        rows = server.select(f"SELECT ?o {{ GRAPH {G} {{ {S} ?p ?o }} }}")
        return sorted(row["o"]["value"] for row in rows)

    with kind(tmp_path / "server", union_default_graph=True) as server:
        (log / "p").write_text(
            build_patch("[A S P 1 / A S P 1 G / A S P 2 G / A S P 3] [D S P 1] [D S P 2]")
        )
        assert run_cli("sync", log, "--to", server.url, "--batch-size", 1).code == 0
        assert server.select(f"SELECT * {{ {S} {P} 2 }}") and read_named_graph_values() == [
            "1",
            "2",
        ]
        assert run_cli("reset", log, "--to", server.url, "--clear", "default", "--yes").code == 0
        assert read_named_graph_values() == ["1", "2"]
        server.update(f"COPY DEFAULT TO {G}")
        assert read_named_graph_values() == []


@pytest.mark.interop
def test_native_blank_nodes_match_jena_patch_application(create_replica):
    def read_backup():
        """A backup preserves blank node labels."""
        lines = gzip.decompress(replica.server.create_backup().read_bytes()).decode().splitlines()
        return {line for line in lines if "urn:syncd:state" not in line}

    replica = create_replica("fuseki")
    first = (
        "[A <_:a> P <_:b-1> / A <_:c> P 1 <_:g> / A <_:c> P 2 / A S P <<( <_:a> P <_:é:/../x> )>>"
        " / A <_:a> P <http://e/a/../b>]"
    )
    second = "[D <_:c> P 2 / A <_:b-1> P 3 G]"
    for notation in (first, second):
        replica.append(notation).sync("--blank-nodes", "native")
    labels = replica.server.select(
        "SELECT (STR(?s) AS ?l) { GRAPH <urn:g> { ?s ?p ?o } FILTER isBlank(?s) }"
    )
    assert [row["l"]["value"] for row in labels] == ["_:b-1"]
    replicated_quads = read_backup()
    replica.server.clear()
    for notation in (first, second):
        headers = {"Content-Type": "application/rdf-patch"}
        httpx.post(
            replica.server.patch_url, content=build_patch(notation), headers=headers
        ).raise_for_status()
    assert len(replicated_quads) == 5 and replicated_quads == read_backup()


@pytest.mark.interop
def test_native_blank_node_updates_are_guarded(create_replica, add_proxy):
    replica, sent = add_proxy(create_replica("fuseki")), []
    replica.proxy.intercept = lambda request: (
        sent.append(request) or replica.proxy.forward_request(request)
    )
    replica.append("[A _:a P 1] [D _:a P 1]").sync("--blank-nodes", "native", "--batch-size", 1)
    for request in reversed(sent):
        replica.proxy.forward_request(request)
    assert replica.read_quads() == set() and len(replica.read_records()) == 1
