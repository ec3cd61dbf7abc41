import gzip
import io
import json
import socket

import pytest

from syncd.formats.rdf import blank_node_labels
from syncd.formats.rdf.blocks import BLOCK_SIZE
from syncd.formats.rdf.reader import read_document_events
from syncd.terms import XSD
from tests.support import P, S, read_integer_objects, read_quads, run_cli

HEX = "c6c4613c65c62ce49acd16a2361ed88e"
BOM = "\ufeff"


def format_xml(body, doctype=""):
    namespaces = 'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:u="urn:"'
    return f'<?xml version="1.0"?>\n{doctype}<rdf:RDF {namespaces}>\n{body}\n</rdf:RDF>\n'


def format_description(body, subject="urn:s"):
    return f'<rdf:Description rdf:about="{subject}">\n{body}\n</rdf:Description>'


OBJECTS = [f'"01"^^<{XSD}integer>', '"é\\t\\"x\\""@en-us', '"plain"', f"<_:{HEX}>"]
SERIALIZED_OBJECTS = [
    OBJECTS[0],
    '"\\u00e9\\t\\"x\\""@EN-us',
    f'"plain"^^<{XSD}string>',
    f"_:{HEX}",
]
LINES = "# A comment.\n\n" + "".join(f"{S} {P} {item} .\n" for item in SERIALIZED_OBJECTS)
TURTLE = "u:s u:p 01,\n" + ",\n".join(SERIALIZED_OBJECTS[1:]) + " .\n"
DOCUMENTS = {
    "nt": LINES,
    "nq": LINES,
    "ttl": f"@prefix u: <urn:> .\n{TURTLE}",
    "trig": f"PREFIX u: <urn:>\n{{ {TURTLE} }}\n",
    "rdf": format_xml(
        format_description(
            '<u:p rdf:datatype="&xsd;integer">01</u:p>\n<u:p xml:lang="EN-us">é\t"x"</u:p>\n'
            f'<u:p>plain</u:p>\n<u:p rdf:nodeID="{HEX}"/>'
        ),
        f'<!DOCTYPE rdf:RDF [<!ENTITY xsd "{XSD}">]>\n',
    ),
    "jsonld": json.dumps(
        {
            "@id": "urn:s",
            "unmapped": 1,
            "urn:p": [
                {"@value": "01", "@type": f"{XSD}integer"},
                {"@value": 'é\t"x"', "@language": "EN-us"},
                "plain",
                {"@id": f"_:{HEX}"},
            ],
        },
        indent=1,
    ),
}


def read_document(text, syntax):
    data = text.encode() if isinstance(text, str) else text
    events = list(read_document_events(io.BytesIO(data), f"file.{syntax}"))
    rows = [row for kind, value, _, _ in events if kind == "ROWS" for row in value]
    return rows, [value for kind, value, _, _ in events if kind == "BAD"]


@pytest.mark.parametrize("syntax", DOCUMENTS)
@pytest.mark.parametrize(
    "transform", [str, lambda text: BOM + text, lambda text: text.replace("\n", "\r\n"), str.rstrip]
)
def test_each_syntax_gives_canonical_terms_with_bom_or_crlf(syntax, transform):
    assert read_document(transform(DOCUMENTS[syntax]), syntax) == (
        [("A", S, P, o, "") for o in OBJECTS],
        [],
    )


@pytest.mark.parametrize(
    ("syntax", "text"),
    [
        ("ttl", f"{S} {P} [ {P} (1 2) ], _:anon.1, _:{HEX} {{| {P} [] |}} ."),
        ("trig", f"[] {{ [] {P} [] }}"),
        ("rdf", format_xml(format_description('<u:p rdf:parseType="Resource"><u:p>1</u:p></u:p>'))),
        ("jsonld", '{"urn:p": [{"urn:p": 1}, {"@list": [1, 2]}]}'),
    ],
)
def test_anonymous_nodes_are_the_same_on_every_run(syntax, text):
    rows, failures = read_document(text, syntax)
    assert not failures and "<_:anon~1>" in str(rows)
    assert read_document(text, syntax)[0] == rows


def test_labels_are_stable_across_blocks_and_disk_spill(monkeypatch):
    monkeypatch.setattr(blank_node_labels, "_LABELS_IN_MEMORY", 10)
    labels = [f"a{number:031x}" for number in range(5000)]
    objects = ", ".join(f"_:{label}, []" for label in labels)
    rows, _ = read_document(f"[] {P} {objects} .", "ttl")
    assert {row[1] for row in rows} == {"<_:anon~1>"}
    assert [row[3] for row in rows[::2]] == [f"<_:{label}>" for label in labels]
    assert len({row[3] for row in rows}) == 10_000


def test_label_syntax_in_text_is_not_relabelled():
    rows, _ = read_document(f'[] {P} "\\" \\u005F:{HEX}", <urn:x_:{HEX}> .', "ttl")
    assert [row[3] for row in rows] == [f'"\\" _:{HEX}"', f"<urn:x_:{HEX}>"]


EXPONENTIAL_ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))


@pytest.mark.parametrize(
    ("syntax", "text", "cause"),
    [
        ("ttl", f"<s> {P} 1 .", "relative IRI"),
        ("rdf", format_xml(format_description("<u:p>1</u:p>", "s")), "relative IRI"),
        ("jsonld", '{"@id": "s", "urn:p": 1}', "relative IRI"),
        ("jsonld", '{"@id": "urn:a b", "urn:p": 1}', "urn:a b"),
        (
            "rdf",
            format_xml(format_description("<u:p>1</u:p>")).removesuffix("</rdf:RDF>\n"),
            "not complete",
        ),
        ("ttl", f"{S} {P} 1", "end"),
        ("jsonld", '{"urn:p": 1', "end the object"),
        (
            "rdf",
            format_xml("", f'<!DOCTYPE r [<!ENTITY e0 "ha">{EXPONENTIAL_ENTITIES}]>'),
            "expands beyond",
        ),
        ("jsonld", '{"urn:p":' * 50_000, "nested deeper"),
        ("ttl", f"{S} {P} " + f"<<( {S} {P} " * 50_000 + "1" + " )>>" * 50_000 + ".", "nested"),
        ("ttl", f"{S} {P} 1 .".encode("utf-16"), "UTF-16"),
        ("nq", gzip.compress(b"", mtime=0), ".gz"),
        ("trig", f"<urn:x-arq:UnionGraph> {{ {S} {P} 1 }}", "union graph"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_document_error_names_its_cause_and_is_structural(syntax, text, cause):
    (failures,) = read_document(text, syntax)[1]
    assert cause in failures.cause and failures.structural


def test_brackets_in_json_strings_are_no_nesting():
    value = '\\"[{' * BLOCK_SIZE
    rows, failures = read_document(json.dumps({"@id": "urn:s", "urn:p": value}), "jsonld")
    assert (len(rows), failures) == (1, [])


def test_nothing_is_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/x"
        entity = format_xml(
            format_description("<u:p>&e;</u:p>"), f'<!DOCTYPE r [<!ENTITY e SYSTEM "{url}">]>'
        )
        for text, syntax in ((json.dumps({"@context": url}), "jsonld"), (entity, "rdf")):
            assert "are not fetched" in read_document(text, syntax)[1][0].cause
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    "invalid_line", [S, f"{S} {P} {S}", f'{S} {P} """x" .', f"<s> {P} {S} .", "?"]
)
def test_invalid_line_does_not_affect_adjacent_lines(invalid_line):
    valid_line = f"{S} {P} {S} .\n"
    rows, failures = read_document(f"{valid_line * 6000}{invalid_line}\n{valid_line * 2}", "nq")
    assert rows == [("A", S, P, S, "")] * 6002
    assert [(item.line, item.text, item.structural) for item in failures] == [
        (6001, invalid_line, False)
    ]


def test_each_file_is_a_transaction_with_blank_nodes_of_its_own(log, store):
    (log / "1.ttl").write_text(f"_:b {P} 1 .")
    (log / "2.ttl.gz").write_bytes(gzip.compress(f"_:b {P} 2 .".encode()))
    assert run_cli("sync", log / "*", "--to", store, "--json").json["transactions"] == 2
    initial_quads = read_quads(store)
    assert len({s for s, *_ in initial_quads}) == 2
    assert run_cli("seek", log / "*", "--to", store, "--at", "start").code == 0
    assert run_cli("sync", log / "*", "--to", store, "--json").json["transactions"] == 2
    assert read_quads(store) == initial_quads


def test_bad_tuples_are_ignored_only_in_line_based_files(log, store):
    text = f'{S} {P} "1"^^<{XSD}integer> .\n{S} {P} .\n'
    for name in ("a.nt", "b.ttl"):
        (log / name).write_text(text)
        result = run_cli("sync", log / name, "--to", store)
        assert result.code == 65 and "line 2" in result.err
    assert run_cli("sync", log / "b.ttl", "--to", store, "--ignore-bad-tuples").code == 65
    assert read_integer_objects(store) == []
    assert run_cli("sync", log / "a.nt", "--to", store, "--ignore-bad-tuples").code == 0
    assert read_integer_objects(store) == [1]


@pytest.mark.parametrize("syntax", DOCUMENTS)
def test_compressed_file_that_ends_early_is_waited_for(syntax, log, store):
    path = log / f"a.{syntax}.gz"
    path.write_bytes(gzip.compress(DOCUMENTS[syntax].encode())[:-12])
    assert run_cli("sync", path, "--to", store).code == 75
    assert read_quads(store) == set()
