"""Classification of error responses as data errors or server failures."""

import resource
from contextlib import closing

import pytest

from syncd.errors import ConfigError, OutcomeUnknown, Refused, RequestTooLargeError, SyncdError
from syncd.stores import update_templates
from syncd.stores.registry import open_store
from syncd.terms import XSD
from tests.proxy import Response
from tests.servers.fuseki import Fuseki
from tests.support import run_cli

MISLEADING = (
    "too large memory exhausted SR578 SQ156 Error SR186 Permission denied StackOverflowError "
    "SPARQL body payloads are limited"
)
RDF4J = "org.eclipse.rdf4j.query.UpdateExecutionException: org.eclipse.rdf4j.sail.SailException: "


def get_update_error_type(url, update, dialect=None):
    with closing(open_store(url, dialect=dialect)) as store, pytest.raises(SyncdError) as raised:
        store.update(update)
    return raised.type


@pytest.mark.parametrize(
    ("dialect", "status", "text"),
    [
        ("oxigraph", 500, "IO error: While appending to file: 000010.sst: File too large"),
        ("fuseki", 500, "java.io.IOException: File too large"),
        ("fuseki", 400, "Java heap space"),
        ("fuseki", 500, "No such graph: urn:syncd:fence:0"),
        ("virtuoso", 500, "Virtuoso 22012 Error SR084: Division by 0."),
        ("virtuoso", 500, "Virtuoso 40001 Error SR172: Transaction deadlocked"),
        ("virtuoso", 500, "Virtuoso 40003 Error SR173: Transaction out of disk"),
        ("rdf4j", 500, f"{RDF4J}java.io.IOException: No space left on device"),
        ("fuseki", 400, "Parse error: Java heap space"),
        ("rdf4j", 400, "Repository is read-only"),
        ("blazegraph", 500, "SPARQL-UPDATE: updateStr=\nCaused by: java.lang.OutOfMemoryError"),
        ("generic", 500, "Lock wait too long"),
        ("generic", 400, "Quota exceeded"),
        ("oxigraph", 400, "No space left on device"),
    ],
)
def test_server_failure_is_not_a_data_error(oxigraph_replica, dialect, status, text):
    quoted = f"{text}\n{MISLEADING} Virtuoso 22005 Error SR341 RDFGE RDFParseException"
    oxigraph_replica.proxy.intercept = lambda request: (
        Response(status, quoted.encode())
        if request.is_update
        else oxigraph_replica.proxy.forward_request(request)
    )
    assert issubclass(
        get_update_error_type(oxigraph_replica.to, "CLEAR ALL", dialect), OutcomeUnknown
    )


def test_quoted_text_does_not_change_a_refusal(proxied_replica):
    for bad in (f'"{MISLEADING}" <urn:p> 1 1', f"<urn:s> <urn:p> <{MISLEADING}>"):
        assert (
            get_update_error_type(
                proxied_replica.to, f"INSERT DATA {{ GRAPH <urn:g> {{ {bad} }} }}"
            )
            is Refused
        )


@pytest.mark.interop
def test_virtuoso_errors_are_classified(create_replica):
    url = create_replica("virtuoso").location

    def build_insert(objects, template=False):
        quads = f"GRAPH <urn:g> {{ {' '.join(f'<urn:s> <urn:p> {o} .' for o in objects)} }}"
        return f"INSERT {{ {quads} }} WHERE {{}}" if template else f"INSERT DATA {{ {quads} }}"

    for literal in (
        f'"{MISLEADING}"^^<{XSD}integer>',
        f'"{MISLEADING}"^^<{XSD}boolean>',
        f'"P1Y2M"^^<{XSD}duration>',
        '"junk"^^<http://www.opengis.net/ont/geosparql#wktLiteral>',
        '"<a"^^<http://www.w3.org/1999/02/22-rdf-syntax-ns#XMLLiteral>',
    ):
        assert get_update_error_type(url, build_insert([literal])) is Refused, literal
    assert get_update_error_type(url, build_insert(range(6000))) is RequestTooLargeError
    assert (
        get_update_error_type(url, build_insert(range(3000), template=True)) is RequestTooLargeError
    )


@pytest.mark.interop
def test_oxigraph_size_limit_is_classified(create_replica):
    url = create_replica("oxigraph").location
    assert get_update_error_type(url, " " * (128 * 2**20 + 1), "generic") is RequestTooLargeError


@pytest.mark.interop
@pytest.mark.parametrize("exhausted_resource", ["disk", "memory"])
def test_fuseki_resource_exhaustion_rejects_no_row(
    tmp_path, log, monkeypatch, retry_delays, state_home, exhausted_resource
):
    monkeypatch.setenv("_JAVA_OPTIONS", "-Xmx64m")
    monkeypatch.setattr("syncd.replication.retry._ATTEMPTS", 1)
    with Fuseki(tmp_path / "fuseki") as server:
        assert run_cli("sync", log, "--to", server.url).code == 0
        if exhausted_resource == "disk":
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, 1))
        text = "x" * (12_000_000 if exhausted_resource == "memory" else 1)
        (log / "patch").write_text(f'TX .\nA <urn:s> <urn:p> "{text}" .\nTC .\n')
        result = run_cli("sync", log, "--to", server.url, "--ignore-bad-tuples")
        server.kill()
    assert (
        result.code == 75
        and ("heap space" if exhausted_resource == "memory" else "500") in result.err
    )
    assert not list(state_home.glob("*/dead-letters.jsonl"))


def test_false_success_is_detected(oxigraph_replica, retry_delays):
    oxigraph_replica.proxy.intercept = lambda request: (
        Response(200)
        if b"<urn:s>" in request.body
        else oxigraph_replica.proxy.forward_request(request)
    )
    result = oxigraph_replica.run("sync")
    assert result.code == 75 and "[write-not-visible]" in result.err
    assert oxigraph_replica.read_records()[0].position is None


def test_outage_never_restarts_from_zero(oxigraph_replica, retry_delays):
    oxigraph_replica.sync()
    oxigraph_replica.server.update("DELETE DATA { <urn:s> <urn:p> 1 }")
    outage = [Response(503), Response(200, b'{"head":{},"results":{"bindings":['), Response(500)]
    oxigraph_replica.proxy.intercept = lambda request: (
        outage.pop()
        if outage and b"cursor" in request.body
        else oxigraph_replica.proxy.forward_request(request)
    )
    oxigraph_replica.append("[A S P 2]").sync()
    assert len(retry_delays) == 3 and oxigraph_replica.read_values() == ["2"]


def test_404_after_a_successful_update_is_temporary(oxigraph_replica):
    with closing(open_store(oxigraph_replica.to)) as store:
        store.update(update_templates.build_validation_request([]))
        oxigraph_replica.proxy.intercept = lambda request: Response(404)
        with pytest.raises(OutcomeUnknown):
            store.update(update_templates.build_validation_request([]))
    assert get_update_error_type(oxigraph_replica.to, "CLEAR ALL") is ConfigError


@pytest.mark.interop
def test_truncated_virtuoso_result_is_an_error(create_replica):
    replica = create_replica("virtuoso-limited")
    replica.append(f"[{' / '.join(f'A S P {n} G' for n in range(10_001))}]").sync()
    result = run_cli("query", replica.location, "SELECT * { GRAPH <urn:g> { ?s ?p ?o } }")
    assert result.code == 65 and "[query-result-truncated]" in result.err
