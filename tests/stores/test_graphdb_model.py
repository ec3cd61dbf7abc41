"""GraphDB is not run. A proxy adds its observed behaviour to Oxigraph or RDF4J Server."""

import re
from dataclasses import replace

import pytest

from syncd.formats.sparql_update import NetChanges, build_data_operations, format_quads
from syncd.stores import update_templates
from syncd.stores.dialects import DIALECTS
from tests.proxy import Response

REPOSITORY_PATH = "/repositories/ds"
MAX_TEMPLATE_ROWS = 1000
FENCE_GRAPH = "<urn:syncd:fence:0123456789abcdef>"


class GraphDbModel:
    """CREATE GRAPH ignores triples of the same request, and a large template overflows."""

    def __init__(self, replica):
        self._replica = replica

    def __call__(self, request):
        body = re.sub(rb" ;\nCREATE GRAPH <[^>]*>", b"", request.body)
        for operation in re.split(rb" ;\n(?=INSERT|DELETE)", body):
            if b"\nWHERE" in operation and operation.count(b"\n") > MAX_TEMPLATE_ROWS:
                return Response(500, b"java.lang.StackOverflowError")
        request = request._replace(body=body)
        if self._replica.kind == "oxigraph":
            return self._forward_to_oxigraph(request)
        return self._replica.proxy.forward_request(request)

    def _forward_to_oxigraph(self, request):
        if request.path.endswith("/contexts"):
            rows = self._replica.server.select("SELECT ?g { GRAPH ?g {} }")
            lines = ["contextID", *(row["g"]["value"] for row in rows)]
            return Response(200, "\r\n".join(lines).encode())
        path = "/update" if request.is_update else "/query"
        response = self._replica.proxy.forward_request(request._replace(path=path))
        return response._replace(headers={**response.headers, "server": "GraphDB/10.8"})


@pytest.fixture(params=["oxigraph", pytest.param("rdf4j", marks=pytest.mark.interop)])
def replica(request, create_replica, add_proxy):
    replica = add_proxy(create_replica(request.param))
    replica.proxy.intercept = GraphDbModel(replica)
    if request.param == "oxigraph":
        replica.to = replica.proxy.origin + REPOSITORY_PATH
        replica.options = ["--dialect", "rdf4j"]
    return replica


def build_create_fence_request(commit):
    """The request of release 0.1.0, which relies on CREATE GRAPH failing."""
    operations = [
        f"INSERT {{ GRAPH {FENCE_GRAPH} {{ {FENCE_GRAPH} {FENCE_GRAPH} true }} }} "
        f"WHERE {{ FILTER NOT EXISTS {{{format_quads([commit.guard])}\n}} }}",
        f"CREATE GRAPH {FENCE_GRAPH}",
        *build_data_operations(NetChanges([], commit.new_records)),
        update_templates.TEMPLATE.build_unguarded(commit.payload),
        *build_data_operations(NetChanges(commit.old_records, [])),
    ]
    return " ;\n".join(filter(None, operations))


def test_create_fence_is_refused(replica, monkeypatch):
    form = update_templates.TEMPLATE._replace(
        build_guarded=build_create_fence_request, fails_if_stale=True
    )
    monkeypatch.setitem(DIALECTS, "rdf4j", replace(DIALECTS["rdf4j"], template=form))
    result = replica.append("[A S P 1 G]").run("sync")
    assert result.code == 78 and "guard was stale" in result.err
    assert {quad[3] for quad in replica.read_quads()} == {FENCE_GRAPH}


def test_request_delayed_across_a_reset_applies_nothing(replica):
    requests, model = [], replica.proxy.intercept
    replica.proxy.intercept = lambda request: requests.append(request) or model(request)
    adds = " / ".join(f"A S P {number} G" for number in range(1500))
    replica.append(f"[{adds}]").sync()
    replica.append(f"[{adds.replace('A S', 'D S')} / A S P -1 G]").sync()
    assert replica.read_values() == ["-1"]
    stale_requests = requests.copy()
    (replica.log / "patch-2.rdfp").unlink()
    assert replica.run("reset", "--clear", "urn:g", "--yes").code == 0
    replica.sync()
    expected_quads, expected_records = replica.read_quads(), replica.read_records()
    for request in stale_requests:
        if request.is_update:
            assert model(request).status == 204
    assert len(expected_quads) == 1500
    assert replica.read_quads() == expected_quads and replica.read_records() == expected_records


def test_fence_graphs_are_dropped_before_the_first_data_write(replica):
    other_graph = "<urn:syncd:fence:of-a-user>"
    for graph in (FENCE_GRAPH, other_graph):
        replica.server.update(f"INSERT DATA {{ GRAPH {graph} {{ {graph} {graph} true }} }}")
    result = replica.append("[A S P 1 G]").run("sync")
    assert result.code == 0 and "fence_graphs_dropped" in result.err
    assert {quad[3] for quad in replica.read_quads()} == {"<urn:g>", other_graph}
