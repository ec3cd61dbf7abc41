"""Endpoint discovery and dialect detection."""

from contextlib import closing

import pytest

from syncd.stores.registry import open_store
from syncd.stores.update_templates import build_validation_request
from tests.proxy import Response

URL_PATHS = {
    "oxigraph": ["", "/", "/query", "/update", "/store", "/sparql"],
    "fuseki": [
        *(f"/ds{end}" for end in ("", "/", "/query", "/sparql", "/update", "/data", "/patch")),
        "/#/dataset/ds/query",
    ],
    "rdf4j": [
        *(f"/rdf4j-server/repositories/ds{end}" for end in ("", "/", "/statements")),
        "/rdf4j-workbench/repositories/ds/summary",
    ],
    "blazegraph": [
        *(f"/blazegraph{end}" for end in ("", "/", "/sparql", "/#query")),
        *(f"/blazegraph/namespace/kb{end}" for end in ("", "/sparql")),
    ],
    "virtuoso": ["", "/", "/sparql", "/sparql/"],
}


def strip_headers(response):
    headers = {
        name: value for name, value in response.headers.items() if name.startswith("content-")
    }
    return response._replace(headers=headers)


@pytest.mark.parametrize("hidden", [False, True])
def test_endpoints_are_discovered_from_each_url(proxied_replica, hidden):
    if hidden:
        proxied_replica.proxy.intercept = lambda request: strip_headers(
            proxied_replica.proxy.forward_request(request)
        )
    # Oxigraph has no identifying function, and needs only the standard form.
    expected = "generic" if hidden and proxied_replica.kind == "oxigraph" else proxied_replica.kind
    for number, path in enumerate(URL_PATHS[proxied_replica.kind]):
        with closing(open_store(proxied_replica.proxy.origin + path)) as store:
            assert store.dialect.name == expected, path
            store.update(f'INSERT DATA {{ GRAPH <urn:g> {{ <urn:s> <urn:p> "{number}" }} }}')
        assert str(number) in proxied_replica.read_values(), path


@pytest.mark.interop
def test_rdf4j_is_detected_under_another_path(create_replica, add_proxy):
    replica = add_proxy(create_replica("rdf4j"))
    real_path, forward = (
        replica.proxy.url.removeprefix(replica.proxy.origin),
        replica.proxy.forward_request,
    )
    replica.proxy.intercept = lambda request: strip_headers(
        forward(request._replace(path=request.path.replace("/sparql", real_path)))
    )
    replica.to = f"{replica.proxy.origin}/sparql"
    replica.append("[A S P 1 / A S P 1 G]").sync()
    replica.append("[D S P 1]").sync()
    assert [g for *_, g in replica.read_quads()] == ["<urn:g>"]


def test_dialect_setting_overrides_detection(oxigraph_replica):
    assert (
        oxigraph_replica.run("check", "--json", "--dialect", "generic").json["dialect"] == "generic"
    )
    assert "oxigraph, fuseki" in oxigraph_replica.run("sync", "--dialect", "graphite").err


def test_query_url_covers_other_layouts(oxigraph_replica):
    paths = {"/read": "/query", "/write": "/update"}
    oxigraph_replica.proxy.intercept = lambda request: oxigraph_replica.proxy.forward_request(
        request._replace(path=paths.get(request.path, "/nowhere"))
    )
    oxigraph_replica.to = f"{oxigraph_replica.proxy.origin}/write"
    result = oxigraph_replica.run("sync")
    assert result.code == 78 and "[query-endpoint-not-found]" in result.err
    oxigraph_replica.sync("--query-url", f"{oxigraph_replica.proxy.origin}/read")
    assert oxigraph_replica.read_values() == ["1"]


def test_html_response_is_not_an_endpoint(oxigraph_replica):
    oxigraph_replica.proxy.intercept = lambda request: Response(200, b"<html>Sign in</html>")
    result = oxigraph_replica.run("sync", "--no-cursor")
    assert result.code == 78 and "not a SPARQL endpoint" in result.err


def test_large_update_is_sent_only_to_a_confirmed_endpoint(oxigraph_replica):
    sizes = []

    def record_size(request):
        sizes.extend([len(request.body)] * request.is_update)
        return oxigraph_replica.proxy.forward_request(request)

    oxigraph_replica.proxy.intercept = record_size
    with closing(open_store(f"{oxigraph_replica.proxy.origin}/query")) as store:
        store.update(build_validation_request([]) + " " * 100_000)
    assert [size > 100_000 for size in sizes] == [False, False, True]


@pytest.mark.interop
def test_wrong_or_read_only_fuseki_dataset(create_replica):
    replica = create_replica("fuseki").append("[A S P 1]")
    for url, expected_message in [
        (f"{replica.server.origin}/typo", "not a SPARQL endpoint"),
        (replica.server.read_only_url, "rejects updates"),
    ]:
        replica.to = url
        result = replica.run("sync")
        assert result.code == 78 and expected_message in result.err
