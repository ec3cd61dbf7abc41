"""Fixtures for all tests. HYPOTHESIS_PROFILE=exploring runs property tests with random seeds."""

import logging
import os

import pytest
from hypothesis import HealthCheck, settings

from syncd.filesystem import completion
from tests.servers.oxigraph import Oxigraph

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "exploring",
    settings.get_profile("seeded"),
    derandomize=False,
    max_examples=1000,
    print_blob=True,
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@pytest.fixture(autouse=True)
def state_home(tmp_path, monkeypatch):
    """Isolate each test's state directory and logging configuration."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg-state"))
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)
    yield tmp_path / "xdg-state" / "syncd"
    logger = logging.getLogger("syncd")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)


@pytest.fixture(autouse=True)
def disable_default_settle(monkeypatch):
    """Tests close their files before a sync. One that tests `settle` sets it."""
    monkeypatch.setattr(completion, "DEFAULT_SETTLE_SECONDS", 0.0)


@pytest.fixture(scope="session")
def oxigraph_server(tmp_path_factory):
    with Oxigraph(tmp_path_factory.mktemp("oxigraph")) as server:
        yield server


@pytest.fixture
def oxigraph(oxigraph_server):
    """A real on-disk Oxigraph server, empty."""
    oxigraph_server.start().clear()
    return oxigraph_server


@pytest.fixture
def log(tmp_path):
    """An empty directory for patches."""
    (tmp_path / "log").mkdir()
    return tmp_path / "log"


@pytest.fixture
def store(tmp_path):
    """A path for an embedded store."""
    return tmp_path / "store"
