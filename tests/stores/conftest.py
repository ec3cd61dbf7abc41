import json
from contextlib import ExitStack, closing
from functools import cache, partial

import pytest

from syncd.replication.cursor import StoreCursor
from syncd.stores.registry import open_store
from tests.proxy import Proxy
from tests.servers.blazegraph import Blazegraph
from tests.servers.fuseki import Fuseki, Fuseki6
from tests.servers.rdf4j import Rdf4j
from tests.servers.virtuoso import DEBIAN_LIMITS, Virtuoso
from tests.support import build_patch, read_quads, run_cli

_KINDS = {
    "fuseki": Fuseki,
    "fuseki6": Fuseki6,
    "rdf4j": Rdf4j,
    "blazegraph": Blazegraph,
    "virtuoso": Virtuoso,
    "virtuoso-limited": partial(Virtuoso, settings=DEBIAN_LIMITS),
}
_DIALECT_NAMES = {"fuseki6": "fuseki", "virtuoso-limited": "virtuoso"}
_SERVERS = ["oxigraph", *(pytest.param(name, marks=pytest.mark.interop) for name in _KINDS)]


class Replica:
    """A log, and the store that it is synced to."""

    def __init__(self, log, location, kind, server=None):
        self.log, self.location, self.kind, self.server = log, str(location), kind, server
        self.to = self.location
        self.default_graph = "<urn:default>" if kind == "virtuoso" else ""
        self.options = ["--default-graph", self.default_graph] if self.default_graph else []

    def append(self, notation):
        number = len(list(self.log.iterdir())) + 1
        (self.log / f"patch-{number}.rdfp").write_text(build_patch(notation))
        return self

    def run(self, command, *arguments):
        return run_cli(command, self.log, "--to", self.to, *self.options, *arguments)

    def sync(self, *arguments):
        result = self.run("sync", "--json", *arguments)
        assert result.code == 0, result.err
        return result.json

    def run_with_settings(self, command, **settings):
        """Run with settings that have no flag."""
        pipeline = {"source": str(self.log), "target": self.to, **settings}
        file = self.log.with_name("syncd.yaml")
        file.write_text(json.dumps({"pipelines": [pipeline]}))
        return run_cli(command, "--config", file, *self.options)

    def read_quads(self):
        return read_quads(self.location)

    def read_values(self):
        """The objects' lexical forms, in order."""
        return sorted(o.split('"')[1] for _, _, o, _ in self.read_quads())

    def read_records(self):
        with closing(open_store(self.location)) as store:
            return StoreCursor(store, self.log.name).read_records()


@pytest.fixture(scope="session")
def start_server(tmp_path_factory, oxigraph_server):
    """Each server is started on first use."""
    with ExitStack() as stack:

        @cache
        def start_named_server(name):
            if name == "oxigraph":
                return oxigraph_server
            return stack.enter_context(_KINDS[name](tmp_path_factory.mktemp(name)))

        yield start_named_server


@pytest.fixture
def create_replica(log, store, start_server):
    def create(kind):
        if kind == "embedded":
            return Replica(log, store, kind)
        server = start_server(kind).start()
        server.clear()
        return Replica(log, server.url, _DIALECT_NAMES.get(kind, kind), server)

    return create


@pytest.fixture
def add_proxy():
    """Sends a replica's commands through `replica.proxy`. Its data is still read directly."""
    with ExitStack() as stack:

        def add(replica, **options):
            replica.proxy = stack.enter_context(Proxy(replica.location, **options))
            replica.to = replica.proxy.url
            return replica

        yield add


@pytest.fixture(params=["embedded", *_SERVERS])
def replica(request, create_replica):
    """Every kind of store, empty."""
    return create_replica(request.param)


@pytest.fixture(params=_SERVERS)
def proxied_replica(request, create_replica, add_proxy):
    """Every server, empty and behind a proxy."""
    return add_proxy(create_replica(request.param))


@pytest.fixture
def oxigraph_replica(create_replica, add_proxy):
    """Oxigraph behind a proxy, and a log of one triple."""
    return add_proxy(create_replica("oxigraph")).append("[A S P 1]")


@pytest.fixture
def retry_delays(monkeypatch):
    """The retry delays of `sync`, which are recorded and not waited for."""
    delays = []
    monkeypatch.setattr("syncd.replication.retry.time", type("Clock", (), {"sleep": delays.append}))
    return delays
