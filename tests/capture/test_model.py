"""A seeded model: the source changes between and during captures, responses are cut, and syncd
is killed. No quad that the source held throughout is deleted, and the replica converges.
"""

import os
import random
from contextlib import suppress

import pyoxigraph
import pytest

from syncd.capture import endpoint_scanner, file, relay_log
from syncd.log_store.patch_log import PatchLog
from syncd.stores.embedded import EmbeddedStore
from tests.capture.mirror_helpers import Mirror, limit_rows
from tests.proxy import Proxy

ROUND_COUNT = int(os.environ.get("MIRROR_ROUNDS", "8"))
FOREIGN_QUAD = pyoxigraph.Quad(*map(pyoxigraph.NamedNode, ("urn:s:0", "urn:p", "urn:foreign")))
SKOLEM_BASE = "urn:syncd:genid:"


class Killed(BaseException):
    """Ends a sync at an arbitrary point, so that only its durable effects remain."""


def format_item(number):
    """Return one quad, or for every seventh `number` a structure of blank nodes."""
    graph = f"<urn:g:{number % 3}>" if number % 3 else ""
    if number % 7:
        return f'<urn:s:{number // 4}> <urn:p> "{number}" {graph} .\n'
    return f'_:a{number} <urn:p> _:b{number} {graph} .\n_:b{number} <urn:p> "{number}" {graph} .\n'


def canonicalize_quads(quads):
    def restore_node(term):
        is_skolem = isinstance(term, pyoxigraph.NamedNode) and term.value.startswith(SKOLEM_BASE)
        return pyoxigraph.BlankNode(term.value.removeprefix(SKOLEM_BASE)) if is_skolem else term

    dataset = pyoxigraph.Dataset(
        pyoxigraph.Quad(*map(restore_node, quad))
        for quad in quads
        if str(quad.graph_name) != "<urn:syncd:state>"
    )
    dataset.canonicalize(pyoxigraph.CanonicalizationAlgorithm.UNSTABLE)
    return set(dataset)


class Model:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.items = set(self.rng.sample(range(45), 30))
        self.stable_items = set(self.items)
        """Those that the source has always held."""
        self.has_faults = True
        self.publish = None

    def format_dump(self):
        return "".join(map(format_item, self.rng.sample(sorted(self.items), len(self.items))))

    def change_source(self):
        self.items ^= set(self.rng.sample(range(15, 45), self.rng.choice([1, 3, 20])))
        self.stable_items &= self.items
        self.publish(self.format_dump())

    def should_inject(self, probability):
        return self.has_faults and self.rng.random() < probability

    def kill_around(self, function, probability):
        def call_function(*arguments):
            if self.should_inject(probability):
                raise Killed
            result = function(*arguments)
            if self.should_inject(probability):
                raise Killed
            return result

        return call_function


def replace_content(update, text):
    quads = pyoxigraph.parse(text, pyoxigraph.RdfFormat.N_QUADS)
    trig = pyoxigraph.serialize(quads, format=pyoxigraph.RdfFormat.TRIG).decode()
    lines = [f"GRAPH {line}" if line.endswith("{") else line for line in trig.splitlines()]
    update("DROP ALL; INSERT DATA {" + "\n".join(lines) + "}")


@pytest.fixture
def file_source(model, tmp_path, monkeypatch):
    path, read_document = tmp_path / "dump.nq", file.read_document
    model.publish = path.write_text

    def read_during_rewrite(*arguments):
        if is_rewritten := model.should_inject(0.3):
            path.write_text(model.format_dump()[:300])
        try:
            read_document(*arguments)
        finally:
            if is_rewritten:
                model.change_source()

    monkeypatch.setattr(file, "read_document", read_during_rewrite)
    monkeypatch.setattr(file, "_RETRY_SECONDS", 0.02)
    return path


@pytest.fixture
def url_source(model, dump_server):
    def respond(handler):
        body = dump_server.body
        if model.should_inject(0.2):
            model.change_source()
        if model.should_inject(0.3):
            handler.send_body(body[: body.index(b"\n") + 1], length=len(body))
        else:
            handler.send_dump()

    model.publish = lambda text: setattr(dump_server, "body", text.encode())
    dump_server.respond = respond
    return f"{dump_server.origin}/dump.nq"


@pytest.fixture
def store_source(model, tmp_path):
    path = tmp_path / "source"
    model.publish = lambda text: replace_content(pyoxigraph.Store(path).update, text)
    return path


@pytest.fixture
def endpoint_source(model, oxigraph, monkeypatch):
    def intercept(request):
        if model.should_inject(0.03):
            model.change_source()
        response = limit_rows(proxy.forward_request(request), 18)
        if b"?g ?s ?p ?o" in request.body and model.should_inject(0.02):
            return response._replace(body=response.body[: len(response.body) // 2])
        return response

    monkeypatch.setattr(endpoint_scanner, "_SUBJECT_BATCH_SIZE", 3)
    model.publish = lambda text: replace_content(oxigraph.update, text)
    with Proxy(oxigraph.url) as proxy:
        proxy.intercept = intercept
        yield proxy.url


@pytest.fixture(params=range(int(os.environ.get("MIRROR_SEEDS", "1"))))
def model(request):
    return Model(request.param)


@pytest.mark.slow
@pytest.mark.usefixtures("small_parts")
@pytest.mark.parametrize("kind", ["file", "url", "store", "endpoint"])
def test_replica_converges_and_never_loses_a_stable_quad(request, model, kind, store, monkeypatch):
    mirror = Mirror(request.getfixturevalue(f"{kind}_source"), store, **{"batch-size": 10})
    model.publish(model.format_dump())
    pyoxigraph.Store(store).add(FOREIGN_QUAD)
    update = EmbeddedStore.update

    def check_update(target, text):
        update(target, text)
        values = {quad.object.value for quad in target.open_database()}
        present_items = {item for item in model.stable_items if str(item) in values}
        assert present_items >= replicated_items & model.stable_items
        assert "urn:foreign" in values
        replicated_items.update(present_items)

    replicated_items = set()
    monkeypatch.setattr(relay_log, "MIN_COMPACTION_SIZE", 1)
    monkeypatch.setattr(EmbeddedStore, "update", model.kill_around(check_update, 0.05))
    monkeypatch.setattr(PatchLog, "append", model.kill_around(PatchLog.append, 0.1))
    for _ in range(ROUND_COUNT):
        with suppress(Killed):
            result = mirror.run_command("sync")
            assert result.code in (0, 75), result.err
        model.change_source()
    model.has_faults = False
    mirror.run_sync()
    expected = [*pyoxigraph.parse(model.format_dump(), pyoxigraph.RdfFormat.N_QUADS), FOREIGN_QUAD]
    assert canonicalize_quads(pyoxigraph.Store(store)) == canonicalize_quads(expected)
