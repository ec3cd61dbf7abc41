"""`RDFChangesSparql` as a library class."""

import pytest
from rdflib import BNode, Dataset, Literal, URIRef
from SPARQLWrapper import SPARQLWrapper

from syncd import ConfigError, RDFChangesSparql, Refused, Unavailable, read_patch, record
from syncd.http.connection import Connection
from syncd.terms.blank_nodes import DEFAULT_SKOLEM_BASE, build_skolemiser, rename_blank_nodes
from tests.patches import Generator, apply_events, serialize_events
from tests.servers.oxigraph import Oxigraph
from tests.support import build_patch, read_integer_objects, read_quads

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:rdflib")

S, P = URIRef("urn:s"), URIRef("urn:p")


def build_wrapper(server):
    wrapper = SPARQLWrapper(server.query_url, updateEndpoint=server.update_url)
    wrapper.setTimeout(30)
    wrapper.addCustomHttpHeader("X-Tenant", "a")
    return wrapper


@pytest.mark.parametrize(
    "target", [lambda server: server.url, build_wrapper], ids=["url", "wrapper"]
)
@pytest.mark.parametrize("batch_size", [1, 50])
def test_a_patch_reaches_the_store(oxigraph, target, batch_size):
    events = Generator(1, non_canonical=False).generate_events(12)
    read_patch(
        serialize_events(events, "text"), RDFChangesSparql(target(oxigraph), batch_size=batch_size)
    )
    rows = [("A", *quad) for quad in apply_events(events)]
    skolemised = rename_blank_nodes(rows, build_skolemiser(DEFAULT_SKOLEM_BASE))
    assert read_quads(oxigraph.url) == {row[1:] for row in skolemised}


def test_a_commit_is_in_the_store_when_it_returns(oxigraph):
    with RDFChangesSparql(oxigraph.url) as sink:
        sink.txn_begin()
        sink.add(None, BNode("b"), P, Literal(1))
        assert read_integer_objects(oxigraph.url) == []
        sink.txn_commit()
        assert read_integer_objects(oxigraph.url) == [1]
        sink.txn_begin()
        sink.delete(None, BNode("b"), P, Literal(1))
        sink.txn_abort()
    assert read_integer_objects(oxigraph.url) == [1]


def test_a_batch_waits_for_flush(oxigraph):
    sink = RDFChangesSparql(oxigraph.url, batch_size=10)
    sink.add(None, S, P, Literal(1))
    sink.txn_commit()
    assert read_integer_objects(oxigraph.url) == []
    sink.flush()
    assert read_integer_objects(oxigraph.url) == [1]
    sink.finish()


def test_a_batch_spans_the_patches_of_a_with_block(oxigraph):
    with RDFChangesSparql(oxigraph.url, batch_size=10) as sink:
        for number in (1, 2):
            read_patch(f"A <urn:s> <urn:p> {number} .".encode(), sink)
        assert read_integer_objects(oxigraph.url) == []
    assert read_integer_objects(oxigraph.url) == [1, 2]


def test_refusal_rolls_back_recording_and_sink_stays_usable(oxigraph):
    dataset = Dataset()
    with RDFChangesSparql(oxigraph.url) as sink:
        with pytest.raises(Refused), record(dataset, sink):
            dataset.add((S, P, Literal(1))).add((URIRef("http://[bad"), P, Literal(2)))
        with record(dataset, sink):
            dataset.add((S, P, Literal(3)))
    assert (read_integer_objects(oxigraph.url), len(dataset)) == ([3], 1)


def test_a_store_that_is_down_is_unavailable(tmp_path):
    with Oxigraph(tmp_path) as server:
        pass
    with pytest.raises(Unavailable):
        read_patch(build_patch("[A S P 1]").encode(), RDFChangesSparql(server.url))


def test_connection_arguments_are_sent_and_finish_disconnects(oxigraph, monkeypatch):
    requests, connections, send = set(), [], Connection.send_request

    def record_request(connection, request, target, deadline):
        headers = request.headers
        requests.add((headers["Authorization"], headers["X-Tenant"], deadline.timeout))
        connections.append(connection)
        return send(connection, request, target, deadline)

    monkeypatch.setattr(Connection, "send_request", record_request)
    sink = RDFChangesSparql(oxigraph.url, auth=("u", "p"), headers={"X-Tenant": "a"}, timeout=7)
    for number in (1, 2):
        read_patch(f"A <urn:s> <urn:p> {number} .".encode(), sink)
        assert not any(connection.is_reusable() for connection in connections)
    assert requests == {("Basic dTpw", "a", 7)}
    monkeypatch.undo()
    assert read_integer_objects(oxigraph.url) == [1, 2]


@pytest.mark.parametrize(
    "arguments",
    [{"auth": "hunter2"}, {"auth": {"user": "u"}}, {"tls": {"ca": "x"}}, {"timeout": 0}],
)
def test_invalid_connection_argument_is_rejected(oxigraph, arguments):
    with pytest.raises(ConfigError) as raised:
        RDFChangesSparql(oxigraph.url, **arguments)
    assert raised.value.code == "invalid-connection-argument"
    assert "hunter2" not in str(raised.value)
