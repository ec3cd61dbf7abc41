"""The contract of the `Store` protocol, tested on every store."""

import json
from contextlib import closing

import pytest

from syncd import terms
from syncd.errors import OutcomeUnknown, Refused
from syncd.formats.sparql_update import NetChanges
from syncd.stores.base import JSON_RESULTS
from syncd.stores.registry import open_store
from syncd.stores.update_templates import ConditionalUpdate, build_validation_request
from tests.support import G, P, S

PRESERVED_TERMS = [
    '""',
    '""@en',
    '"Łódź 😀"@pl-pl',
    '"e\u0301 \u2028 \u0085"',
    r'"\t\r\n\b\f \u0000 \u001F"',
    r'"C:\\u0041 \\U00000041 \\u0022 \\\\u0041 \\"',
    r'"\" } ; DROP ALL #"',
    "\"''' <urn:a> ?x # {\"",
    '"<http://e/a/../b>"',
    f'"{"x" * 100_000}"',
    '"x"^^<urn:type>',
    '"x"^^<http://e/a/../type>',
    "<http://e/é?a=%20&b#c>",
    "<http://e/a/../b(1)?c=d&e#f.>",
    "<http://e/./b/.>",
    *(f"<http://e/{path}>" for path in ("", "a", "a-", "1e3", "_", "a.", "a.b/c#d", "a//b", "#a")),
    '"<http://e/a>^^<http://e/a>"',
    '"^^<http://e/a>"^^<http://e/a>',
    f"<urn:{'x' * 1876}>",
]


@pytest.fixture
def connected_store(replica):
    with closing(open_store(replica.location)) as store:
        yield store


def build_record_row(number):
    return ("A", "<urn:pipeline>", "<urn:cursor>", f'"{number}"', "<urn:syncd:state>")


def insert_first_record(store):
    template = store.dialect.template
    store.update(
        template.build_unguarded(template.build_payload(NetChanges([], [build_record_row(0)])))
    )


def commit_changes(store, old, new, deletes=(), inserts=()):
    template = store.dialect.template
    payload = template.build_payload(NetChanges(list(deletes), list(inserts)))
    store.update(
        template.build_guarded(
            ConditionalUpdate(
                build_record_row(old), [build_record_row(new)], payload, [build_record_row(old)]
            )
        )
    )


def select_objects(store, graph):
    pattern = f"GRAPH {graph} {{ ?s ?p ?o }}" if graph else "?s ?p ?o"
    return {row["o"] for row in store.select(f"SELECT ?o WHERE {{ {pattern} }}")}


def test_terms_round_trip_and_can_be_deleted(replica, connected_store):
    dialect = connected_store.dialect
    graphs = {G: G} | ({"": dialect.default_graph_name} if dialect.has_default_graph else {})
    rows = [("A", S, P, o, g) for g in graphs for o in PRESERVED_TERMS]
    insert_first_record(connected_store)
    commit_changes(connected_store, 0, 1, inserts=rows)
    assert all(
        select_objects(connected_store, name) == set(PRESERVED_TERMS) for name in graphs.values()
    )
    commit_changes(connected_store, 1, 2, deletes=[("D", *row[1:]) for row in rows])
    assert not any(select_objects(connected_store, name) for name in graphs.values())
    assert select_objects(connected_store, "<urn:syncd:state>") == {'"2"'}


def test_stale_guard_changes_nothing_and_is_not_a_data_error(replica, connected_store):
    insert_first_record(connected_store)
    commit_changes(connected_store, 0, 1, inserts=[("A", S, P, '"kept"', G)])
    try:
        commit_changes(
            connected_store, 0, 2, [("D", S, P, '"kept"', G)], [("A", S, P, '"late"', G)]
        )
    except OutcomeUnknown:
        assert replica.kind in ("rdf4j", "virtuoso")
    assert select_objects(connected_store, "<urn:syncd:state>") == {'"1"'}
    connected_store.release_lock()
    assert replica.read_values() == ["kept"]


def test_syntax_errors_raise_refused_and_validation_changes_nothing(connected_store):
    with pytest.raises(Refused, match="refused the update"):
        connected_store.update("INSERT DATA { <urn:s> }")
    with pytest.raises(Refused, match="refused the query"):
        connected_store.select("SELECT {")
    connected_store.update(build_validation_request([("A", S, P, '"x"', G)]))
    assert select_objects(connected_store, G) == set()


def test_update_is_visible_in_a_streamed_result(connected_store):
    connected_store.update(f'INSERT DATA {{ GRAPH {G} {{ {S} {P} "x" }} }}')
    assert connected_store.exists()
    chunks = connected_store.query(
        f"ASK {{ GRAPH {G} {{ {S} ?p ?o }} }}", JSON_RESULTS, inferred=False
    )
    assert json.loads(b"".join(chunks))["boolean"] is True


def format_typed_literal(lexical, name):
    return terms.format_literal(lexical, f"<{terms.XSD}{name}>")


UNUSUAL_ROWS = [
    (S, '<<( <urn:a> <urn:b> "c" )>>'),
    ('<<( <urn:a> <urn:b> "c" )>>', '"x"'),
    (S, '<<( <<( <urn:a> <urn:b> "c" )>> <urn:b> "c" )>>'),
    (S, '"a"@en--ltr'),
    (S, f'"x"^^<{terms.RDF}langString>'),
    (S, f"<urn:{'x' * 1877}>"),
    (S, "<nodeID://b1>"),
    (S, r"<urn:a\u0020b>"),
    (S, format_typed_literal("", "integer")),
    (S, format_typed_literal("1.5", "integer")),
    (S, format_typed_literal("", "date")),
    (S, format_typed_literal("soon", "duration")),
]


def test_unusual_row_is_stored_exactly_or_refused(connected_store):
    insert_first_record(connected_store)
    record_number = 0
    for number, (s, o) in enumerate(UNUSUAL_ROWS):
        graph = f"<urn:g{number}>"
        rows, expected = [("A", s, P, o, graph)], [{"s": s, "o": o}]
        try:
            connected_store.dialect.check_storable(rows)
            commit_changes(connected_store, record_number, record_number + 1, inserts=rows)
            record_number += 1
        except Refused:
            expected = []
        assert (
            connected_store.select(f"SELECT ?s ?o WHERE {{ GRAPH {graph} {{ ?s ?p ?o }} }}")
            == expected
        )
