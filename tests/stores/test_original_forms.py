"""`record` deletes the lexical forms that rdflib replaced, where the sink can be queried."""

import pytest
from rdflib import XSD, Graph, Literal, URIRef

from syncd import RDFChangesApplyGraph, RDFChangesSparql, record
from tests.support import G, P, S

FORMS = [
    f'"{lexical}"^^<{XSD[name]}>'
    for lexical, name in [
        ("01", "integer"),
        ("0A", "hexBinary"),
        ("+3", "int"),
        ("02", "integer"),
    ]
]


def delete_all_but_two(sink):
    sink.txn_begin()
    sink.rows([("A", S, P, form, "") for form in FORMS])
    sink.txn_commit()
    graph = Graph().parse(data=f"{S} {P} {', '.join(FORMS)} .", format="turtle")
    with record(graph, sink):
        for node in set(graph.objects()) - {Literal(2)}:
            graph.remove((URIRef(S[1:-1]), URIRef(P[1:-1]), node))


@pytest.mark.parametrize("batch_size", [1, 100])
def test_original_forms_are_deleted_from_a_store(replica, batch_size):
    with RDFChangesSparql(replica.location, default_graph=G[1:-1], batch_size=batch_size) as sink:
        delete_all_but_two(sink)
    assert [int(value) for value in replica.read_values()] == [2]


def test_original_forms_are_deleted_from_a_graph():
    delete_all_but_two(RDFChangesApplyGraph(target := Graph()))
    assert [str(node) for node in target.objects()] == ["02"]
