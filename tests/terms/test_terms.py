import copy
import pickle

import pytest
from rdflib import BNode, Graph, Literal, Namespace, URIRef, Variable

from syncd import DirectionalLiteral, ExactLiteral, TermError, TripleTerm
from syncd.terms.nodes import from_node, to_node
from tests.patches import Generator

XSD = Namespace("http://www.w3.org/2001/XMLSchema#")
S, P = URIRef("urn:s"), URIRef("urn:p")


@pytest.fixture(scope="module")
def term_texts():
    generator = Generator(1)
    return sorted({generator.generate_term() for _ in range(600)})


def test_term_text_round_trips_through_copy_and_pickle(term_texts):
    for text in term_texts:
        node = to_node(text)
        pickled = [pickle.loads(pickle.dumps(node, protocol)) for protocol in (0, 5)]
        for clone in (node, copy.copy(node), copy.deepcopy(node), *pickled):
            assert (from_node(clone), type(clone), hash(clone)) == (text, type(node), hash(node))
            assert clone == node


def test_different_terms_are_distinct_in_a_graph(term_texts):
    nodes = [to_node(text) for text in term_texts]
    for first in nodes[::9]:
        assert [other for other in nodes if first == other] == [first]
        assert sum(first != other for other in nodes) == len(nodes) - 1
    graph = Graph()
    graph += [(S, P, node) for node in nodes]
    assert sorted(map(from_node, graph.objects())) == term_texts


@pytest.mark.parametrize(
    "rdflib_node",
    [
        Literal("x"),
        Literal("x", lang="en-GB"),
        Literal("1", datatype=XSD.integer),
        Literal("true", datatype=XSD.boolean),
        Literal("01", datatype=XSD.integer, normalize=False),
        Literal("2027-01-05", datatype=XSD.date),
        Literal("one", datatype=XSD.integer),
        Literal("x", datatype=S),
        BNode("a b"),
        S,
    ],
    ids=repr,
)
def test_converted_terms_equal_rdflib_terms(rdflib_node):
    converted_node = to_node(from_node(rdflib_node))
    assert (
        converted_node == rdflib_node
        and rdflib_node == converted_node
        and hash(converted_node) == hash(rdflib_node)
    )
    assert isinstance(converted_node, type(rdflib_node))
    if isinstance(rdflib_node, Literal):
        for name in ("value", "ill_typed", "datatype"):
            assert getattr(converted_node, name) == getattr(rdflib_node, name)
        assert converted_node.eq(rdflib_node)


def test_sparql_computes_with_exact_literals():
    graph = Graph()
    graph += [(S, P, ExactLiteral(text, XSD.integer)) for text in ("02", "10")]
    assert [row[0].value for row in graph.query("SELECT (SUM(?o) AS ?n) {?s ?p ?o}")] == [12]
    assert list(map(str, sorted(graph.objects()))) == ["02", "10"]


def test_kinds_sort_as_in_rdflib():
    ordered = [BNode(), S, TripleTerm(S, P, S), ExactLiteral("01", XSD.integer)]
    assert sorted(ordered[2:] + ordered[:2]) == sorted(ordered) == ordered


def test_a_direction_is_part_of_the_term():
    right, left = (DirectionalLiteral("x", "ar", direction) for direction in ("rtl", "ltr"))
    assert len({right, left, Literal("x", lang="ar"), DirectionalLiteral("x", "AR", "rtl")}) == 3
    assert Literal("x", lang="ar") != right != left
    assert (right.language, right.direction, right.n3()) == ("ar", "rtl", '"x"@ar--rtl')


def test_triple_term_returns_its_components():
    inner = TripleTerm(BNode("b"), P, Literal('a )>> "b"', lang="en"))
    assert TripleTerm(S, P, inner).triple == (S, P, inner)
    assert inner.triple == (BNode("b"), P, Literal('a )>> "b"', lang="en"))


def test_xsd_string_is_a_plain_string():
    assert from_node(Literal("x", datatype=XSD.string)) == '"x"'


@pytest.mark.parametrize(
    "create_term",
    [
        lambda: from_node("urn:s"),
        lambda: from_node(Variable("x")),
        lambda: from_node(URIRef("relative")),
        lambda: from_node(Literal("\ud800")),
        lambda: DirectionalLiteral("x", "en", "up"),
        lambda: DirectionalLiteral("x", "en", ""),
        lambda: TripleTerm(Literal(1), P, S),
    ],
)
def test_invalid_term_raises_term_error(create_term):
    with pytest.raises(TermError):
        create_term()


def test_a_triple_term_nests_no_deeper_than_the_reader_allows():
    term = S
    for _ in range(64):
        term = TripleTerm(S, P, term)
    with pytest.raises(TermError, match="nest deeper"):
        TripleTerm(S, P, term)
