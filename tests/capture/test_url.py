"""A mirror of a document at a URL."""

import gzip
import threading

import pytest

from syncd import Replicator
from syncd.replication.pipeline import Pipeline
from tests.capture.mirror_helpers import DumpServer, Mirror, format_numbers
from tests.support import wait_until

DUMP = format_numbers([1, 2]).encode()


@pytest.fixture
def mirror(dump_server, store):
    dump_server.body = DUMP
    return Mirror(f"{dump_server.origin}/dump.ttl", store)


@pytest.mark.parametrize(
    ("path", "media_type", "encode"),
    [("/dump.ttl.gz", "application/gzip", gzip.compress), ("/data", "text/turtle", bytes)],
)
def test_unchanged_url_costs_one_request(mirror, dump_server, path, media_type, encode):
    mirror.source = dump_server.origin + path
    dump_server.media_type, dump_server.body = media_type, encode(DUMP)
    assert mirror.run_sync() == (2, 0)
    dump_server.requests.clear()
    assert mirror.run_sync() == (0, 0)
    assert ["If-None-Match" in headers for headers in dump_server.requests] == [True]
    dump_server.body = encode(format_numbers([2, 3]).encode())
    assert mirror.run_command("verify").code == 1
    assert mirror.run_sync() == (1, 1)


def test_rollback_to_an_older_file_is_detected(mirror, dump_server):
    def serve_version(year, body):
        def respond(handler):
            is_conditional = "If-Modified-Since" in handler.headers
            date = f"Sat, 01 Jan {year} 00:00:00 GMT"
            handler.send_body(*((b"", 304) if is_conditional else (body,)), Last_Modified=date)

        dump_server.respond = respond

    serve_version(2022, DUMP)
    mirror.run_sync()
    assert mirror.run_sync() == (0, 0)
    assert "If-Modified-Since" in dump_server.requests[-1]
    serve_version(2011, format_numbers([1]).encode())
    assert mirror.run_sync() == (0, 1)


def test_redirect_sends_no_credentials_to_another_origin_and_sets_the_base(mirror, dump_server):
    with DumpServer() as other_server:
        other_server.body = b"<#s> <urn:p> 1 ."
        final_url = f"{other_server.origin}/files/dump.ttl"
        dump_server.respond = lambda handler: handler.send_body(b"", 302, Location=final_url)
        mirror.source = {
            "location": mirror.source + "?token=query-secret",
            "auth": {"token": "bearer-secret"},
            "headers": {"X-Key": "header-secret"},
        }
        mirror.run_sync()
    assert all("secret" in headers["Authorization"] for headers in dump_server.requests)
    assert not any("secret" in str(headers) for headers in other_server.requests)
    assert [quad[0] for quad in mirror.read_quads()] == [f"<{final_url}#s>"]
    files = [path for path in mirror.state_root.rglob("*") if path.is_file()]
    assert not any(b"secret" in path.read_bytes() for path in files)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("response", "code"),
    [
        ({"body": b"\n<!DOCTYPE html><html></html>"}, "source-is-html"),
        ({"body": b"", "Content_Type": "text/html"}, "source-is-html"),
        ({"body": b""}, "max-shrink-exceeded"),
        ({"body": DUMP[: len(DUMP) // 2], "length": len(DUMP)}, "connection-lost"),
        ({"body": gzip.compress(DUMP)[:-10]}, "compressed-file-truncated"),
        ({"body": DUMP[: len(DUMP) // 2], "status": 206}, "download-failed"),
        ({"body": b"", "status": 404}, "source-url-not-found"),
        ({"body": b"", "status": 302, "Location": "/dump.ttl"}, "download-redirect-refused"),
    ],
)
def test_failed_download_captures_nothing(mirror, dump_server, response, code):
    mirror.run_sync()
    dump_server.respond = lambda handler: handler.send_body(**response)
    assert mirror.get_error_code() == code
    assert mirror.read_numbers() == [1, 2]


def test_short_body_without_a_length_is_downloaded_again(mirror, dump_server):
    mirror.run_sync()
    bodies = [DUMP[: len(DUMP) // 2]]
    dump_server.respond = lambda handler: handler.send_body((bodies or [DUMP]).pop(), length=False)
    assert mirror.run_sync() == (0, 0)


def test_remote_source_is_captured_hourly_by_default(mirror, dump_server, monkeypatch, oxigraph):
    step, steps = Pipeline.run_step, []
    monkeypatch.setattr(Pipeline, "run_step", lambda pipeline: steps.append(1) or step(pipeline))
    with Replicator({"location": mirror.source, "type": "url"}, oxigraph.url) as replicator:
        thread = threading.Thread(target=replicator.follow)
        thread.start()
        wait_until(lambda: len(steps) >= 4)  # Cursor, batch, head, and the next poll.
    thread.join()
    assert len(dump_server.requests) == 2  # The check and the download.
