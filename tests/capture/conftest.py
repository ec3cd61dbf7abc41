"""Fixtures for mirrors: each kind of state source, behind one interface."""

import pytest

from syncd.capture import relay_entries
from tests.capture.mirror_helpers import DumpServer, Mirror


@pytest.fixture
def dump(tmp_path):
    """The path of an RDF file."""
    return tmp_path / "dump.trig"


@pytest.fixture
def mirror(dump, store):
    """A mirror of `dump` into an embedded store."""
    return Mirror(dump, store)


@pytest.fixture
def dump_server():
    with DumpServer() as server:
        yield server


@pytest.fixture
def small_parts(monkeypatch):
    """Divide each patch above 2 KB into parts of 1 KB."""
    monkeypatch.setattr(relay_entries, "MAX_UNDIVIDED_SIZE", 2000)
    monkeypatch.setattr(relay_entries, "PART_SIZE", 1000)


@pytest.fixture(autouse=True)
def disable_retry_delays(monkeypatch):
    monkeypatch.setattr("syncd.replication.retry.time", type("Clock", (), {"sleep": float}))
