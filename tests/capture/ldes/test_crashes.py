"""Random feeds, crashes and index losses, judged by a plain model."""

import random
import shutil
from collections import Counter
from contextlib import closing

import pytest

from syncd.capture.ldes import index, journal, materializer
from tests.servers.ldes_feed import VERSIONED_VIEW, format_links, format_version

PAGE_SIZE = 4


@pytest.fixture(autouse=True)
def use_small_patches(monkeypatch):
    monkeypatch.setattr(index, "PATCH_ROW_COUNT", 3)
    monkeypatch.setattr(materializer, "_MEMBER_BATCH_SIZE", 2)
    monkeypatch.setattr(journal, "_MAX_LITERAL_LENGTH", 100)


def generate_versions(rng):
    """Return (entity, number, triples) in an order of publication that is not the stream's."""
    triples = [f"{subject} p {value}" for subject in "abcx" for value in (1, 2)]
    return [
        (rng.choice("abcd"), number, rng.sample(triples, rng.randrange(4)))
        for number in rng.sample(range(100), 24)
    ]


def publish_versions(feed, versions):
    for start in range(0, len(versions) + 1, PAGE_SIZE):
        page_versions = versions[start : start + PAGE_SIZE]
        text = "".join(
            format_version(entity, number, " . ".join(":" + t.replace("p", ":p") for t in triples))
            for entity, number, triples in page_versions
        )
        is_full = len(page_versions) == PAGE_SIZE
        links = format_links(start + PAGE_SIZE, 0) if is_full else ""
        feed.set_page(f"/{start}", text + links, immutable=is_full)


def sync_with_crashes(consumer, rng, mode):
    """Crash before or after a capture is stored, and corrupt the index, until a run completes."""
    while True:
        with closing(consumer.read_captures(mode=mode)) as captures:
            for capture in captures:
                if rng.random() < 0.1:
                    break
                consumer.store_capture(capture)
                if rng.random() < 0.1:
                    break
            else:
                return
        if (fault_selector := rng.random()) < 0.2:
            shutil.rmtree(consumer.cache_directory)
        elif fault_selector < 0.4:
            (consumer.cache_directory / "ldes-index.sqlite").write_bytes(rng.randbytes(5000))


@pytest.mark.parametrize("mode", ["state", "members"])
@pytest.mark.parametrize("seed", range(5))
def test_crashes_lose_and_repeat_no_member(feed, consumer, mode, seed):
    rng = random.Random(seed)
    versions = generate_versions(rng)
    feed.set_page("/feed", VERSIONED_VIEW + format_links(0))
    for count in (3, 10, 17, 24):
        publish_versions(feed, versions[:count])
        sync_with_crashes(consumer, rng, mode)
        if mode == "state":
            latest = {v[0]: v[2] for v in sorted(versions[:count], key=lambda version: version[1])}
            assert consumer.list_quads() == sorted(set().union(*latest.values()))
        else:
            rows = [row for patch in consumer.patches for row in patch]
            added = Counter(row[1] for row in rows if row[2] == "<http://e/n>")
            assert added == {f"<http://e/{entity}-{n}>": 1 for entity, n, _ in versions[:count]}


def test_temporary_capture_leaves_the_index_unchanged(feed, consumer):
    feed.set_page("/feed", VERSIONED_VIEW + format_version("a", 1, ":a :p 1"))
    consumer.sync()
    path = consumer.cache_directory / "ldes-index.sqlite"
    content = path.read_bytes()
    feed.set_page("/feed", VERSIONED_VIEW + format_version("a", 2, ":a :p 2"))
    assert consumer.sync(is_temporary=True) == ["a p 2"]
    assert path.read_bytes() == content
