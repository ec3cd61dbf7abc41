import random
from contextlib import closing

import pytest
from pyoxigraph import BlankNode, DefaultGraph, Literal, NamedNode, Quad, RdfFormat, Triple

from syncd.filesystem.external_sort import ExternalSorter
from syncd.stores import quad_scanner
from syncd.stores.base import stream_bindings
from syncd.stores.embedded import EmbeddedStore
from syncd.stores.oxigraph_tsv import TsvError, parse_quad_rows
from syncd.stores.quad_scanner import QuadScanner
from syncd.terms import XSD

HEADER = b"?g\t?s\t?p\t?o\t?n\n"
LEXICAL_FORMS = ["1", "-0", "+1", "01", "1.50", ".5", "1e3", "1.5E0", "true", "false", "INF", ""]
CHARACTERS = "a \t\n\r\b\f\0\x7f\x85\u2028\ufffe\"'\\<>_:é😀"


def generate_quads(count):
    rng = random.Random(0)

    def generate_node():
        number = rng.randrange(9)
        return NamedNode(f"urn:é{number}") if number else BlankNode("b")

    def generate_object():
        text = "".join(rng.choices(CHARACTERS, k=rng.randrange(4)))
        datatype = NamedNode(XSD + rng.choice(["integer", "decimal", "double", "boolean", "token"]))
        number = Literal(rng.choice(LEXICAL_FORMS), datatype=datatype)
        triple = Triple(generate_node(), NamedNode("urn:p"), number)
        tagged = Literal(text, language=rng.choice(["en", "de-CH"]))
        return rng.choice([generate_node(), Literal(text), tagged, number, number, triple])

    for _ in range(count):
        graph = rng.choice([DefaultGraph(), generate_node()])
        yield Quad(generate_node(), NamedNode("urn:p"), generate_object(), graph)


def scan_store(store):
    with ExternalSorter() as lines:
        QuadScanner(store, "<urn:state>", lines, native=False).scan_graphs(None, (), True)
        return list(lines)


def read_json_lines(store):
    query = "SELECT * WHERE { { ?s ?p ?o } UNION { GRAPH ?g { ?s ?p ?o } } }"
    rows = stream_bindings(store, query)
    return sorted("\t".join(row.get(name, "") for name in "gspo") for row in rows)


@pytest.fixture(params=[10**6, 1], ids=["one query", "slices"])
def embedded_store(request, tmp_path, monkeypatch):
    monkeypatch.setattr(quad_scanner, "_MIN_SLICED_ROW_COUNT", request.param)
    monkeypatch.setattr("os.cpu_count", lambda: 3)
    with closing(EmbeddedStore(tmp_path / "store")) as store:
        store.open_database().extend(generate_quads(2000))
        yield store


def test_tsv_gives_the_same_lines_as_json(embedded_store, monkeypatch):
    monkeypatch.delattr(QuadScanner, "_read_json_results")
    assert scan_store(embedded_store) == read_json_lines(embedded_store)


@pytest.mark.parametrize("character", ["0020", "007B", "0009", "000A"])
def test_invalid_iri_is_read(embedded_store, character):
    content = f"<urn:s> <urn:p> <urn:a\\u{character}b> ."
    embedded_store.open_database().load(content, RdfFormat.N_QUADS, lenient=True)
    lines = scan_store(embedded_store)
    assert f"\t<urn:s>\t<urn:p>\t<urn:a\\u{character}b>" in lines
    assert lines == read_json_lines(embedded_store)


def test_rows_may_span_chunks():
    content = HEADER + '\t<urn:s>\t<urn:p>\t"é"\t\n\t\t\t\t1\n'.encode()
    results = parse_quad_rows(bytes([byte]) for byte in content)
    assert list(filter(None, results)) == [['\t<urn:s>\t<urn:p>\t"é"'], 1]


@pytest.mark.parametrize(
    "content", [b"", b'{"head": {}}\n', HEADER + b"\t<urn:s>\t<urn:p>\t12", HEADER + b"Timeout\n"]
)
def test_incomplete_or_other_response_is_rejected(content):
    with pytest.raises(TsvError):
        list(parse_quad_rows([content]))
