"""What stands between the simulated log and the store, and what the store should then hold."""

import os
import shutil
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from syncd.changes.transactional import TransactionalChanges
from syncd.replication.provenance.time_records import decode_times, digest_key
from syncd.replication.transaction_reader import TransactionReader
from syncd.state.dead_letters import DeadLetterFile
from syncd.terms.blank_nodes import DEFAULT_SKOLEM_BASE
from syncd.transforms.versioning import VersionIndex, VersionObjectCreator
from syncd.transforms.versioning.version_index import MemoryIndex
from syncd.transforms.versioning.version_iris import build_clock_timestamp
from syncd.verify.log_replay import LogReplayer
from tests.simulation.log import DATE, MEMBER
from tests.transforms.helpers import create_feed


def compute_states(transactions):
    """The data after each number of transactions."""
    states = [frozenset()]
    for rows in transactions:
        data = set(states[-1])
        for op, *quad in rows:
            named = tuple(term.replace("<_:", f"<{DEFAULT_SKOLEM_BASE}") for term in quad)
            (data.add if op == "A" else data.discard)(named)
        states.append(data)
    return states


class IdentityTransform:
    def __init__(self, world):
        self._log = world.log
        self._states = compute_states(rows * commits for rows, commits in world.log.transactions)

    def matches_log(self, data, count):
        return data == self._states[count]

    def build_reader(self, cursor, number):
        return TransactionReader(self._log)

    def verify_replay(self, writer):
        pass

    def simulate_crash(self, states, number):
        pass

    def close(self):
        pass


class VersioningTransform:
    """The store must equal one uninterrupted pass over the log, with the times that it holds.

    Each writer has a skewed clock of its own, which may step back, and usually its own state
    directory.
    """

    def __init__(self, world):
        self._world = world
        self._directory = TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None)
        self._shares_directory = world.rng.random() < 0.3
        self._wrap = partial(
            VersionObjectCreator,
            member_type=MEMBER,
            date_observed_property=f"<{DATE}>" if world.dated else None,
            keep_state=world.rng.random() < 0.5,
            keep_versions=world.rng.choice([None, None, 2]),
        )
        self._digests = [digest_key(world.log.create_position(end).key) for end in world.log.ends]
        self._expected = {}

    def matches_log(self, data, count):
        quads = self._world.store.quads
        times = decode_times(o for _, p, o, _ in quads if p.startswith("<urn:syncd:times:"))
        key = tuple(times.get(digest) for digest in self._digests[:count])
        if key not in self._expected:
            self._expected[key] = self._compute_expected(key)
        return data == self._expected[key]

    def _compute_expected(self, times):
        """A change whose time is not recorded gets a version in 1970, which no store has."""
        output, index = TransactionCollector(), MemoryIndex()
        creator = self._wrap(output, index=index)
        for (rows, commits), milliseconds in zip(self._world.log.transactions, times, strict=False):
            index.get_timestamp = partial(build_clock_timestamp, milliseconds or 0)
            creator.txn_begin()
            creator.rows(rows * commits)
            creator.txn_commit()
        return compute_states(output.transactions)[-1]

    def build_reader(self, cursor, number):
        world = self._world
        skew = world.rng.uniform(-3600, 3600)
        index = VersionIndex(self._get_state_directory(number), durable=False)
        wrapper = partial(self._wrap, index=index)
        return create_feed(world.log, wrapper, index, cursor, lambda: 1.8e9 + world.now + skew)

    def verify_replay(self, writer):
        """The replay of `verify`, with no state directory, must leave nothing to repair."""
        writer.pipeline, writer.release_lock = writer.build_pipeline(), lambda: None
        transactions = list(LogReplayer(writer.pipeline, DeadLetterFile()).replay_applied())
        writer.simulate_crash()
        assert compute_states(transactions)[-1] == self._world.store.get_data_quads(), (
            "verify would repair"
        )

    def simulate_crash(self, states, number):
        states[0].close()  # Which commits nothing.
        if self._world.inject_fault("lost state directory"):
            shutil.rmtree(self._get_state_directory(number), ignore_errors=True)

    def _get_state_directory(self, number):
        return Path(self._directory.name, "shared" if self._shares_directory else str(number))

    def close(self):
        self._directory.cleanup()


class TransactionCollector(TransactionalChanges):
    def __init__(self):
        super().__init__()
        self.transactions = []

    def on_commit(self, rows):
        self.transactions.append(rows)
