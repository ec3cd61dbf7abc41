"""Random logs, faults and batch sizes, against a model that recomputes everything each time."""

import random
from collections import Counter
from contextlib import suppress
from functools import partial

import pytest

from syncd.changes.base import RDFChanges
from syncd.errors import OutcomeUnknown, Unavailable
from syncd.replication import cursor_operations
from syncd.replication.cursor import StoreCursor
from syncd.replication.pipeline import Pipeline, StepResult
from syncd.replication.provenance.times import TransactionTimes
from syncd.replication.sparql.target import SparqlOptions, SparqlTarget
from syncd.sources.files.source import FileSource
from syncd.stores.registry import open_store
from syncd.terms import RDF, XSD
from syncd.terms.blank_nodes import DEFAULT_SKOLEM_BASE, build_skolemiser, rename_blank_nodes
from syncd.transforms.versioning import VersionIndex, VersionObjectCreator, creator, subject_index
from syncd.transforms.versioning.version_index import MemoryIndex
from syncd.transforms.versioning.version_iris import build_clock_timestamp, build_copied_node
from tests.support import format_integer
from tests.transforms.helpers import create_feed

TYPE, MEMBER, DATE = f"<{RDF}type>", "<urn:T>", "<urn:date>"
IRIS, BLANKS = ["<urn:a>", "<urn:b>", "<urn:c>"], [f"<_:{n}>" for n in range(4)]
DAYS = [f"2024-01-0{n}T00:00:00Z" for n in (1, 2, 3)]
DELETE = "<https://www.w3.org/ns/activitystreams#Delete>"
GENERATED = "<http://www.w3.org/ns/prov#generatedAtTime>"
VERSION_OF = "<http://purl.org/dc/terms/isVersionOf>"


def format_date_time(timestamp):
    return f'"{timestamp}"^^<{XSD}dateTime>'


def generate_log(rng, length):
    log, seen = [], []
    for _ in range(length):
        rows = []
        for _ in range(rng.randint(1, 5)):
            if seen and rng.random() < 0.4:
                rows.append(("D", *rng.choice(seen)))
                continue
            s, g = rng.choice(IRIS + BLANKS), rng.choice(["", "", "", "<urn:g>"])
            p, o = rng.choice(
                [
                    (TYPE, MEMBER),
                    (DATE, format_date_time(rng.choice(DAYS))),
                    ("<urn:p>", rng.choice(BLANKS)),
                    (rng.choice(["<urn:p>", "<urn:q>"]), rng.choice(BLANKS + IRIS)),
                ]
            )
            seen.append((s, p, o, g))
            rows.append(("A", s, p, o, g))
        log.append(rows)
    return log


def find_reachable_nodes(state, roots):
    result = set(roots)
    while frontier := {(o, g) for s, _, o, g in state if (s, g) in result and o in BLANKS} - result:
        result |= frontier
    return result


def describe_members(state):
    members = {(s, g) for s, p, o, g in state if (p, o) == (TYPE, MEMBER) and s in IRIS}
    reached = {member: find_reachable_nodes(state, [member]) for member in members}
    return {m: {q for q in state if (q[0], q[3]) in reached[m]} for m in members}


def find_dates(state, subjects, graph):
    return [o[1:21] for s, p, o, g in state if s in subjects and (p, g) == (DATE, graph)]


def compute_expected_states(log, get_timestamp, keep_state, version_graph, keep_versions):
    """Yield the expected quads after each transaction. `get_timestamp(n)` is its clock time."""
    state, versions, name_counts = set(), set(), Counter()
    latest, retained = {}, {}
    for transaction_index, rows in enumerate(log):
        before = describe_members(state)
        for op, *quad in rows:
            (state.add if op == "A" else state.discard)(tuple(quad))
        after = describe_members(state)
        changed = {key for key in {*before, *after} if before.get(key) != after.get(key)}
        for member in {member for member, _ in changed} if version_graph else ():
            remaining = sorted(key for key in after if key[0] == member)
            if changed.isdisjoint(remaining):
                changed.update(remaining[:1])
        for member, g in sorted(
            changed, key=lambda key: (bool(version_graph) and key in after, key[::-1])
        ):
            quads = after.get((member, g))
            neighbours = {member} | {
                o for s, p, o, h in state if (s, p, h) == (member, "<urn:p>", g)
            }
            dates = find_dates(state, neighbours, g)
            if quads and not dates:
                children = {node for node, _ in find_reachable_nodes(state, [(member, g)])} - {
                    member
                }
                grandchildren = {
                    o for s, p, o, h in state if s in children and (p, h) == ("<urn:p>", g)
                }
                dates = find_dates(state, children | grandchildren, g)
            timestamp = max(dates) if quads and dates else get_timestamp(transaction_index)
            name_counts[member, timestamp] += 1
            suffix = (
                f"_{name_counts[member, timestamp]}" if name_counts[member, timestamp] > 1 else ""
            )
            version, target_graph = f"{member[:-1]}/{timestamp}{suffix}>", version_graph or g
            copy = {label: build_copied_node(version, label) for label in BLANKS}
            triples = [(copy.get(s, version), p, copy.get(o, o)) for s, p, o, _ in quads or ()]
            triples = triples or [(version, TYPE, DELETE)]
            triples += [
                (version, GENERATED, format_date_time(timestamp)),
                (version, VERSION_OF, member),
            ]
            effective, sequence = latest.get((member, target_graph), ("", 0))
            latest[member, target_graph] = (
                (timestamp, 1) if timestamp > effective else (effective, sequence + 1)
            )
            if timestamp <= effective:
                triples.append((version, "<urn:syncd:effectiveTime>", format_date_time(effective)))
                triples.append((version, "<urn:syncd:sequence>", format_integer(sequence + 1)))
            history = retained.setdefault((member, target_graph), [])
            history.append((version, {(*triple, target_graph) for triple in triples}))
            if keep_versions and (deleted_count := len(history) - keep_versions) > 0:
                versions -= history[deleted_count - 1][1]
                oldest, oldest_quads = history[deleted_count]
                oldest_quads.add(
                    (
                        oldest,
                        "<urn:syncd:deletedVersions>",
                        format_integer(deleted_count),
                        target_graph,
                    )
                )
                versions |= oldest_quads
            versions |= history[-1][1]
        others = {(s, g) for s, _, _, g in state} - find_reachable_nodes(state, after)
        passed_through = find_reachable_nodes(state, others)
        yield versions | {q for q in state if keep_state or (q[0], q[3]) in passed_through}


class QuadSetSink(RDFChanges):
    def __init__(self):
        self.quads = set()

    def on_rows(self, rows):
        for op, *quad in rows:
            (self.quads.add if op == "A" else self.quads.discard)(tuple(quad))


def generate_settings(rng):
    return {
        "keep_state": rng.random() < 0.3,
        "version_graph": rng.choice([None, "<urn:v>"]),
        "keep_versions": rng.choice([None, None, 1, 3]),
    }


create_creator = partial(
    VersionObjectCreator, member_type=MEMBER, date_observed_property=f"<urn:p>?/{DATE}"
)


@pytest.mark.slow
@pytest.mark.parametrize("max_cached_subjects", [10_000, 1])
@pytest.mark.parametrize("max_inline_length", [4096, 20])
def test_each_transaction_matches_the_model(max_inline_length, max_cached_subjects, monkeypatch):
    monkeypatch.setattr(creator, "_MAX_CACHED_SUBJECTS", max_cached_subjects)
    monkeypatch.setattr(creator, "_SHARED_BLOCK_ROWS", 3)
    monkeypatch.setattr(creator, "_MIN_PACKED_ROWS", max_cached_subjects)
    monkeypatch.setattr(subject_index, "_MAX_INLINE_LENGTH", max_inline_length)
    for seed in range(80):
        rng, sink, time = random.Random(seed), QuadSetSink(), [0]
        log, settings = generate_log(rng, 40), generate_settings(rng)
        chain = create_creator(sink, index=MemoryIndex(lambda time=time: time[0]), **settings)
        expected = compute_expected_states(
            log,
            lambda transaction_index: build_clock_timestamp(transaction_index // 2 * 1000).text,
            **settings,
        )
        for transaction_index, rows in enumerate(log):
            time[0] = transaction_index // 2
            chain.txn_begin()
            chain.rows(rows)
            chain.txn_commit()
            assert sink.quads == next(expected), (seed, transaction_index)


class SimulatedCrash(BaseException):
    pass


class FaultInjectingProxy:
    """Proxies `inner`, and may raise before or after each call of `methods`."""

    def __init__(self, inner, methods, inject_fault):
        self._inner, self._methods, self._inject_fault = inner, methods, inject_fault

    def __getattr__(self, name):
        attribute = getattr(self._inner, name)
        if name not in self._methods:
            return attribute

        def call_with_faults(*arguments):
            self._inject_fault(Unavailable)
            result = attribute(*arguments)
            self._inject_fault(OutcomeUnknown)
            return result

        return call_with_faults


class Simulation:
    """Two processes that share a log, a store and a state directory."""

    def __init__(self, seed, directory, store):
        self.rng = random.Random(seed)
        self.directory, self.store = directory, store
        self.log, self.settings = generate_log(self.rng, 14), generate_settings(self.rng)
        self.time, self.fault_rate = 0, 0.03
        self.processes = [None, None]
        blocks = ("".join(f"{' '.join(row)} .\n" for row in rows) for rows in self.log)
        directory.mkdir()
        (directory / "log.rdfp").write_text("".join(f"TX .\n{b}TC .\n" for b in blocks))
        self.ends = [
            entry.position for entry in FileSource(str(directory / "log.rdfp")).read_entries(None)
        ]

    def advance_clock(self):
        self.time += 1
        return self.time + 0.125

    def inject_fault(self, error_class=None):
        if self.rng.random() < self.fault_rate:
            raise (
                error_class("injected")
                if error_class and self.rng.random() < 0.5
                else SimulatedCrash()
            )

    def start_pipeline(self):
        index = VersionIndex(self.directory / "state", durable=False)
        state = FaultInjectingProxy(
            index,
            ("rewind_to_position", "end_transaction", "flush", "confirm_position"),
            lambda _: self.inject_fault(),
        )
        store = FaultInjectingProxy(self.store, ("update",), self.inject_fault)
        size = self.rng.choice([1, 10, 30, 1000])
        target = SparqlTarget(store, StoreCursor(store, "log"), SparqlOptions(batch_size=size))
        wrapper = partial(create_creator, index=index, **self.settings)
        log = FileSource(str(self.directory / "log.rdfp"))
        return Pipeline(
            "log", create_feed(log, wrapper, state, target.cursor, self.advance_clock), target
        )

    def stop_pipeline(self, process_index):
        if self.processes[process_index]:
            self.processes[process_index].transaction_reader.states[0].close()
        self.processes[process_index] = None

    def step_process(self, process_index):
        self.processes[process_index] = self.processes[process_index] or self.start_pipeline()
        try:
            with suppress(Unavailable, OutcomeUnknown):
                return self.processes[process_index].run_step()
        except SimulatedCrash:
            self.stop_pipeline(process_index)

    def inject_state_fault(self):
        sample, index = self.rng.random(), self.directory / "state" / "index.sqlite"
        if sample < 0.1:
            self.stop_pipeline(0), self.stop_pipeline(1)
            index.unlink(missing_ok=True)
        elif sample < 0.13 and index.exists():
            self.stop_pipeline(0), self.stop_pipeline(1)
            index.write_bytes(b"corrupt" * 1000)
        elif sample < 0.17:
            self.stop_pipeline(self.rng.randrange(2))
        elif sample < 0.21 and (records := StoreCursor(self.store, "log").read_records()):
            passed = [end for end in self.ends if end.sort_key <= records[0].sort_key]
            with suppress(SimulatedCrash, Unavailable, OutcomeUnknown):
                cursor_operations.seek_cursor(
                    self.start_pipeline(), self.rng.choice([None, *passed])
                )

    def get_timestamp(self, transaction_index):
        times = TransactionTimes(StoreCursor(self.store, "log"))
        return build_clock_timestamp(times.find_time(self.ends[transaction_index])).text

    def read_quads(self):
        query = "SELECT * { { ?s ?p ?o } UNION { GRAPH ?g { ?s ?p ?o } } }"
        result = {(r["s"], r["p"], r["o"], r.get("g", "")) for r in self.store.select(query)}
        return {quad for quad in result if quad[3] != "<urn:syncd:state>"}


@pytest.mark.slow
def test_crashes_concurrent_writers_and_index_loss_never_change_a_version(tmp_path, store):
    store = open_store(str(store), create=True)
    for seed in range(20):
        store.update("DROP ALL")
        simulation, observed_links = Simulation(seed, tmp_path / str(seed), store), set()
        for _ in range(30):
            simulation.step_process(int(simulation.rng.random() < 0.3))
            observed_links |= {quad for quad in simulation.read_quads() if quad[1] == VERSION_OF}
            simulation.inject_state_fault()
        simulation.fault_rate = 0
        while simulation.step_process(0) is not StepResult.IDLE:
            pass
        simulation.stop_pipeline(0), simulation.stop_pipeline(1)
        *_, expected = compute_expected_states(
            simulation.log, simulation.get_timestamp, **simulation.settings
        )
        rows = rename_blank_nodes(
            [("A", *q) for q in expected], build_skolemiser(DEFAULT_SKOLEM_BASE)
        )
        assert simulation.read_quads() == {row[1:] for row in rows}, seed
        assert simulation.settings["keep_versions"] or simulation.read_quads() >= observed_links, (
            seed
        )
    store.close()
