from contextlib import closing

import pytest

from syncd.capture.base import BOOKKEEPING_GRAPH, CaptureContext
from syncd.capture.ldes import fetcher
from syncd.capture.ldes.capturer import LdesCapturer
from syncd.capture.ldes.stream_state import LdesOptions
from syncd.errors import SyncdError
from syncd.filesystem.external_sort import encode_quad_lines
from syncd.http.options import ConnectionOptions
from tests.servers.ldes_feed import FeedServer


class Consumer:
    """Runs the capturer against a relay log in memory. Each run is a new process's."""

    def __init__(self, url, cache_directory):
        self.url = url
        self.cache_directory = cache_directory
        self.connection = ConnectionOptions(timeout=10)
        self.lines = set()
        self.checkpoint = None
        self.patches = []

    def read_captures(self, is_temporary=False, **options):
        context = CaptureContext(
            self.url,
            self.checkpoint,
            lambda: iter(sorted(self.lines)),
            self.cache_directory,
            is_temporary,
            25,
            lambda *_: None,
        )
        capturer = LdesCapturer(self.url, self.url, self.connection, LdesOptions(**options))
        with closing(capturer):
            yield from capturer.capture_changes(context)

    def store_capture(self, capture):
        rows = list(capture.rows)
        for row, line in zip(rows, encode_quad_lines(rows), strict=True):
            (self.lines.add if row[0] == "A" else self.lines.remove)(line)
        self.checkpoint = capture.checkpoint
        self.patches.append([row for row in rows if row[4] != BOOKKEEPING_GRAPH])

    def sync(self, **options):
        for capture in self.read_captures(**options):
            self.store_capture(capture)
        return self.list_quads()

    def list_quads(self):
        """Return each quad as text, with local names for the test namespace and bare integers."""
        lines = (line for line in self.lines if not line.startswith(BOOKKEEPING_GRAPH))
        return sorted(" ".join(map(_abbreviate_term, line.split("\t"))).strip() for line in lines)


def _abbreviate_term(term):
    if term.endswith("#integer>"):
        return term.split('"')[1]
    return term[10:-1] if term.startswith("<http://e/") else term


@pytest.fixture(autouse=True)
def shorten_retry_delay(monkeypatch):
    monkeypatch.setattr(fetcher, "INITIAL_RETRY_DELAY_SECONDS", 0.001)


@pytest.fixture
def feed():
    with FeedServer() as server:
        yield server


@pytest.fixture
def consumer(feed, tmp_path):
    return Consumer(feed.url, tmp_path / "cache")


@pytest.fixture
def expect_error(consumer):
    def sync_with_error(code, **options):
        with pytest.raises(SyncdError) as raised:
            consumer.sync(**options)
        assert raised.value.code == code
        return raised.value

    return sync_with_error
