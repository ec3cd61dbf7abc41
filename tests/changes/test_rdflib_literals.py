"""No delete is lost to rdflib's normalization of literals, and parsing records only adds."""

import pytest
import rdflib
from rdflib import Dataset, Graph, Literal, URIRef

from syncd import RDFChangesApply, RDFChangesApplyGraph, read_patch, record
from syncd.terms import XSD
from tests.patches import EventRecorder
from tests.support import G, P, S, build_patch

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:rdflib")

COMMON_FORMS = [
    ("2024-01-01T00:00:00Z", "dateTime"),
    ("2024-01-01T00:00:00.000Z", "dateTime"),
    ("2024-01-01T00:00:00.5Z", "dateTime"),
    ("2024-01-01T00:00:00.120+02:00", "dateTime"),
    ("12:00:00Z", "time"),
    ("1", "boolean"),
    ("1.5E3", "double"),
    ("5", "double"),
    ("INF", "double"),
]
ALL_FORMS = [*COMMON_FORMS, ("01", "integer"), ("+1.50", "decimal"), ("PT60S", "duration")]


def format_literal(lexical, datatype):
    return f'"{lexical}"^^<{XSD}{datatype}>'


def apply_patch(notation, graph):
    read_patch(build_patch(notation).encode(), RDFChangesApplyGraph(graph))
    return graph


@pytest.mark.parametrize("form", ALL_FORMS, ids=str)
@pytest.mark.parametrize("is_added_again", [False, True])
def test_delete_removes_literal_that_rdflib_parsed(form, is_added_again):
    literal = format_literal(*form)
    graph = Graph().parse(data=f"{S} {P} {literal} .", format="turtle")
    apply_patch(f"TX / D S P {literal} / TA", graph)
    assert len(graph) == 1
    apply_patch(f"[A S P {literal}] " * is_added_again + f"[D S P {literal}]", graph)
    assert len(graph) == 0
    assert rdflib.NORMALIZE_LITERALS


def test_delete_keeps_other_lexical_form_that_a_patch_added():
    graph = apply_patch("[A S P 01 / A S P 1] [D S P 01] [D S P 001]", Graph())
    assert [str(value) for value in graph.objects()] == ["1"]


@pytest.mark.parametrize("form", COMMON_FORMS, ids=str)
def test_recorded_delete_names_the_form_that_rdflib_parsed(form):
    graph = Graph().parse(data=f"{S} {P} {format_literal(*form)} .", format="turtle")
    with record(graph, recorder := EventRecorder()):
        graph.remove((None, None, None))
    assert ("D", S, P, format_literal(*form), "") in recorder.events


@pytest.mark.parametrize("form", ALL_FORMS, ids=str)
@pytest.mark.parametrize("uses_update", [False, True])
def test_recorded_remove_finds_the_form_that_a_patch_added(form, uses_update):
    literal = format_literal(*form)
    read_patch(build_patch(f"[A S P {literal}]").encode(), RDFChangesApply(dataset := Dataset()))
    with record(dataset, recorder := EventRecorder()):
        if uses_update:
            dataset.update(f"DELETE DATA {{ {S} {P} {literal} }}")
        else:
            value = Literal(form[0], datatype=XSD + form[1])
            dataset.remove((URIRef("urn:s"), URIRef("urn:p"), value))
    assert recorder.events[1:-1] == [("D", S, P, literal, "")]
    assert len(dataset) == 0


def test_recorded_remove_keeps_other_forms_that_the_graph_holds():
    graph = apply_patch(f"[A S P {format_literal('1', 'boolean')}]", Graph())
    graph.add(triple := (URIRef("urn:s"), URIRef("urn:p"), Literal(True)))
    with record(graph, recorder := EventRecorder()), record(graph, EventRecorder()):
        graph.remove(triple)
    assert recorder.events[1:-1] == [("D", S, P, format_literal("true", "boolean"), "")]


@pytest.mark.parametrize("uses_view", [False, True])
@pytest.mark.parametrize(
    ("syntax", "text"),
    [("nquads", f"{S} {P} {S} {G} ."), ("hext", '["urn:s","urn:p","urn:s","globalId","","urn:g"]')],
)
def test_parse_records_only_adds(syntax, text, uses_view):
    read_patch(build_patch("[A S P 1]").encode(), RDFChangesApply(dataset := Dataset()))
    with record(dataset, recorder := EventRecorder()):
        (dataset.graph(URIRef("urn:g")) if uses_view else dataset).parse(data=text, format=syntax)
    assert [event for event in recorder.events if event[0] in "AD"] == [("A", S, P, S, G)]
    assert len(list(dataset.quads())) == 2


@pytest.mark.parametrize("subject", [None, URIRef("urn:s")])
@pytest.mark.parametrize("predicate", [None, URIRef("urn:p")])
def test_recorded_wildcard_remove_finds_the_form_that_a_patch_added(subject, predicate):
    graph = apply_patch("[A S P 01 / A S <urn:q> 1]", Graph())
    with record(graph, recorder := EventRecorder()):
        graph.remove((subject, predicate, Literal(1)))
    assert ("D", S, P, format_literal("01", "integer"), "") in recorder.events
    assert len(graph) == (predicate is not None)


@pytest.mark.parametrize("form", ALL_FORMS, ids=str)
def test_delete_of_a_literal_parsed_inside_record_reaches_the_sink(form):
    graph, replica, triple = Graph(), Graph(), f"{S} {P} {format_literal(*form)}"
    with record(graph, RDFChangesApplyGraph(replica)):
        graph.parse(data=f"{triple} .", format="turtle")
    assert len(replica) == 1
    with record(graph, RDFChangesApplyGraph(replica)):
        graph.update(f"DELETE DATA {{ {triple} }}")
    assert len(graph) == len(replica) == 0
