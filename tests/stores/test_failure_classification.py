"""Whether the store or a transaction is blamed for a failure, and whether a row may be lost."""

import json
from contextlib import closing

import pytest

from syncd import ConfigError, OutcomeUnknown, RDFChangesSparql, Refused, read_patch
from syncd.errors import RequestTooLargeError
from syncd.stores.registry import open_store
from syncd.terms import XSD
from tests.proxy import Response
from tests.servers.rdf4j import SHACL_SAIL
from tests.stores.conftest import Replica
from tests.support import build_patch, run_remedy

FAILING_LOG = '[A S P 1] [A S P 2] [A S P 3 / A S P "poison"] [A S P 4]'
UNKNOWN_ERROR = Response(500, b"trigger 7 failed")
WKT = "<http://www.opengis.net/ont/geosparql#wktLiteral>"


def build_json_response(status, **fields):
    return Response(status, json.dumps(fields).encode(), {"content-type": "application/json"})


def fail_updates(replica, response, marker=b""):
    """Send `response` for each update that contains `marker`; `None` closes the connection."""
    forward = replica.proxy.forward_request
    replica.proxy.intercept = lambda request: (
        response if request.is_update and marker in request.body else forward(request)
    )


def read_dead_letters(state_home):
    files = state_home.glob("*/dead-letters.jsonl")
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


@pytest.fixture
def replica(create_replica, add_proxy, retry_delays):
    return add_proxy(create_replica("oxigraph"))


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (UNKNOWN_ERROR, "HTTP 500 trigger 7 failed"),
        (build_json_response(200, code="InternalFailureException"), "InternalFailureException"),
        (None, "no response"),
    ],
)
def test_persistent_failure_names_the_line_and_can_be_skipped(replica, state_home, response, cause):
    fail_updates(replica.append(FAILING_LOG), response, b"poison")
    result = replica.run("sync", "--ignore-bad-tuples")
    assert result.code == 65 and cause in result.err and "patch-1.rdfp, line 7" in result.err
    assert replica.read_values() == ["1", "2"] and not read_dead_letters(state_home)
    assert replica.run("skip", "--at", replica.read_records()[0].position.display_name).code == 0
    replica.sync()
    assert replica.read_values() == ["1", "2", "4"]


def test_skip_rows_isolates_the_row_of_an_unrecognised_failure(replica, state_home):
    fail_updates(replica.append(FAILING_LOG), UNKNOWN_ERROR, b"poison")
    assert replica.run("sync").code == 65
    assert (
        replica.run("skip", "--at", replica.read_records()[0].position.display_name, "--rows").code
        == 0
    )
    replica.sync()
    assert replica.read_values() == ["1", "2", "3", "4"]
    assert ["poison" in letter["text"] for letter in read_dead_letters(state_home)] == [True]


def test_transient_failures_are_retried(replica):
    responses = [UNKNOWN_ERROR] * 5
    replica.proxy.intercept = lambda request: (
        responses.pop()
        if responses and b"poison" in request.body
        else replica.proxy.forward_request(request)
    )
    replica.append('[A S P "poison"]').sync()
    assert replica.read_values() == ["poison"]


@pytest.mark.parametrize(
    ("response", "marker"),
    [
        (Response(500, b"IO error: No space left on device"), b"poison"),
        (UNKNOWN_ERROR, b"urn:syncd:cursor"),  # Requests that change nothing still succeed.
    ],
)
def test_full_disk_is_not_a_data_error(replica, state_home, response, marker):
    def fill_disk(request):
        if b"poison" in request.body:
            fail_updates(replica, response, marker)
            return response
        return replica.proxy.forward_request(request)

    replica.proxy.intercept = fill_disk
    result = replica.append(FAILING_LOG).run("sync", "--ignore-bad-tuples")
    assert result.code == 75 and "line" not in result.err and not read_dead_letters(state_home)


@pytest.mark.parametrize("first_refused", [b"", b"poison"], ids=["at the start", "later"])
@pytest.mark.parametrize("options", [[], ["--ignore-bad-tuples"], ["--no-cursor"]])
def test_refusal_of_every_update_is_a_store_error(replica, state_home, first_refused, options):
    def simulate_read_only_store(request):
        if request.is_update and first_refused in request.body:
            fail_updates(replica, Response(400, b"not here"))
            return Response(400, b"not here")
        return replica.proxy.forward_request(request)

    replica.proxy.intercept = simulate_read_only_store
    result = replica.append(FAILING_LOG).run("sync", *options)
    assert result.code == 78 and "refuses even" in result.err and "line" not in result.err
    assert not read_dead_letters(state_home)


@pytest.mark.parametrize(
    ("dialect", "response", "exit_code", "message"),
    [
        ("generic", build_json_response(400, code="ReadOnlyViolationException"), 78, "replica"),
        (
            "generic",
            build_json_response(400, code="ConstraintViolationException"),
            75,
            "Constraint",
        ),
        (
            "generic",
            build_json_response(400, code="QueryLimitException"),
            65,
            "[transaction-fails-persistently]",
        ),
        ("generic", build_json_response(400, code="MalformedQueryException"), 0, ""),
        (
            "generic",
            build_json_response(400, exception="Invalid SPARQL query: x", query="…"),
            0,
            "",
        ),
        ("generic", build_json_response(429, exception="Operation timed out"), 65, "timed out"),
        ("generic", Response(400, b"error at 1:7: expected IRI"), 0, ""),
        ("rdf4j", Response(500, b"com.ontotext.trree.ConsistencyException: rule"), 0, ""),
        ("rdf4j", Response(500, b"Built-in entities may not be used as regular data"), 0, ""),
    ],
)
def test_modelled_server_errors_are_classified(
    replica, state_home, dialect, response, exit_code, message
):
    fail_updates(replica.append('[A S P "poison" G]'), response, b"poison")
    result = replica.run("sync", "--dialect", dialect, "--ignore-bad-tuples")
    assert result.code == exit_code and message in result.err, result.err
    assert len(read_dead_letters(state_home)) == (exit_code == 0)


def test_library_applies_earlier_transactions_and_raises_refused(replica):
    fail_updates(replica, UNKNOWN_ERROR, b"poison")
    with pytest.raises(Refused, match="trigger 7 failed"):
        read_patch(build_patch(FAILING_LOG).encode(), RDFChangesSparql(replica.to, batch_size=100))
    assert replica.read_values() == ["1", "2"]


@pytest.mark.parametrize(
    ("response", "expected"), [(UNKNOWN_ERROR, OutcomeUnknown), (Response(400), ConfigError)]
)
def test_library_reports_failure_of_every_update_as_store_error(replica, response, expected):
    fail_updates(replica, response)
    with pytest.raises(expected):
        read_patch(build_patch(FAILING_LOG).encode(), RDFChangesSparql(replica.to))


@pytest.mark.parametrize("binding", [{}, {"o": {"type": "literal", "value": '{"form'}}])
@pytest.mark.parametrize("command", ["sync", "status"])
def test_torn_cursor_read_is_retried(replica, binding, command):
    replica.append("[A S P 1]").sync()
    responses = [build_json_response(200, results={"bindings": [binding]})]
    replica.proxy.intercept = lambda request: (
        responses.pop()
        if responses and b"cursor" in request.body
        else replica.proxy.forward_request(request)
    )
    assert replica.run(command).code == 0 and not responses


@pytest.mark.interop
class TestShaclViolation:
    @pytest.fixture
    def replica(self, create_replica, log, tmp_path):
        server = create_replica("rdf4j").server
        url = server.create_repository(tmp_path.name, SHACL_SAIL)
        shapes = (
            "PREFIX sh: <http://www.w3.org/ns/shacl#> INSERT DATA {"
            "GRAPH <http://rdf4j.org/schema/rdf4j#SHACLShapeGraph> { <urn:shape> a sh:NodeShape ;"
            "sh:targetSubjectsOf <urn:p> ;"
            f"sh:property [ sh:path <urn:p> ; sh:datatype <{XSD}integer> ] ."
            "<urn:other> a sh:NodeShape ; sh:targetSubjectsOf <urn:q> ;"
            "sh:property [ sh:path <urn:r> ; sh:minCount 1 ] } }"
        )
        server._send_checked_request("POST", f"{url}/statements", data={"update": shapes})
        return Replica(log, url, "rdf4j", server)

    def test_report_is_named_and_its_triple_skipped(self, replica):
        result = replica.append(FAILING_LOG).run("sync")
        assert result.code == 65 and "line 7" in result.err and replica.read_values() == ["1", "2"]
        assert "DatatypeConstraintComponent: focusNode <urn:s>" in result.err
        assert (
            replica.run(
                "skip", "--at", replica.read_records()[0].position.display_name, "--rows"
            ).code
            == 0
        )
        replica.sync()
        assert replica.read_values() == ["1", "2", "3", "4"]

    def test_violation_without_a_triple_rejects_no_row(self, replica, state_home):
        replica.append("[A S P 1] [A S <urn:q> 2 / A S P 3] [A S P 4]")
        result = replica.run("sync", "--ignore-bad-tuples")
        assert result.code == 65 and "MinCount" in result.err and "--rows" not in result.err
        assert not read_dead_letters(state_home)
        assert run_remedy(result, "skip").code == 0
        replica.sync()
        assert replica.read_values() == ["1", "4"]


@pytest.mark.interop
@pytest.mark.parametrize(
    ("literal", "cause"),
    [(f'"x"^^<{XSD}integer>', "NumberFormatException"), (f'"x"^^<{XSD}boolean>', "legal boolean")],
)
def test_blazegraph_error_cause_is_reported_after_a_long_quoted_request(
    create_replica, state_home, literal, cause
):
    padding = f'A S <urn:q> "{"x" * 400_000}"'
    replica = create_replica("blazegraph").append(
        f"[A S P 1] [{padding} / A S P {literal}] [A S P 2]"
    )
    result = replica.run("sync")
    assert result.code == 65 and "line 4" in result.err and cause in result.err, result.err
    assert replica.read_values() == ["1"]
    replica.sync("--ignore-bad-tuples")
    assert len(replica.read_values()) == 3 and len(read_dead_letters(state_home)) == 1


@pytest.mark.interop
def test_refused_geometry_in_a_large_transaction_is_one_dead_letter(create_replica, state_home):
    rows = [*(f'A S P "v{n}"' for n in range(2000)), f'A S P "Point(10 -120)"^^{WKT}']
    replica = create_replica("virtuoso-limited").append(
        f"[{' / '.join(rows[1000:] + rows[:1000])}]"
    )
    result = replica.run("sync")
    assert result.code == 65 and "too large" not in result.err and "--rows" in result.err
    replica.sync("--ignore-bad-tuples")
    assert len(replica.read_values()) == 2000 and len(read_dead_letters(state_home)) == 1


@pytest.mark.interop
@pytest.mark.parametrize("kind", ["fuseki", "fuseki6"])
@pytest.mark.parametrize("blank_nodes", ["skolem", "native"])
def test_fuseki_stores_an_iri_exactly_or_it_is_rejected(
    create_replica, state_home, kind, blank_nodes
):
    stored = "http:foo http:/foo http: http:?q http:../a https:foo file:foo file:/a x:../a x:. "
    stored += "urn:./a urn:a/../b http://e/./é http://e//../b http://e/a?b[]=1 http://../a"
    rejected = ["<http://e/../a?b[]=1>", "<http://e/../\u00d7>"]
    iris = [f"<{iri}>" for iri in stored.split()]
    replica = create_replica(kind)
    transactions = (f"TX .\nA <urn:s> <urn:p> {iri} .\nTC .\n" for iri in iris + rejected)
    (replica.log / "patch-1.rdfp").write_text("".join(transactions))
    replica.options += ["--blank-nodes", blank_nodes]
    result = replica.run("sync")
    assert result.code == 65 and f"cannot store the IRI {rejected[0]}" in result.err
    replica.sync("--ignore-bad-tuples")
    assert {quad[2] for quad in replica.read_quads()} == set(iris)
    assert len(read_dead_letters(state_home)) == len(rejected)
    deletes = "".join(f"D <urn:s> <urn:p> {iri} .\n" for iri in iris)
    (replica.log / "patch-2.rdfp").write_text(f"TX .\n{deletes}TC .\n")
    replica.sync()
    assert replica.read_quads() == set()


@pytest.mark.interop
def test_rdf4j_stack_overflow_means_too_large(create_replica):
    triples = " ".join(f"<urn:s{number}> <urn:p> 1 ." for number in range(20_000))
    with (
        closing(open_store(create_replica("rdf4j").location)) as store,
        pytest.raises(RequestTooLargeError),
    ):
        store.update(f"INSERT {{ {triples} }} WHERE {{ }}")
