import json

import pytest

from syncd.errors import Unavailable
from syncd.formats.sparql_results import parse_bindings
from tests.patch_events import split_chunks

SOLUTIONS = [
    {"bindings": {"type": "uri", "value": "urn:s"}},
    {"bindings": {"type": "literal", "value": 'é "bindings": []', "xml:lang": "EN"}},
    {},
]
EXPECTED = [{"bindings": "<urn:s>"}, {"bindings": '"é \\"bindings\\": []"@en'}, {}]
DOCUMENT = json.dumps(
    {"head": {"vars": ["bindings"]}, "results": {"bindings": SOLUTIONS}}, ensure_ascii=False
).encode()


@pytest.mark.parametrize("chunk_size", [1, 7, 1000])
@pytest.mark.parametrize("byte_order_mark", [b"", b"\xef\xbb\xbf"])
def test_solutions_are_independent_of_chunk_size(chunk_size, byte_order_mark):
    chunks = split_chunks(byte_order_mark + DOCUMENT, chunk_size)
    assert list(parse_bindings(chunks, "store")) == EXPECTED


def test_truncated_or_malformed_document_is_rejected():
    documents = [DOCUMENT[:length] for length in range(len(DOCUMENT))]
    documents += [DOCUMENT + b"query timed out", b'{"bindings": []}', b'{"boolean": true}']
    for document in documents:
        with pytest.raises(Unavailable, match="query-result-incomplete"):
            list(parse_bindings([document], "store"))
