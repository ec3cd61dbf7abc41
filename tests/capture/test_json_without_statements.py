"""JSON documents that give no RDF statement."""

import pytest

from tests.capture.mirror_helpers import Mirror


@pytest.fixture(params=["file", "url"])
def create_mirror(request, tmp_path, store):
    def create_from_text(text):
        if request.param == "file":
            (path := tmp_path / "dump.jsonld").write_bytes(text.encode())
            return Mirror(path, store)
        server = request.getfixturevalue("dump_server")
        server.body = text.encode()
        return Mirror(f"{server.origin}/dump.jsonld", store)

    return create_from_text


@pytest.mark.parametrize(
    "text", ['{"error": "x"}', '[{"error": {}}]', '{"@context": {}, "@graph": [{"name": "x"}]}']
)
def test_json_with_content_halts(create_mirror, text):
    assert create_mirror(text).get_error_code() == "wrong-file-format"


@pytest.mark.parametrize(
    "text",
    [
        "{}",
        "\ufeff[]\r\n",
        '{"@id": "urn:g", "@graph": []}',
        '{"@context": {"graph": "@graph"}, "graph": []}',
    ],
)
def test_empty_document_is_an_empty_dataset(create_mirror, text):
    assert create_mirror(text).run_sync() == (0, 0)
