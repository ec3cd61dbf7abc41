"""A large transaction reaches the embedded store in parts."""

import json
import re

import pytest

from syncd.errors import ConfigError
from syncd.filesystem.locks import FairFileLock
from syncd.replication.sparql import large_transaction
from syncd.stores.embedded import EmbeddedStore
from tests.support import P, S, format_integer, read_integer_objects, run_cli


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    """About six rows to a part."""
    monkeypatch.setattr(large_transaction, "MAX_ATOMIC_SIZE", 2000)
    monkeypatch.setattr(large_transaction, "PART_SIZE", 1000)


def run_sync(patch, store, *options):
    return run_cli("sync", patch, "--to", store, "--batch-size", 10, *options)


def format_rows(operation, values):
    return "".join(f"{operation} {S} {P} {format_integer(value)} .\n" for value in values)


@pytest.fixture
def patch(tmp_path):
    """Its second transaction replaces 0 to 9 by 10 to 39."""
    rows = format_rows("A", range(10, 50)) + format_rows("D", [*range(10), *range(40, 50)])
    path = tmp_path / "log.rdfp"
    path.write_text(f"TX .\n{format_rows('A', range(10))}TC .\nTX .\n{rows}TC .\n")
    return path


def fail_update(monkeypatch, is_selected):
    """Make the first update for which `is_selected(store, text)` is true end the command."""
    update = EmbeddedStore.update

    def update_or_fail(store, text):
        if is_selected(store, text):
            monkeypatch.setattr(EmbeddedStore, "update", update)
            raise ConfigError("injected failure", code="store-open-failed")
        update(store, text)

    monkeypatch.setattr(EmbeddedStore, "update", update_or_fail)


def test_interrupted_transaction_is_reported_and_completed(patch, store, monkeypatch):
    query = f"SELECT * {{ {S} {P} 10 }}"
    fail_update(monkeypatch, lambda embedded, _: embedded.select(query))
    assert run_sync(patch, store).code == 78
    assert 0 < len(read_integer_objects(store)) < 30
    status = json.loads(run_cli("status", patch, "--to", store, "--json").out)
    assert status["repairing"]

    assert run_sync(patch, store).code == 0
    assert read_integer_objects(store) == list(range(10, 40))
    assert not json.loads(run_cli("status", patch, "--to", store, "--json").out)["repairing"]


def test_readers_refuse_half_a_transaction(patch, store, monkeypatch, tmp_path):
    fail_update(monkeypatch, lambda embedded, _: embedded.select(f"SELECT * {{ {S} {P} 10 }}"))
    assert run_sync(patch, store).code == 78
    query, mirror = ("query", store, "ASK {}"), ("sync", store, "--to", tmp_path / "mirror")
    for command in (query, mirror, ("history", store, S[1:-1])):
        result = run_cli(*command)
        assert (result.code, "[write-interrupted]" in result.err) == (75, True)

    assert run_sync(patch, store).code == 0
    assert run_cli(*query).code == run_cli(*mirror).code == 0
    assert read_integer_objects(tmp_path / "mirror") == list(range(10, 40))


def test_seek_does_not_retain_half_a_transaction(patch, store, monkeypatch):
    fail_update(monkeypatch, lambda embedded, _: embedded.select(f"SELECT * {{ {S} {P} 10 }}"))
    assert run_sync(patch, store).code == 78
    result = run_cli("seek", patch, "--to", store, "--at", "end")
    assert result.code == 65

    assert run_sync(patch, store, "--until", re.search(r"--until (\S+)", result.err)[1]).code == 0
    assert run_cli("seek", patch, "--to", store, "--at", "end").code == 0
    assert read_integer_objects(store) == list(range(10, 40))


def test_waiting_reader_sees_no_part(patch, store, monkeypatch):
    states = set()
    release_lock = EmbeddedStore.release_lock

    def record_state(embedded):
        release_lock(embedded)
        with monkeypatch.context() as context:
            context.setattr(EmbeddedStore, "release_lock", release_lock)
            states.add(tuple(read_integer_objects(store)) if embedded.exists() else ())

    monkeypatch.setattr(FairFileLock, "should_yield", lambda _: True)
    monkeypatch.setattr(EmbeddedStore, "release_lock", record_state)
    assert run_sync(patch, store).code == 0
    assert states == {(), tuple(range(10)), tuple(range(10, 40))}


def test_refused_row_leaves_no_part(patch, store):
    patch.write_text(patch.read_text()[:-5] + f"A {S} {P} <http://[invalid> .\nTC .\n")
    assert run_sync(patch, store).code == 65
    assert read_integer_objects(store) == list(range(10))

    assert run_sync(patch, store, "--ignore-bad-tuples").code == 0
    assert read_integer_objects(store) == list(range(10, 40))
