"""Input that is truncated, outdated or not RDF is never captured as the source's content."""

import shutil

import pyoxigraph
import pytest

from tests.capture.mirror_helpers import Mirror, format_numbers

TRIPLES = "".join(f'<urn:s:{number}> <urn:p> "{number}" .\n' for number in range(4))


def test_truncated_last_row_is_not_an_ignorable_row(tmp_path, store):
    mirror = Mirror(tmp_path / "dump.nt", store)
    mirror.sync_text(TRIPLES)
    mirror.source.write_text(TRIPLES[:60])
    assert "--ignore-bad-tuples" not in mirror.run_command("sync").err
    assert mirror.run_command("sync", "--ignore-bad-tuples").code == 65
    assert mirror.read_numbers() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("name", "body", "code"),
    [
        ("dump.rdf", b'<Error xmlns="urn:api:"><Code>Down</Code></Error>', "source-is-html"),
        ("dump.nt", b"Service unavailable\n", "invalid-row"),
    ],
)
def test_error_page_is_not_a_dataset(dump_server, store, name, body, code):
    dump_server.body = body
    mirror = Mirror(f"{dump_server.origin}/{name}", store)
    assert mirror.get_error_code("sync", "--ignore-bad-tuples") == code


def serve_constant_etag(server, has_date):
    def send_response(handler):
        if handler.headers["If-None-Match"]:
            handler.send_body(b"", 304)
        else:
            date = handler.date_time_string()
            handler.date_time_string = lambda: date
            headers = {"Last_Modified": date} if has_date else {}
            handler.send_body(server.body, ETag='"constant"', **headers)

    server.respond, server.body = send_response, format_numbers([1]).encode()
    return {"location": f"{server.origin}/dump.ttl", "settle": "1ms"}


def test_etag_from_the_second_of_the_modification_is_not_trusted(dump_server, store):
    mirror = Mirror(serve_constant_etag(dump_server, has_date=True), store)
    mirror.run_sync()
    dump_server.body = format_numbers([2]).encode()
    assert mirror.run_sync() == (1, 1)


def test_verify_and_force_ignore_a_stale_etag(dump_server, store):
    mirror = Mirror(serve_constant_etag(dump_server, has_date=False), store)
    mirror.run_sync()
    dump_server.body = format_numbers([2]).encode()
    assert mirror.run_command("verify").code == 1
    assert mirror.run_sync("--force") == (1, 1)


def test_growing_document_is_not_captured(dump_server, store):
    mirror = Mirror({"location": f"{dump_server.origin}/dump.ttl", "settle": "1ms"}, store)
    dump_server.body = format_numbers(range(4)).encode()
    mirror.run_sync()
    sizes = [2, 3]

    def send_prefix(handler):
        date = handler.date_time_string()
        handler.date_time_string = lambda: date
        size = sizes.pop(0) if sizes else 4
        handler.send_body(format_numbers(range(size)).encode(), Last_Modified=date)

    dump_server.respond = send_prefix
    assert mirror.run_sync() == (0, 0)


def test_empty_source_is_not_adopted(mirror, dump):
    mirror.sync_text(format_numbers([1, 2]))
    shutil.rmtree(mirror.state_root)
    dump.write_text("")
    assert mirror.get_error_code("sync", "--adopt-target") == "max-shrink-exceeded"


def test_adoption_does_not_duplicate_loaded_blank_nodes(mirror, dump, store):
    dump.write_text("<urn:s> <urn:q> [ <urn:p> 1 ]; <urn:p> 2 .")
    pyoxigraph.Store(store).load(path=dump)
    error = mirror.run_command("sync", "--adopt-target").err
    assert "[unaddressable-blank-nodes]" in error
    (update,) = (line for line in error.splitlines() if "DELETE" in line)
    pyoxigraph.Store(store).update(update)
    assert mirror.run_sync("--adopt-target") == (2, 0)
    assert mirror.read_numbers() == [1, 2]
