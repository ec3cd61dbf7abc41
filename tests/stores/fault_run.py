"""Real syncd processes and a real server, with faults injected between and into them."""

import random
import re
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from syncd.replication.cursor import StoreCursor
from syncd.stores.registry import open_store
from tests.proxy import Proxy, Response
from tests.servers.virtuoso import Virtuoso
from tests.support import SYNCD, read_quads

FAULT_COUNT = 200
SERVER_KILL_COUNT = 4

_DEFAULT_GRAPH = "<urn:default>"
_NUMBERS = " ".join(map(str, range(70)))
_SLOW_NO_OP = (
    " ;\nINSERT { GRAPH <urn:never> { <urn:never> <urn:never> ?a } } WHERE { "
    + "".join(f"VALUES ?{name} {{ {_NUMBERS} }} " for name in "abc")
    + "FILTER(?a + ?b + ?c < 0) }"
).encode()


class ModelLog:
    """Patches over few quads, so that an out-of-order write is visible, and the data after each."""

    def __init__(self, directory, rng, default_graph):
        self.directory = directory
        self._rng = rng
        self._default_graph = default_graph
        self._file_count = 0
        self.head = frozenset()
        self.states = {"start": self.head}

    def append_patch(self, transactions):
        self._file_count += 1
        name, text, state = f"patch-{self._file_count}.rdfp", "", set(self.head)
        self.states[f"{name}@0"] = self.head
        for _ in range(transactions):
            text += "TX .\n"
            for _ in range(self._rng.randint(1, 30)):
                op = self._rng.choice("AD")
                s = self._rng.choice(["<urn:s1>", "<urn:s2>", "<_:b1>", "<_:b2>"])
                o = f'"{self._rng.randrange(12)}"'
                g = self._rng.choice(["", "<urn:g1>", "<urn:g2>"])
                text += f"{op} {s} <urn:p> {o} {g} .\n"
                quad = (s.replace("_:", "urn:syncd:genid:"), "<urn:p>", o, g or self._default_graph)
                (state.add if op == "A" else state.discard)(quad)
            text += "TC .\n"
            self.head = self.states[f"{name}@{len(text.rstrip())}"] = frozenset(state)
        (self.directory / name).write_text(text)


class FaultRun:
    def __init__(self, server, directory, seed=1):
        self.server = server
        self.faults = Counter()
        self.observations = Counter()
        self._rng = random.Random(seed)
        self._no_rollback = isinstance(server, Virtuoso)
        default_graph = _DEFAULT_GRAPH if self._no_rollback else ""
        self.log = ModelLog(directory, random.Random(seed), default_graph)
        self._options = ["--name", "faults", "--batch-size", "25"]
        self._options += ["--default-graph", default_graph] if default_graph else []
        self._proxy = Proxy(server.url)
        self._proxy.intercept = self._intercept_request
        self._writers = []
        self._delayed_requests = []
        self._background = ThreadPoolExecutor(32)
        self._tasks = []
        self._idle_condition = threading.Condition()
        self._active_request_count = 0
        self._restarting = threading.Lock()
        self._injecting = True
        self._violations = []

    def run_scenario(self):
        with self._proxy, self._background:
            while (
                self.faults.total() < FAULT_COUNT or self.faults["kill server"] < SERVER_KILL_COUNT
            ):
                self.log.append_patch(24)
                self._run_round(writers=self._rng.choice((1, 2)))
            self._injecting = False
            self._run_round(writers=1)
            while self._delayed_requests:
                self._forward_request(self._delayed_requests.pop())
            assert self._run_round(writers=1) == [0]
        for task in self._tasks:
            task.result()
        assert self._check_invariant() == 1
        assert not self._violations
        assert read_quads(self.server.url) == self.log.head

    def _run_round(self, writers):
        self.observations["rounds with two writers"] += writers == 2
        command = [SYNCD, "sync", self.log.directory, "--to", self._proxy.url, *self._options]
        self._writers = [
            subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
            for _ in range(writers)
        ]
        try:
            for writer in self._writers:
                errors = writer.communicate(timeout=300)[1]
                assert writer.returncode in (0, 75, -9), errors
        finally:
            for writer in self._writers:
                writer.kill()
        self._check_invariant()
        assert not self._violations, self._violations[0]
        return [writer.returncode for writer in self._writers]

    def _check_invariant(self):
        """Wait until the server is idle and check the guarantee. Return the record count."""
        with self._idle_condition, closing(open_store(self.server.url)) as store:
            assert self._idle_condition.wait_for(lambda: not self._active_request_count, 300)
            records, data = StoreCursor(store, "faults").read_records(), read_quads(self.server.url)
            if len(records) > 1:
                self.observations["idle points under repair"] += 1
            else:
                self.observations["idle points compared"] += 1
                position = (
                    records[0].position.display_name if records and records[0].position else "start"
                )
                if data != self.log.states[position]:
                    self._violations.append((position, data ^ self.log.states[position]))
            return len(records)

    @contextmanager
    def _track_request(self):
        with self._idle_condition:
            self._active_request_count += 1
        try:
            yield
        finally:
            with self._idle_condition:
                self._active_request_count -= 1
                self._idle_condition.notify_all()

    def _forward_request(self, request):
        with self._track_request():
            return self._proxy.forward_request(request)

    def _run_in_background(self, function, *arguments):
        self._tasks.append(task := self._background.submit(function, *arguments))
        return task

    def _intercept_request(self, request):
        if self._delayed_requests and self._rng.random() < 0.2:
            self._run_in_background(self._forward_request, self._delayed_requests.pop(0))
        fault = self._injecting and self._choose_fault(request)
        if not fault:
            return self._forward_request(request)
        self.faults[fault] += 1
        response = getattr(self, f"_{fault.replace(' ', '_')}")(request)
        # Waiting for an idle server would keep the retry from overlapping a slow request.
        if fault != "inject slow commit":
            self._run_in_background(self._check_invariant).result()
        return response

    def _choose_fault(self, request):
        # At the rate of other updates, most faults would hit the experiments and not the data.
        if not request.is_update or b"urn:syncd:probe" in request.body:
            faults = ["lose request", "lose response", "inject gateway error"]
            return self._rng.random() < 0.05 and self._rng.choice(faults)
        if self._rng.random() > 0.45:
            return None
        if (
            self.faults.total()
            > (self.faults["kill server"] + 0.5) * FAULT_COUNT / SERVER_KILL_COUNT
        ):
            return "kill server"
        weights = {
            "lose request": 2,
            "lose response": 4,
            "inject gateway error": 1,
            "inject late commit": 3,
            "inject slow commit": 2,
            "duplicate request": 2,
            "kill syncd": 2,
            "inject partial failure": 3 * self._no_rollback,
        }
        return self._rng.choices(list(weights), list(weights.values()))[0]

    def _lose_request(self, request):
        return None

    def _lose_response(self, request):
        self._forward_request(request)

    def _inject_gateway_error(self, request):
        self._forward_request(request)
        return Response(504)

    def _inject_late_commit(self, request):
        self._delayed_requests.append(request)

    def _inject_slow_commit(self, request):
        """It passes its guard at once, and commits when its retry may have overtaken it."""
        self._run_in_background(
            self._forward_request, request._replace(body=request.body + _SLOW_NO_OP)
        )

    def _duplicate_request(self, request):
        self._run_in_background(self._forward_request, request)
        return self._forward_request(request)

    def _inject_partial_failure(self, request):
        operations = re.split(rb" ;\n(?=INSERT|DELETE)", request.body)
        operations.insert(self._rng.randrange(len(operations)), b"DROP GRAPH <urn:missing>")
        return self._forward_request(request._replace(body=b" ;\n".join(operations)))

    def _kill_syncd(self, request):
        self._rng.choice(self._writers).kill()
        return self._forward_request(request)

    def _kill_server(self, request):
        with self._track_request(), self._restarting:
            sending = self._run_in_background(self._proxy.forward_request, request)
            time.sleep(self._rng.uniform(0, 0.02))
            self.server.kill()
            response = sending.result()
            self.server.start()
        return response


def run_with_faults(kind, tmp_path, log):
    with kind(tmp_path / "server") as server:
        run = FaultRun(server, log)
        run.run_scenario()
    print(f"{kind.__name__}: {run.faults.total()} faults: {dict(run.faults)}")
    print(dict(run.observations))
    assert run.faults["kill syncd"] and run.faults["inject late commit"]
    assert (
        run.observations["rounds with two writers"]
        and run.observations["idle points compared"] > FAULT_COUNT / 4
    )
