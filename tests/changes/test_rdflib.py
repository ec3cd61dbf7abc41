"""Applying patches to rdflib's graphs, and recording them."""

import pyoxigraph
import pytest
from rdflib import BNode, Dataset, Graph, Literal, URIRef
from rdflib.collection import Collection

from syncd import (
    DataError,
    RDFChangesApply,
    RDFChangesApplyGraph,
    TermError,
    UsageError,
    read_patch,
    record,
)
from syncd.terms import XSD
from syncd.terms.nodes import from_graph_name, from_node
from tests.patches import EventRecorder, Generator, apply_events, replay_events, serialize_events
from tests.support import build_patch

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:rdflib")

S, P, G, H = (URIRef(f"urn:{name}") for name in "spgh")
INITIAL_PATCH = build_patch(
    '[PA "ex" "urn:ex:" / A S P 1 / A S P 2 / A S P 1 G / A S P 3 G]'
).encode()
CHANGES = [
    lambda data: data.add((S, P, Literal(9))),
    lambda data: data.add((S, P, Literal(9), H)),
    lambda data: data.addN([(S, P, Literal(2), G), (BNode(), P, S, H)]),
    lambda data: data.remove((None, None, Literal(1))),
    lambda data: data.remove((S, None, None, G)),
    lambda data: data.graph(G).set((S, P, Literal(7))),
    lambda data: data.remove_graph(G),
    lambda data: Collection(data.graph(H), BNode(), [S, P]),
    lambda data: data.parse(data="<urn:h> { <urn:s> <urn:p> [] }", format="trig"),
    lambda data: data.parse(data="<urn:s> <urn:p> <urn:o> <urn:h> .", format="nquads"),
    lambda data: data.parse(data="<urn:s> <urn:p> (1 2) .", format="turtle"),
    "INSERT DATA { <urn:s> <urn:p> 5 GRAPH <urn:h> { <urn:s> <urn:p> 6 } }",
    "DELETE DATA { <urn:s> <urn:p> 1 }",
    "DELETE { ?s ?p ?o } INSERT { GRAPH <urn:h> { ?s ?p ?o } } WHERE { ?s ?p ?o }",
    "DELETE WHERE { GRAPH <urn:g> { ?s ?p 1 } }",
    "CLEAR DEFAULT",
    "DROP ALL",
    "MOVE <urn:g> TO <urn:h>",
    "COPY <urn:g> TO DEFAULT",
    "ADD DEFAULT TO <urn:h>",
    "MOVE DEFAULT TO <urn:g>",
    "DROP DEFAULT",
    "DROP NAMED",
    "WITH <urn:g> DELETE { ?s ?p 1 } INSERT { ?s ?p ex:o } WHERE { ?s ?p 1 }",
]


def read_dataset_quads(dataset):
    quads = dataset.quads()
    return {(*map(from_node, quad[:3]), from_graph_name(quad[3])) for quad in quads}


def create_dataset():
    read_patch(INITIAL_PATCH, RDFChangesApply(dataset := Dataset()))
    return dataset


def apply_change(change, dataset):
    dataset.update(change) if isinstance(change, str) else change(dataset)


def test_apply_gives_the_committed_quads():
    events = Generator(1).generate_events(40)
    read_patch(serialize_events(events, "binary"), RDFChangesApply(dataset := Dataset()))
    assert read_dataset_quads(dataset) == apply_events(events)


@pytest.mark.parametrize("ending", ["TA", "A S P", "A S P 5"])
def test_abort_or_error_rolls_back_only_the_transaction(ending):
    dataset, expected = create_dataset(), create_dataset()
    text = 'TX / A S P 1 / D S P 2 / D S P 8 / A S P 9 <urn:h> / PD "ex" / PA "new" "urn:new:" / '
    try:
        read_patch(build_patch(text + ending).encode(), RDFChangesApply(dataset))
    except Exception:
        assert ending != "TA"
    assert read_dataset_quads(dataset) == read_dataset_quads(expected)
    assert set(dataset.namespaces()) == set(expected.namespaces())
    assert H not in {graph.identifier for graph in dataset.graphs()}


def test_prefixes_are_bound_replaced_and_unbound():
    sink = RDFChangesApplyGraph(graph := Graph(bind_namespaces="none"))
    read_patch(build_patch('[PA "a" "urn:1:" / PA "b" "urn:2:" / PA "c" "urn:3:"]').encode(), sink)
    assert graph.qname("urn:2:x") == "b:x"
    read_patch(build_patch('[PA "a" "urn:4:" / PD "b" / PD "none"]').encode(), sink)
    assert dict(graph.namespaces()) == {"a": URIRef("urn:4:"), "c": URIRef("urn:3:")}
    assert graph.qname("urn:2:x") != "b:x"


def test_apply_graph_refuses_a_named_graph():
    with pytest.raises(DataError, match=r"<urn:g>.*named-graph-unsupported"):
        read_patch(INITIAL_PATCH, RDFChangesApplyGraph(graph := Graph()))
    assert not len(graph)
    with pytest.raises(UsageError, match="dataset-required"):
        RDFChangesApply(graph)


def test_change_outside_a_transaction_is_applied_immediately():
    RDFChangesApply(dataset := Dataset()).add(G, S, P, S)
    assert (S, P, S, G) in dataset


def test_plain_and_xsd_string_are_one_term():
    plain, typed = Literal("x"), Literal("x", datatype=f"{XSD}string")
    with record(Graph(), recorder := EventRecorder()) as graph:
        graph += [(S, P, plain), (S, P, typed)]
        graph.remove((S, P, plain))
    assert [event[0] for event in recorder.events] == ["TX", "A", "TC"]
    read_patch(build_patch('[D S P "x"]').encode(), RDFChangesApplyGraph(graph))
    assert not len(graph)


@pytest.mark.parametrize("change", CHANGES, ids=range(len(CHANGES)))
def test_recorded_events_reproduce_the_dataset(change):
    dataset, replica = create_dataset(), create_dataset()
    with record(dataset, recorder := EventRecorder()):
        apply_change(change, dataset)
    replay_events(recorder.events, RDFChangesApply(replica))
    assert (
        read_dataset_quads(replica)
        == read_dataset_quads(dataset)
        != read_dataset_quads(create_dataset())
    )
    assert [event for event in recorder.events if event[0][0] == "T"] == [("TX",), ("TC",)]


@pytest.mark.parametrize("update", [change for change in CHANGES if isinstance(change, str)])
def test_recorded_update_matches_oxigraph(update):
    oracle = pyoxigraph.Store()
    oracle.load(create_dataset().serialize(format="trig"), pyoxigraph.RdfFormat.TRIG)
    oracle.update(update, prefixes={"ex": "urn:ex:"})
    with record(create_dataset(), EventRecorder()) as dataset:
        dataset.update(update)
    expected = {(*map(str, quad.triple), str(quad.graph_name)) for quad in oracle}
    assert {(s, p, o, g or "DEFAULT") for s, p, o, g in read_dataset_quads(dataset)} == expected


@pytest.mark.parametrize("change", CHANGES, ids=range(len(CHANGES)))
def test_an_exception_aborts_and_restores(change):
    dataset = create_dataset()
    with pytest.raises(KeyError), record(dataset, recorder := EventRecorder()):
        dataset.bind("ex", "urn:other:", replace=True)
        apply_change(change, dataset)
        raise KeyError
    assert recorder.events == [("TX",), ("TA",)]
    assert read_dataset_quads(dataset) == read_dataset_quads(create_dataset())
    assert set(dataset.namespaces()) == set(create_dataset().namespaces())


def test_a_sink_that_fails_restores_the_data_too():
    class FailingSink(EventRecorder):
        def txn_commit(self):
            raise DataError("no")

    with pytest.raises(DataError), record(create_dataset(), FailingSink()) as dataset:
        dataset.remove((None, None, None))
    assert read_dataset_quads(dataset) == read_dataset_quads(create_dataset())


def test_only_real_changes_inside_the_block_are_recorded():
    dataset = create_dataset()
    view, applier = dataset.graph(G), RDFChangesApply(dataset)
    with record(dataset, recorder := EventRecorder()):
        view.add((S, P, Literal(1))).remove((S, P, Literal(8))).add((S, P, S))
        applier.add(None, S, P, P)
        dataset.bind("new", "urn:new:")
    view.add((S, P, P))
    assert recorder.events[1:-1] == [
        ("PA", "new", "urn:new:", ""),
        ("A", "<urn:s>", "<urn:p>", "<urn:s>", "<urn:g>"),
        ("A", "<urn:s>", "<urn:p>", "<urn:p>", ""),
    ]


@pytest.mark.parametrize("store", ["Memory", "SimpleMemory"])
def test_a_graph_is_recorded_as_the_default_graph(store):
    with record(Graph(store, identifier=G), recorder := EventRecorder()) as graph:
        graph.update(
            "INSERT DATA { <urn:s> <urn:p> 'a', 'b' }; DELETE DATA { <urn:s> <urn:p> 'a' }"
        )
    assert apply_events(recorder.events) == {("<urn:s>", "<urn:p>", '"b"', "")}


def test_recording_one_graph_omits_other_graphs():
    dataset = create_dataset()
    with record(dataset.graph(G), recorder := EventRecorder()):
        dataset.remove((S, P, Literal(1)))
        dataset.add((S, P, S, H))
    assert [event[0] for event in recorder.events] == ["TX", "D", "TC"]
    assert len(read_dataset_quads(dataset)) == 3


def test_recordings_nest():
    with record(Graph(), outer := EventRecorder()) as graph:
        with pytest.raises(KeyError), record(graph, EventRecorder()):
            graph.add((S, P, S))
            raise KeyError
        graph.add((S, P, P))
    assert apply_events(outer.events) == {("<urn:s>", "<urn:p>", "<urn:p>", "")}


def test_invalid_term_is_rejected_when_added():
    with record(Graph(), EventRecorder()) as graph, pytest.raises(TermError, match="relative IRI"):
        graph.add((URIRef("s"), P, S))
    assert not len(graph)
