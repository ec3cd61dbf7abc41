"""A feed that syncd publishes and syncd consumes gives back the source's members."""

import random
import shutil

from syncd.log_store.compaction import compact_log
from syncd.log_store.patch_log import PatchLog
from syncd.server.ldes import pages as pagination
from syncd.transforms.versioning.vocabulary import DATE_TIME, TYPE
from tests.server.ldes.feed_helpers import append_versions, sync_versions
from tests.support import read_quads, run_cli, run_remedy


def build_state(number, rng):
    """Return the triples of an entity, with a random date; none if it is deleted."""
    entity, node = f"<http://example.org/{number}>", f"<_:part{number}>"
    triples = {
        (entity, TYPE, "<urn:Type>"),
        (entity, "<urn:date>", f'"{rng.choice([2020, 2024])}-01-01T00:00:00Z"^^{DATE_TIME}'),
        (entity, "<urn:part>", node),
        (node, "<urn:value>", f'"{number}: \\"{rng.randrange(3)}\\"\\n"@en'),
    }
    return triples if rng.random() > 0.25 else set()


def rename_parts(triples):
    """Name each blank node, or its skolem IRI, after the entity that has it."""
    names = {o: f"part of {s}" for s, p, o in triples if p == "<urn:part>"}
    return sorted((names.get(s, s), p, names.get(o, o)) for s, p, o in triples)


def test_replica_of_a_feed_equals_the_source(start_server, logs_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(pagination, "PAGE_SIZE", 8000)
    rng, states = random.Random(1), {number: set() for number in range(8)}
    feed_url, store = f"{start_server().source}/ldes", str(tmp_path / "store")
    for step in range(3):
        transactions = []
        for change_count in (8, 1, 2, 1):
            rows = []
            for number in rng.sample(range(8), change_count):
                old, states[number] = states[number], build_state(number, rng)
                rows += [f"D {' '.join(triple)} ." for triple in old - states[number]]
                rows += [f"A {' '.join(triple)} ." for triple in states[number] - old]
            transactions.append("\n".join(rows))
        sync_versions(logs_directory, *transactions)
        result = run_cli("sync", feed_url, "--to", store, "--state-dir", tmp_path / "consumer")
        assert result.code == 0, result.err
        expected = rename_parts(set().union(*states.values()))
        assert rename_parts([quad[:3] for quad in read_quads(store)]) == expected
        if step == 1:
            with PatchLog(logs_directory / "ds") as log:
                compact_log(log, log.get_head().version)


def test_consumer_of_a_replaced_log_halts(start_server, logs_directory, store):
    append_versions(logs_directory / "ds", [1, 2])
    arguments = "sync", f"{start_server().source}/ldes", "--to", store
    assert run_cli(*arguments).code == 0
    shutil.rmtree(logs_directory / "ds")
    append_versions(logs_directory / "ds", [2, 3])
    result = run_cli(*arguments)
    assert "[ldes-context-changed]" in result.err
    assert run_remedy(result, "sync").code == 0
    assert sorted(quad[2] for quad in read_quads(store)) == ['"2"', '"3"']


def test_entity_has_a_separate_history_in_each_graph(start_server, logs_directory, store):
    entity, date = "<http://example.org/a>", f'"2024-01-01T00:00:00Z"^^{DATE_TIME}'
    pairs = [(TYPE, "<urn:Type>"), ("<urn:date>", date)]
    arguments, graphs = ("sync", f"{start_server().source}/ldes", "--to", store), set()
    for graph in ("<urn:g1>", "", "<urn:g2>", "<urn:g1>", "", "<urn:g2>"):
        operation = "D" if graph in graphs else "A"
        graphs ^= {graph}
        rows = "\n".join(f"{operation} {entity} {p} {o} {graph} ." for p, o in pairs)
        sync_versions(logs_directory, rows)
        assert run_cli(*arguments).code == 0
        assert set(read_quads(store)) == {(entity, p, o, g) for p, o in pairs for g in graphs}
