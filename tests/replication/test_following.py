"""The cursor reads and wake-ups of a pipeline that follows a live log."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from syncd import Replicator
from syncd.replication.cursor import StoreCursor
from syncd.replication.pipeline import Pipeline
from syncd.replication.retry import catch_up
from syncd.replication.sparql.target import SparqlTarget
from syncd.replication.standby import Standby
from syncd.replication.transaction_reader import TransactionReader
from syncd.sources.files.source import FileSource
from syncd.stores.registry import open_store
from tests.support import build_patch, read_integer_objects


class CountingCursor(StoreCursor):
    read_count = 0

    def read_records(self):
        self.read_count += 1
        return super().read_records()


def append_transaction(path, number):
    with path.open("a") as file:
        file.write(build_patch(f"[A S P {number}]"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.rdfp"


@pytest.fixture
def follower(tmp_path, path):
    """A pipeline that has just committed one transaction, at time 0."""
    append_transaction(path, 1)
    store = open_store(tmp_path / "store")
    target = SparqlTarget(store, CountingCursor(store, "log"))
    reader = TransactionReader(FileSource(str(path)))
    with closing(Pipeline("log", reader, target, standby=Standby(), clock=lambda: 0)) as pipeline:
        catch_up(pipeline)
        pipeline.cursor.read_count = 0
        yield pipeline


@pytest.mark.parametrize(("delay_seconds", "expected_read_count"), [(0.5, 1), (2, 2)])
def test_commit_soon_after_another_reads_the_cursor_once(
    follower, path, delay_seconds, expected_read_count
):
    follower.clock = lambda: delay_seconds
    append_transaction(path, 2)
    catch_up(follower)
    assert follower.statistics.transactions == 2
    assert follower.cursor.read_count == expected_read_count


@pytest.mark.parametrize("has_new_transaction", [False, True])
def test_store_that_is_emptied_after_a_commit_is_refilled(follower, path, has_new_transaction):
    follower.store.update("DROP ALL")
    if has_new_transaction:
        append_transaction(path, 2)
    catch_up(follower)
    assert len(follower.store.select("SELECT ?o { ?s ?p ?o }")) == 1 + has_new_transaction


@pytest.mark.skipif(sys.platform != "linux", reason="requires inotify")
def test_replicator_follows_change_notifications_between_polls(path, oxigraph):
    append_transaction(path, 1)
    with ThreadPoolExecutor() as pool, Replicator(path, oxigraph.url, poll=3600) as replicator:
        following = pool.submit(replicator.follow)
        for number in (2, 3, 4):
            replicator.wait_until_applied(timeout=30)
            append_transaction(path, number)
        replicator.wait_until_applied(timeout=30)
    following.result()
    assert read_integer_objects(oxigraph.url) == [1, 2, 3, 4]
