"""Mirrors of SPARQL endpoints and embedded stores."""

import json

import pyoxigraph
import pytest

from tests.capture.mirror_helpers import Mirror, format_numbers, limit_rows
from tests.proxy import Proxy, Response
from tests.servers.blazegraph import Blazegraph
from tests.servers.fuseki import Fuseki
from tests.servers.oxigraph import Oxigraph
from tests.servers.rdf4j import Rdf4j
from tests.servers.virtuoso import Virtuoso
from tests.support import read_quads, run_cli

SHARED_NODE = "_:a <urn:q> [ <urn:q> 1 ] . GRAPH <urn:g> { _:a <urn:q> 2 . _:b <urn:q> 3 }"


@pytest.fixture
def limited_mirror(oxigraph, store):
    """Mirrors Oxigraph through a proxy that silently truncates results to 20 rows."""
    with Proxy(oxigraph.url) as proxy:
        proxy.intercept = lambda request: limit_rows(proxy.forward_request(request), 20)
        mirror = Mirror(proxy.url, store)
        mirror.proxy = proxy
        yield mirror


def test_replica_is_mirrored_without_its_state_graph(dump, tmp_path, store):
    first, second = Mirror(dump, tmp_path / "first"), Mirror(tmp_path / "first", store)
    first.sync_text(format_numbers([1, 2], "<urn:g>"))
    assert second.run_sync() == (2, 0)
    current = (first.target / "CURRENT").read_text()
    assert second.run_sync() == (0, 0)
    assert (first.target / "CURRENT").read_text() == current  # It was not opened.
    first.sync_text(format_numbers([2, 3], "<urn:g>"))
    assert second.run_sync() == (1, 1)
    second.assert_verified()


def test_verify_compares_any_two_stores(oxigraph, store):
    oxigraph.update(f"INSERT DATA {{ {SHARED_NODE} }}")
    pyoxigraph.Store(store).update(f"INSERT DATA {{ {SHARED_NODE} }}")
    assert run_cli("verify", oxigraph.url, "--to", store).code == 0
    pyoxigraph.Store(store).update("INSERT DATA { GRAPH <urn:extra> { <urn:s> <urn:p> 1 } }")
    report = run_cli("verify", oxigraph.url, "--to", store, "--json").json
    assert (report["equal"], report["unknown"], report["missing"]) == (False, 1, 0)


def test_result_limit_loses_no_row(limited_mirror, oxigraph):
    oxigraph.update(f"INSERT DATA {{ {format_numbers(range(50))} {SHARED_NODE} }}")
    assert limited_mirror.run_sync() == (54, 0)
    oxigraph.update("DELETE DATA { <urn:s:1> <urn:p> 1 }; INSERT DATA { <urn:s:99> <urn:p> 99 }")
    assert limited_mirror.run_sync() == (1, 1)


def test_quad_that_a_scan_misses_is_not_deleted(limited_mirror, oxigraph):
    oxigraph.update(f"INSERT DATA {{ {format_numbers(range(25))} }}")
    limited_mirror.run_sync()
    oxigraph.update("DELETE DATA { <urn:s:1> <urn:p> 1 . <urn:s:2> <urn:p> 2 }")
    proxy, was_counted = limited_mirror.proxy, False

    def restore_after_scan(request):
        nonlocal was_counted
        if was_counted and b"VALUES ?s { <urn:s:1> <urn:s:2> }" in request.body:
            oxigraph.update("INSERT DATA { <urn:s:1> <urn:p> 1 }")
        was_counted |= b"GROUP BY" in request.body
        return limit_rows(proxy.forward_request(request), 20)

    proxy.intercept = restore_after_scan
    assert limited_mirror.run_sync() == (0, 1)
    assert 1 in limited_mirror.read_numbers()


def test_blank_nodes_beyond_the_result_limit_are_an_error(limited_mirror, oxigraph):
    oxigraph.update(f"INSERT DATA {{ <urn:s> <urn:q> ({' 1' * 15}) }}")
    assert limited_mirror.get_error_code() == "source-blank-nodes-unreadable"


def test_failing_endpoint_is_not_taken_for_its_service_description(oxigraph, store):
    with Proxy(oxigraph.query_url) as proxy:
        proxy.intercept = lambda r: proxy.forward_request(r) if r.method == "GET" else Response(401)
        assert Mirror(proxy.url, store).get_error_code() == "access-denied"


def test_select_limits_the_queries(limited_mirror, oxigraph):
    oxigraph.update(
        f"INSERT DATA {{ {format_numbers(range(50))} GRAPH <urn:g> {{ <urn:s> <urn:p> 1 }} }}"
    )
    limited_mirror.settings["graphs"] = {"select": "urn:g"}
    proxy, responses = limited_mirror.proxy, []
    proxy.intercept = lambda request: (
        responses.append(proxy.forward_request(request)) or responses[-1]
    )
    assert limited_mirror.run_sync() == (1, 0)
    assert not any(b"urn:s:" in response.body for response in responses)


def test_union_default_graph_invents_no_triple(tmp_path, store):
    with Oxigraph(tmp_path / "union", union_default_graph=True) as server:
        server.update("INSERT DATA { <urn:s> <urn:p> 1 GRAPH <urn:g> { <urn:s> <urn:p> 2 } }")
        Mirror(server.url, store).run_sync()
    assert sorted((o[1], g) for _, _, o, g in read_quads(store)) == [("1", ""), ("2", "<urn:g>")]


@pytest.mark.interop
@pytest.mark.parametrize("server_class", [Fuseki, Rdf4j, Blazegraph, Virtuoso])
def test_server_is_mirrored(tmp_path, store, server_class):
    is_virtuoso = server_class is Virtuoso
    options = {"settings": {"SPARQL": {"ResultSetMaxRows": "50"}}} if is_virtuoso else {}
    literals = json.dumps('é "\t😀', ensure_ascii=False) + ', "a"@en, 1.5, true'
    default = "" if is_virtuoso else format_numbers([200])
    with server_class(tmp_path / "server", **options) as server:
        server.update(f"INSERT DATA {{ {default} GRAPH <urn:g> {{ <urn:s> <urn:q> {literals} }} }}")
        for start in range(0, 120, 20):  # Virtuoso's row limit also applies to an update.
            nodes = ", ".join(f"[ <urn:q> {start + offset} ]" for offset in range(5))
            triples = f"{format_numbers(range(start, start + 20))} <urn:s> <urn:node> {nodes}"
            server.update(f"INSERT {{ GRAPH <urn:g> {{ {triples} }} }} WHERE {{ BIND(1 AS ?n) }}")
        mirror = Mirror(server.url, store)
        assert mirror.run_sync() == (184 + bool(default), 0)
        assert mirror.run_sync() == (0, 0)
        server.update("DELETE DATA { GRAPH <urn:g> { <urn:s:7> <urn:p> 7 } }")
        server.update("INSERT DATA { GRAPH <urn:h> { <urn:s:7> <urn:p> 7 } }")
        assert mirror.run_sync() == (1, 1)
        mirror.assert_verified()
    assert mirror.read_numbers() == [*range(120), *[200] * bool(default)]
