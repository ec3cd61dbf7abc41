"""One lenient parse of JSON-LD yields what a strict parse does, or names the malformed term."""

import io
import json

import pytest

from syncd.formats.rdf.reader import read_document_events


def read_document(document):
    """Return the subject and object of each row, and the cause of each failure."""
    events = list(read_document_events(io.BytesIO(json.dumps(document).encode()), "a.jsonld"))
    rows = [(row[1], row[3]) for kind, block, *_ in events if kind == "ROWS" for row in block]
    return rows, [failure.cause for kind, failure, *_ in events if kind == "BAD"]


def build_nodes(count):
    return [{"@id": f"urn:s{number}", "urn:p": "x" * 100} for number in range(count)]


def test_language_tag_is_read_in_lower_case():
    document = {"@id": "urn:s", "urn:p": {"@value": "A", "@language": "en-GB"}}
    assert read_document(document) == ([("<urn:s>", '"A"@en-gb')], [])


def test_nodes_under_a_late_unmapped_key_are_omitted():
    last_node = {"@id": "urn:s", "unmapped": {"@id": "urn:nested", "urn:p": "y"}}
    rows, causes = read_document([*build_nodes(3000), last_node])
    assert rows == [(f"<urn:s{number}>", f'"{"x" * 100}"') for number in range(3000)]
    assert causes == []


@pytest.mark.parametrize(
    "value",
    [
        {"@id": "urn:o> <urn:graph"},
        {"@id": "urn:o> .\n<urn:a> <urn:b> <urn:c"},
        {"@id": "urn:\\u0041"},
        {"@value": "x", "@language": "en <urn:graph>"},
    ],
)
def test_malformed_term_that_serializes_to_valid_nquads_is_an_error(value):
    rows, (cause,) = read_document([*build_nodes(3000), {"@id": "urn:s", "urn:p": value}])
    assert rows == []
    assert "malformed" in cause
