"""A server receives the first members of a feed while later pages are read."""

import pytest

from syncd import Replicator
from syncd.capture.ldes import index
from syncd.capture.ldes.capturer import LdesCapturer
from syncd.capture.ldes.stream_state import LdesOptions
from syncd.capture.relay_source import CaptureMode, RelayOptions, RelaySource
from syncd.errors import DataError
from syncd.filesystem.locks import acquire_lock
from syncd.http.options import ConnectionOptions
from syncd.replication.transaction_reader import TransactionReader
from tests.servers.ldes_feed import VERSIONED_VIEW, format_links, format_version
from tests.support import read_quads, run_cli

PAGE_COUNT = 12


@pytest.fixture(autouse=True)
def publish_pages(feed, monkeypatch):
    monkeypatch.setattr(index, "PATCH_ROW_COUNT", 1)
    feed.set_page("/feed", VERSIONED_VIEW + format_links(0))
    for number in range(PAGE_COUNT):
        version = format_version(f"e{number}", number, f":e{number} :p 1")
        feed.set_page(f"/{number}", version + format_links(number + 1), immutable=True)
    feed.set_page(f"/{PAGE_COUNT}", "<> a tree:Node .")


def test_target_is_written_before_the_last_page_is_read(feed, oxigraph):
    quad_counts, last_page = [], feed.responses[f"/{PAGE_COUNT}"]

    def record_quad_count(*_):
        quad_counts.append(len(read_quads(oxigraph.url)))
        return last_page

    feed.responses[f"/{PAGE_COUNT}"] = record_quad_count
    assert run_cli("sync", feed.url, "--to", oxigraph.url, "--batch-size", "1").code == 0
    assert 0 < quad_counts[0] < PAGE_COUNT == len(read_quads(oxigraph.url))


def test_invalid_page_halts_after_the_earlier_members_are_applied(feed, oxigraph):
    feed.set_page(f"/{PAGE_COUNT}", "invalid")
    result = run_cli("sync", feed.url, "--to", oxigraph.url, "--batch-size", "1")
    assert "[ldes-page-invalid]" in result.err
    assert len(read_quads(oxigraph.url)) == PAGE_COUNT


def test_each_sync_polls_the_feed(feed, oxigraph):
    with Replicator(feed.url, oxigraph.url, batch_size=1) as replicator:
        replicator.sync()
        feed.set_page(f"/{PAGE_COUNT}", format_version("new", 99, ":new :p 1"))
        replicator.sync()
    assert len(read_quads(oxigraph.url)) == PAGE_COUNT + 1


def test_suspended_capture_releases_its_lock_and_is_continued(feed, tmp_path):
    capturer = LdesCapturer(feed.url, feed.url, ConnectionOptions(), LdesOptions())
    source = RelaySource(capturer, tmp_path, RelayOptions(CaptureMode.DURABLE, is_incremental=True))
    abandoned_entries = source.read_entries(None)
    next(abandoned_entries)
    abandoned_entries.close()
    acquire_lock(str(tmp_path / "relay.lock")).close()
    stored_entries = list(source.read_entries(None))
    entries = source.read_entries(stored_entries[-1].position)
    stored_entries.append(next(entries))
    source.capture_source()
    stored_entries += entries
    source.close()
    subjects = [row[1] for entry in stored_entries for row in entry.transaction.rows]
    assert subjects == [f"<http://e/e{number}>" for number in range(PAGE_COUNT)]


def test_halted_pipeline_does_not_hold_the_relay_lock(feed, oxigraph, state_home, monkeypatch):
    def reject_entry(*_):
        raise DataError("injected", code="ldes-member-invalid")

    monkeypatch.setattr(TransactionReader, "_replay_entry", reject_entry)
    with Replicator(feed.url, oxigraph.url) as replicator:
        with pytest.raises(DataError) as raised:
            replicator.sync()
        acquire_lock(str(next(state_home.glob("*/relay.lock")))).close()
    assert raised.value.code == "ldes-member-invalid"
