"""RDF documents as they are published. The expected objects are checked against Jena too."""

import io
import json
import random
from pathlib import Path

import pytest

from syncd import terms
from syncd.errors import Unavailable
from syncd.formats.rdf import document_parser, xml_normalizer
from syncd.formats.rdf.blocks import Block, ParseOptions
from syncd.formats.rdf.reader import read_document_events
from tests.patch_events import split_chunks
from tests.servers import maven
from tests.servers.base import run
from tests.support import P, S

BASE = "https://example.org/data/"


def format_xml(body, doctype="", encoding="UTF-8", attributes=""):
    return (
        f'<?xml version="1.0" encoding="{encoding}"?>\n{doctype}\n'
        f'<rdf:RDF xmlns:rdf="{terms.RDF}" xmlns:u="urn:u:" xmlns:n="urn:unused:" {attributes}>'
        f'<rdf:Description rdf:about="urn:s">{body}</rdf:Description></rdf:RDF>'
    ).encode(encoding)


def format_entities(declarations):
    body = '<u:p>&x;</u:p><u:p rdf:resource="urn:&x;"/>'
    return format_xml(body, f"<!DOCTYPE rdf:RDF [{declarations}]>")


def format_xml_literal(content):
    return format_xml(f'<u:p rdf:parseType="Literal">{content}</u:p>', attributes='xml:lang="en"')


def make_xml_literal(lexical):
    return terms.format_literal(lexical, f"<{terms.RDF}XMLLiteral>")


XML_PREFIX = 'xmlns:xml="http://www.w3.org/XML/1998/namespace"'
FIRST = ['"first"', "<urn:first>"]
CASES = {
    "comment.rdf": (format_entities('<!ENTITY x "first"><!-- <!ENTITY x "later"> -->'), FIRST),
    "redeclared.rdf": (format_entities('<!ENTITY x "first"><!ENTITY x "later">'), FIRST),
    "nested.owl": (format_entities("<!ENTITY x '&y;st'><!ENTITY y 'f&#105;r'>"), FIRST),
    "parameter.rdf": (format_entities("<!ENTITY % p '<!ENTITY x \"first\">'> %p;"), FIRST),
    "latin.rdf": (format_xml("<u:p>é</u:p>", encoding="ISO-8859-1"), ['"é"']),
    "windows.rdf": (format_xml("<u:p>€</u:p>", encoding="windows-1252"), ['"€"']),
    "wide.rdf": (format_xml("<u:p>é</u:p>", encoding="UTF-16"), ['"é"']),
    "language.rdf": (
        format_xml('<u:p>a</u:p><u:p xml:lang="">b</u:p>', attributes='xml:lang="en"'),
        ['"a"@en', '"b"'],
    ),
    "text.rdf": (
        format_xml("<u:p>a\r\n<![CDATA[<&>]]><!-- c -->&#13;</u:p>"),
        ['"a\\n<&>\\r"'],
    ),
    "literal.rdf": (
        format_xml_literal("a &amp; <b class='x'>é</b><br/>"),
        [make_xml_literal('a &amp; <b class="x">é</b><br></br>')],
    ),
    "namespaces.rdf": (
        format_xml_literal('<u:a z="1" b="&quot;"><u:b/><c xmlns="urn:c"><d/></c></u:a><u:e/>'),
        [
            make_xml_literal(
                '<u:a xmlns:u="urn:u:" b="&quot;" z="1"><u:b></u:b><c xmlns="urn:c"><d></d></c>'
                '</u:a><u:e xmlns:u="urn:u:"></u:e>'
            )
        ],
    ),
    "markup.rdf": (
        format_xml_literal('"a" &gt; <!-- c --><?p d?><i xml:lang="">\'</i>'),
        [make_xml_literal(f'"a" &gt; <!-- c --><?p d?><i {XML_PREFIX} xml:lang="">\'</i>')],
    ),
    "empty.rdf": (format_xml_literal(""), [make_xml_literal("")]),
    "relative.rdf": (format_xml('<u:p rdf:resource="../a"/>'), ["<https://example.org/a>"]),
    "wikidata.ttl": (
        f'{S} {P} "x"@zh-classical, <http://e.org/a#b#c>, <http://e.org/100%> .'.encode(),
        ['"x"@zh-classical', "<http://e.org/a#b#c>", "<http://e.org/100%>"],
    ),
    "relative.n3": (f"{S} {P} <a>, <#b> .".encode(), [f"<{BASE}a>", f"<{BASE}#b>"]),
    "declared.ttl": (f"BASE <http://e.org/> {S} {P} <a> .".encode(), ["<http://e.org/a>"]),
    "relative.jsonld": (b'{"@id": "urn:s", "urn:p": {"@id": "a"}}', [f"<{BASE}a>"]),
}


def read_document(content, name, **options):
    events = list(read_document_events(io.BytesIO(content), name, ParseOptions(**options)))
    rows = [row for kind, value, _, _ in events if kind == "ROWS" for row in value]
    return rows, [value.cause for kind, value, _, _ in events if kind == "BAD"]


@pytest.mark.parametrize("name", CASES)
def test_document_gives_expected_objects(name):
    content, expected = CASES[name]
    rows, causes = read_document(content, name, base=BASE)
    assert ([row[3] for row in rows], causes) == (expected, [])


@pytest.mark.interop
def test_jena_reads_the_same_statements(tmp_path):
    for name, (content, _) in CASES.items():
        (tmp_path / name).write_bytes(content)
    driver = Path(__file__).with_name("JenaDocuments.java")
    classpath = maven.compile_java(driver, maven.get_rdf_patch_classpath())
    run(
        *maven.build_java_command(
            classpath, "JenaDocuments", BASE, *(str(tmp_path / name) for name in CASES)
        )
    )
    expected = {
        name: sorted(read_document((tmp_path / f"{name}.nq").read_bytes(), "a.nq")[0])
        for name in CASES
    }
    actual = {name: sorted(read_document(CASES[name][0], name, base=BASE)[0]) for name in CASES}
    assert actual == expected


def test_malformed_term_in_a_late_block_changes_no_earlier_statement():
    prefix = "".join(f'[] {P} "é\\t{n}"@EN, ( {n} <<( _:b {P} 1.0 )>> ) .\n' for n in range(1500))
    expected, _ = read_document(prefix.encode(), "a.ttl")
    rows, causes = read_document(f'{prefix}{S} {P} "x"@zh-classical .'.encode(), "a.ttl")
    assert (rows, causes) == ([*expected, ("A", S, P, '"x"@zh-classical', "")], [])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.ttl", f"{S} {P} <urn:a\\u003E\\u003Curn:g> .".encode(), "IRI cannot contain"),
        ("a.ttl", f'{S} {P} "x"@zh-classical, <a> .'.encode(), "--base IRI"),
        ("a.rdf", format_xml('<u:p xml:lang="en &lt;urn:g>">x</u:p>'), "not a language tag"),
        ("a.rdf", format_xml("<u:p>x</u:p>", encoding="Shift_JIS"), "declared encoding"),
        ("a.rdf", format_xml("<u:p>&x;</u:p>", '<!DOCTYPE r SYSTEM "r.dtd">'), "entity x"),
        ("a.rdf", format_xml('<u:p u:q="&x;"/>', '<!DOCTYPE r SYSTEM "r.dtd">'), "entity x"),
        ("a.json", b'{"name": "package"}', "not JSON-LD"),
        ("a.jsonld", b'{"@context": "https://e.org/c"}', "--context https://e.org/c=FILE"),
        ("a.nt", b"\0" * 100 + f"{S} {P} 1 .".encode(), "NUL bytes"),
        ("a.nt", f"{S} {P} {S}\n".encode(), "terminating '.'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_error_names_its_cause(name, content, cause):
    rows, causes = read_document(content, name)
    assert not rows and cause in causes[0]


@pytest.mark.parametrize(
    "opening", ["<u:p>", '<u:p rdf:parseType="Literal">', '<u:p u:q="', "<!--"]
)
def test_endless_xml_token_is_refused_at_the_limit(opening, monkeypatch):
    monkeypatch.setattr(xml_normalizer, "MAX_ROW_SIZE", 2**18)
    monkeypatch.setattr(xml_normalizer, "MAX_TAG_SIZE", 2**18)
    stream = io.BytesIO(format_xml(opening + "x" * 2**21))
    ((_, bad_row, _, _),) = read_document_events(stream, "a.rdf")
    assert "longer than the limit" in bad_row.cause and stream.tell() < 2**20


CONTEXTS = {
    "https://e.org/a": ["b", {"@base": "urn:ignored:", "name": "urn:name"}],
    "https://e.org/b": {"raw": {"@id": "urn:raw", "@type": "@json"}},
    "https://e.org/loop": "loop",
}


def load_context(url):
    return json.dumps({"@context": CONTEXTS[url]}).encode()


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({"@context": "a", "@id": "s", "name": "x"}, (f"<{BASE}s>", "<urn:name>", '"x"')),
        ([{"@context": "a", "@id": "urn:s", "name": "x"}], (S, "<urn:name>", '"x"')),
        (
            {"@context": {"@import": "https://e.org/b"}, "@id": "urn:s", "raw": {"@context": "c"}},
            (S, "<urn:raw>", terms.format_literal('{"@context":"c"}', f"<{terms.RDF}JSON>")),
        ),
        (
            {
                "@context": {"p": {"@id": "urn:p", "@context": "a"}},
                "p": {"@id": "urn:s", "name": "x"},
            },
            (S, "<urn:name>", '"x"'),
        ),
    ],
)
def test_contexts_come_from_the_loader(document, expected):
    options = {"base": BASE, "load_context": load_context, "document_url": "https://e.org/page"}
    rows, causes = read_document(json.dumps(document).encode(), "a.jsonld", **options)
    assert not causes and ("A", *expected, "") in rows


def test_recursive_context_is_refused():
    content = b'{"@context": "https://e.org/loop"}'
    assert "recursive" in read_document(content, "a.jsonld", load_context=load_context)[1][0]


@pytest.mark.parametrize("name", ["a.nt", "a.nq", "a.ttl"])
def test_version_directive_is_accepted(name):
    content = f'VERSION "1.2"\r\n{S} {P} "x" .\n'.encode()
    assert read_document(content, name) == ([("A", S, P, '"x"', "")], [])


XML_TEXTS = [
    *("", "a", " ", "\n", "é", "=", '"', ">", "&amp;", "&lt;", "&quot;", "&apos;", "&#32;"),
    *("&#10;", "&#xD;", "&#x1F600;", "\t", "\r\n", "\x85", "\u2028", "&x;", "<!-- c -->", "<?p?>"),
]
XML_ELEMENTS = [
    *("<u:p>{}</u:p>", "<u:p\n xml:lang='en'>{}</u:p >", '<u:p xml:lang="">{}</u:p>', "{}<u:p/>"),
    *('<u:p u:q="{}"/>', '<u:p u:q = "{}"/>', '<u:p rdf:resource="urn:{}"/>', "<u:p u:q='{}'/>"),
    *('<u:p rdf:parseType="Resource">{}</u:p>', '<u:p rdf:parseType="Literal">{}</u:p>'),
    *('<u:p rdf:parseType="Collection"/>', '<u:p rdf:datatype="urn:t">{}</u:p>'),
    *('<p xmlns="urn:{}"/>', '<u:p rdf:datatype="urn:t"/>', "<u:p>{}<u:T/></u:p>"),
]


def test_xml_that_skips_the_normalizer_gives_the_same_rows(monkeypatch):
    rng = random.Random(1)
    documents = [
        format_xml(element.format("".join(rng.choices(XML_TEXTS, k=rng.randrange(4)))))
        for element in rng.choices(XML_ELEMENTS, k=1500)
    ]
    verdicts = [xml_normalizer.is_normalized([document]) for document in documents]
    assert 300 < sum(verdicts) < 1200
    for document, verdict in zip(documents, verdicts, strict=True):
        assert xml_normalizer.is_normalized(split_chunks(document, rng.randint(50, 99))) == verdict
    results = [read_document(document, "a.rdf") for document in documents]
    monkeypatch.setattr(document_parser, "is_normalized", lambda _: False)
    for document, (rows, causes) in zip(documents, results, strict=True):
        expected_rows, expected_causes = read_document(document, "a.rdf")
        assert (rows, bool(causes)) == (expected_rows, bool(expected_causes)), document


def test_node_id_with_a_character_reference_keeps_its_label():
    rows, _ = read_document(format_xml(f'<u:p rdf:nodeID="&#97;{"1" * 20}"/>'), "a.rdf")
    assert [row[3] for row in rows] == [f"<_:a{'1' * 20}>"]


def test_full_temporary_directory_is_reported_for_json_ld(monkeypatch):
    with open("/dev/full", "w+b") as spool:
        monkeypatch.setattr(document_parser, "SpooledTemporaryFile", lambda _: spool)
        with pytest.raises(Unavailable) as raised:
            read_document(b'{"@id": "urn:s", "urn:p": 1}', "a.jsonld")
    assert raised.value.code == "temporary-file-failed"


def test_invalid_lines_among_many_valid_ones_keep_their_numbers():
    lines = [f'{S} {P} "{number}" .' for number in range(1, 101)]
    for number in (1, 32, 33, 70):
        lines[number - 1] = f"{S} {P}"
    rows, failures = Block("\n".join([*lines, S]).encode(), 1).parse_rows()
    assert [failure.line for failure in failures] == [1, 32, 33, 70, 101]
    assert [failure.is_truncated for failure in failures] == [False] * 4 + [True]
    assert len(rows) == 96
