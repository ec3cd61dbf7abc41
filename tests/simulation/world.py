"""One seeded run: writers, a store, a network that misbehaves, and the checks."""

import random
import secrets
from concurrent.futures import Future
from contextlib import suppress
from unittest import mock

from syncd import background_request
from syncd.errors import DataError, OutcomeUnknown, TryLater, Unavailable
from syncd.position import get_sort_key
from syncd.replication import cursor_operations
from syncd.replication.cursor import StoreCursor
from syncd.replication.cursor_record import CursorRecord
from syncd.replication.pipeline import Pipeline, StepResult
from syncd.replication.sparql.target import SparqlOptions, SparqlTarget
from syncd.replication.standby import Standby
from tests.simulation.log import GrowingLog, generate_transactions
from tests.simulation.stores import CURSOR, ModelStore, Request
from tests.simulation.transforms import IdentityTransform, VersioningTransform

KINDS = ("fuseki", "oxigraph", "virtuoso", "rdf4j")


class Crash(BaseException):
    pass


def run_request_inline(send_request):
    """Replace the request thread, which would only slow the simulation down."""
    future = Future()
    try:
        future.set_result(send_request())
    except TryLater as error:
        future.set_exception(error)
    return future


def run_simulation(seed):
    """Return the injected faults. Raise AssertionError if the guarantee is violated."""
    rng = random.Random(seed)
    with (
        mock.patch.object(secrets, "token_hex", lambda size: rng.randbytes(size).hex()),
        mock.patch.object(background_request, "_submit_request", run_request_inline),
    ):
        world = Simulation(rng, KINDS[seed % 4], versioned=seed // 4 % 3 == 0)
        try:
            world.run_actions()
        finally:
            world.close()
    return world.faults


class Simulation:
    def __init__(self, rng, kind, versioned):
        self.rng = rng
        self.store = ModelStore(kind)
        self.now = 0.0
        # At the lowest rate, a follower continues its last commit, or a chain, after any delay.
        self.clock_rate = rng.choice([1e-2, 1e-5])
        self.fault_rate = rng.choice([0.03, 0.1, 0.2])
        self.faults = []
        self.writers = [Writer(self, number) for number in range(rng.choice([1, 2, 2]))]
        self.dated = rng.random() < 0.5
        self.log = GrowingLog(generate_transactions(rng, self.dated), self.maybe_crash)
        if rng.random() < 0.3:  # A backlog lets requests form chains.
            self.log.written = self.log.ends[-2]
        self.transform = (VersioningTransform if versioned else IdentityTransform)(self)
        self.delayed_requests = []
        self.running = []
        self.backup = set()
        self.sent = set()
        self.may_seek = not versioned and rng.random() < 0.3
        self.seek_position = None
        self.forbidden = set()

    def run_actions(self):
        for _ in range(60):
            self.run_random_action()
            self.check_invariants()
        self.fault_rate, self.log.written = 0, len(self.log.data)
        while self.delayed_requests or self.running:
            self.finish_late_request()
            self.check_invariants()
        self.run_until_converged()
        self.transform.verify_replay(Writer(self, number=2))

    def run_until_converged(self):
        for _ in range(200):
            self.now += 1
            outcomes = [writer.step_pipeline() for writer in self.writers]
            self.check_invariants()
            if (
                set(outcomes) <= {StepResult.IDLE, StepResult.STANDBY}
                and len(self.store.list_records()) == 1
            ):
                position = CursorRecord.from_literal(self.store.list_records()[0]).position
                if self.log.count_entries_before(position) == len(self.log.ends):
                    return
        raise AssertionError("the store did not catch up once the faults had stopped")

    def check_invariants(self):
        records, data = self.store.list_records(), self.store.get_data_quads()
        if self.seek_position:
            assert not self.forbidden & {quad[0] for quad in data}, "a seek was undone"
        elif len(records) <= 1:
            count = (
                self.log.count_entries_before(CursorRecord.from_literal(records[0]).position)
                if records
                else 0
            )
            assert self.transform.matches_log(data, count), (
                f"the store is not the log up to {count}"
            )

    def run_random_action(self):
        random_value = self.rng.random()
        self.now += self.rng.expovariate(0.2)
        if random_value < 0.55:
            self.rng.choice(self.writers).step_pipeline()
        elif random_value < 0.75:
            self.log.written = min(self.log.written + self.rng.randrange(500), len(self.log.data))
        elif random_value < 0.9:
            self.finish_late_request()
        elif random_value < 0.94:
            self.backup = set(self.store.quads)
        elif random_value < 0.96 and not self.seek_position:
            self.faults.append("restore")
            self.store.quads, self.running = set(self.backup), []
        elif random_value < 0.98:
            self.maybe_seek()

    def read_clock(self):
        return self.now * self.clock_rate

    def inject_fault(self, fault):
        if is_injected := self.rng.random() < self.fault_rate:
            self.faults.append(fault)
        return is_injected

    def inject_overlap(self):
        """A run has one seek at most, so it gets more chances to cross a request with data."""
        attempt_count = 6 if self.may_seek and self.store.get_data_quads() else 1
        return any(self.inject_fault("overlapped commit") for _ in range(attempt_count))

    def maybe_crash(self):
        if self.rng.random() < 0.3 and self.inject_fault("crash"):
            raise Crash

    def interleave_actions(self):
        """Anything may happen between two calls of one writer."""
        self.maybe_crash()
        while self.inject_fault("interleaving"):
            self.run_random_action()
            self.check_invariants()

    def finish_late_request(self):
        late = self.rng.choice([self.delayed_requests, self.running])
        if late:
            request = late.pop(self.rng.randrange(len(late)))
            if late is self.running:
                self.finish_running_request(request)
            else:
                with suppress(TryLater):
                    self.execute_request(request)

    def finish_running_request(self, request):
        writes = request.writes
        if self.store.is_read_committed and not self.store.is_guard_satisfied(request):
            # The guard was deleted while the request ran, so later operations missed it.
            writes = writes[: self.rng.randint(1, len(writes))]
        self.store.apply_writes(writes)

    def execute_request(self, request, has_client=False):
        store = self.store
        if not store.is_guard_satisfied(request):
            if request.fails_if_stale:
                raise OutcomeUnknown("the guard failed")
        elif store.overlaps and any(self.inject_fault("slow commit") for _ in range(2)):
            self.running.append(request)
            raise OutcomeUnknown("timed out")
        elif store.overlaps and has_client and self.inject_overlap():
            self.running.append(request)
            for _ in range(self.rng.randrange(4)):
                self.run_random_action()
                self.check_invariants()
            self.maybe_seek()
            if any(running is request for running in self.running):
                self.running = [running for running in self.running if running is not request]
                self.finish_running_request(request)
        elif not store.dialect.rolls_back and any(self.inject_fault("partial") for _ in range(2)):
            store.apply_writes(request.writes[: self.rng.randrange(len(request.writes))])
            raise OutcomeUnknown("failed midway")
        else:
            store.apply_writes(request.writes)

    def maybe_seek(self):
        """What an operator seeks past, and was not yet sent, must never reach the store."""
        ends = [end for end in self.log.ends if end <= self.log.written]
        if not ends or not self.may_seek or self.seek_position:
            return
        self.faults.append("seek")
        self.seek_position = self.log.create_position(ends[-1])
        self.repeat_seek()
        self.forbidden = {f"<urn:transaction:{n}>" for n in range(len(ends))} - self.sent

    def repeat_seek(self):
        rate, self.fault_rate = self.fault_rate, 0
        cursor_operations.seek_cursor(Writer(self).build_pipeline(), self.seek_position)
        self.fault_rate = rate

    def close(self):
        for writer in self.writers:
            writer.simulate_crash()
        self.transform.close()


class Writer:
    """A syncd process, and its end of the network."""

    name = "the simulated store"
    is_exclusive = False

    def __init__(self, world, number=0):
        self.world = world
        self.number = number
        self.dialect = world.store.dialect
        self.pipeline = None
        self.stepping = False
        self.last_read_records = []

    def build_pipeline(self):
        world, cursor = self.world, StoreCursor(self, "log")
        options = SparqlOptions(batch_size=world.rng.choice([1, 4, 8, 100]))
        standby = Standby(clock=lambda: world.now) if world.rng.random() < 0.5 else None
        reader = world.transform.build_reader(cursor, self.number)
        target = SparqlTarget(self, cursor, options)
        prefetch_rows = world.rng.choice([0, 0, 4])
        return Pipeline(
            "log",
            reader,
            target,
            standby=standby,
            clock=world.read_clock,
            min_prefetch_rows=prefetch_rows,
        )

    def step_pipeline(self):
        if self.stepping:
            return None
        self.stepping, self.pipeline = True, self.pipeline or self.build_pipeline()
        self.pipeline.statistics.count_batch = self.check_reported_batch
        try:
            outcome = self.pipeline.run_step()
            assert self.world.store.has_stored_records(self.pipeline.records), (
                "a write was wrongly taken as done"
            )
            return outcome
        except TryLater:
            pass
        except Crash:
            self.simulate_crash()
        except DataError as error:
            assert error.code == "epoch-conflict", error
            self.world.repeat_seek()
        finally:
            self.stepping = False
        return None

    def check_reported_batch(self, batch):
        """A batch is reported only after a read that shows a record at or beyond its end."""
        end_key = get_sort_key(batch.end)
        assert any(record.sort_key >= end_key for record in self.last_read_records), (
            "a batch was wrongly taken as done"
        )

    def simulate_crash(self):
        if self.pipeline:
            self.world.transform.simulate_crash(
                self.pipeline.transaction_reader.states, self.number
            )
        self.pipeline = None

    def select(self, query):
        self.world.interleave_actions()
        rows = self.world.store.select(query)
        self.world.interleave_actions()
        if self.world.inject_fault("torn read"):
            raise Unavailable("the response was truncated")
        if CURSOR in query:
            self.last_read_records = [CursorRecord.from_literal(row["o"]) for row in rows]
        return rows

    def update(self, update):
        world, request = self.world, Request.from_update(update)
        world.interleave_actions()
        if world.inject_fault("refused connection"):
            raise Unavailable("cannot connect")
        world.sent.update(quad[0] for _, quads in request.writes for quad in quads)
        background_request.notify_request_sent()
        if world.inject_fault("lost request"):
            raise OutcomeUnknown("timed out")
        if world.inject_fault("false success"):
            return
        if world.inject_fault("early success"):
            world.delayed_requests.append(request)
            return
        if world.inject_fault("late request"):
            world.delayed_requests.append(request)
            raise OutcomeUnknown("timed out")
        world.execute_request(request, has_client=True)
        world.check_invariants()
        if world.inject_fault("lost response"):
            raise OutcomeUnknown("connection reset")
