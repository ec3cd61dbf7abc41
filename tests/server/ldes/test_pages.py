"""Pagination, caching, retention and access."""

import random
import shutil
from datetime import UTC, datetime, timedelta

from syncd.log_store.compaction import compact_log
from syncd.log_store.patch_log import PatchLog
from syncd.server.ldes import pages as pagination
from tests.server.ldes.feed_helpers import (
    LDES,
    START_TIME,
    append_versions,
    fetch_feed,
    format_version_iri,
    list_members,
    replay_feed,
)
from tests.support import wait_until

TOKEN = "read-token-0123456789"


def test_closed_pages_survive_appends_compactions_and_restarts(
    start_server, logs_directory, monkeypatch
):
    monkeypatch.setattr(pagination, "PAGE_SIZE", 3000)
    monkeypatch.setattr(pagination, "MAX_PATCHES_PER_PAGE", 5)
    rng, directory = random.Random(1), logs_directory / "ds"
    patches, closed_pages, base_version = [], {}, 0
    for step in range(8):
        for _ in range(4):
            start = 1000 + 100 * len(patches)
            patches.append(range(start, start + rng.choice([0, 1, 1, 1, 3, 20])))
            append_versions(directory, patches[-1], hour=step // 3)
        if step % 3 == 2:
            base_version += rng.randrange(2, 8)
            with PatchLog(directory) as log:
                compact_log(log, base_version)
        if step % 3 == 0:
            client = start_server()
        pages = fetch_feed(client)
        expected = [format_version_iri(n) for patch in patches for n in patch]
        assert list_members(pages) == expected
        assert len(replay_feed(pages)) == len(expected)
        assert not pages[-1].list_objects(f"{LDES}immutable")
        for page in pages[1:-1]:
            assert page.list_objects(f"{LDES}immutable") == ["true"]
            closed_pages.setdefault(page.response.url.path, page.response)
        for path, original in closed_pages.items():
            response = client.get(path)
            name = path.rpartition("/")[2]
            if int(name.partition("-")[0]) + ("latest" in name) <= base_version:
                assert response.status_code == 301
            else:
                assert response.content == original.content
                assert response.headers["etag"] == original.headers["etag"]


def test_large_patch_is_parsed_once_into_bounded_pages(start_server, logs_directory, monkeypatch):
    append_versions(logs_directory / "ds", range(3000))
    read_ranges, read_members = [], pagination.read_members

    def record_read(log, first, last):
        read_ranges.append((first, last))
        return read_members(log, first, last)

    monkeypatch.setattr(pagination, "read_members", record_read)
    pages = fetch_feed(start_server())
    assert sorted(list_members(pages)) == sorted(map(format_version_iri, range(3000)))
    assert len(pages) > 4
    assert max(len(page.response.content) for page in pages) < pagination.PAGE_SIZE + 1000
    assert read_ranges.count((1, 1)) == 1


def test_pages_support_conditional_requests(start_server, logs_directory):
    append_versions(logs_directory / "ds", [1])
    append_versions(logs_directory / "ds", [2], hour=1)
    client = start_server()
    responses = [page.response for page in fetch_feed(client)]
    assert [response.headers["cache-control"] for response in responses] == [
        "public, no-cache",
        "public, max-age=604800, immutable",
        "public, no-cache",
    ]

    def list_statuses():
        return [
            client.get(r.url, headers={"If-None-Match": f'"x", W/{r.headers["etag"]}'}).status_code
            for r in responses
        ]

    assert list_statuses() == [304, 304, 304]
    append_versions(logs_directory / "ds", [3], hour=1)
    assert list_statuses() == [304, 304, 200]


def test_retention_expires_whole_pages_and_is_declared(start_server, logs_directory):
    directory, now = logs_directory / "ds", datetime.now(UTC)
    append_versions(directory, [1])
    append_versions(directory, [2], hour=1.1)
    append_versions(directory, [3], hour=1.9)
    retention = timedelta(seconds=int((now - START_TIME).total_seconds() - 1.5 * 3600))
    expired_path = fetch_feed(start_server())[1].response.url.path
    client = start_server(retention=retention)
    wait_until(lambda: client.get(expired_path).status_code == 301)
    pages = fetch_feed(client)
    assert list_members(pages) == [format_version_iri(number) for number in (1, 2, 3)]
    assert list_members(pages[1:2]) == [format_version_iri(1)]
    assert pages[0].list_objects(f"{LDES}versionAmount") == ["1"]
    assert not pages[0].list_objects(f"{LDES}startingFrom")
    assert pages[0].list_objects(f"{LDES}fullLogDuration") == [
        f"PT{retention.total_seconds():.0f}S"
    ]


def test_unknown_pages_and_replaced_log(client, logs_directory):
    _, empty_page = fetch_feed(client)
    path = empty_page.response.url.path
    for name in ("0", "2", "1-2", "01", "x", "1-latest-1", "9" * 5000):
        assert client.get(f"{path[:-1]}{name}").json()["error"] == "page-not-found"
    shutil.rmtree(logs_directory / "ds")
    append_versions(logs_directory / "ds", [1])
    assert client.get(path).status_code == 410
    assert list_members(fetch_feed(client)) == [format_version_iri(1)]


def test_feed_needs_the_token_and_is_then_private(start_server, logs_directory):
    append_versions(logs_directory / "ds", [1])
    append_versions(logs_directory / "ds", [2], hour=1)
    client = start_server(read_token=TOKEN)
    client.auth = ("", TOKEN)
    pages = fetch_feed(client)
    assert len(list_members(pages)) == 2
    for page in pages:
        assert page.response.headers["cache-control"].startswith("private")
        assert client.get(page.response.url, auth=None).status_code == 401
