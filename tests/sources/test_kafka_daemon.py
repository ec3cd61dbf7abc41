"""`syncd run` processes on a real broker: rebalances, crashes and outages."""

import json
import subprocess
import threading
from itertools import count

import pytest

from tests.proxy import Proxy
from tests.support import SYNCD, build_patch, read_integer_objects, run_cli, wait_until

pytestmark = pytest.mark.interop


class Daemon:
    """Has its own state directory, as if on its own machine."""

    def __init__(self, directory, pipeline):
        directory.mkdir()
        self.config, self._log = directory / "syncd.yaml", directory / "log"
        self.config.write_text(json.dumps({"state-dir": "state", "pipelines": [pipeline]}))
        with self._log.open("wb") as log:
            self.process = subprocess.Popen([SYNCD, "run", "--config", self.config], stderr=log)

    def read_events(self, name):
        lines = self._log.read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if event["event"] == name]

    @property
    def assigned_partitions(self):
        return {
            partition
            for last_value in self.read_events("partitions_held")[-1:]
            for partition in last_value["partitions"]
        }

    @property
    def written_partitions(self):
        return {int(event["position"].split(":")[0]) for event in self.read_events("batch_applied")}


class Writer:
    """Each record deletes the one before it in its partition, so a loss or a repeat shows."""

    def __init__(self, kafka, name):
        self._kafka, self._name = kafka, name
        self._last = {}

    def send_records(self, partitions, records=1):
        for partition in partitions:
            last_value = self._last.get(partition, partition * 10_000)
            patches = [
                build_patch(f"[D S P {n} / A S P {n + 1}]")
                for n in range(last_value, last_value + records)
            ]
            self._kafka.send_records(self._name, patches, partition=partition)
            self._last[partition] = last_value + records

    def wait_until_replicated(self, target):
        return wait_until(lambda: read_integer_objects(target) == sorted(self._last.values()), 60)


@pytest.fixture
def writer(kafka, name):
    return Writer(kafka, name)


@pytest.fixture
def start_daemon(kafka, name, tmp_path):
    daemons = []

    def start_daemon(target, batch_size=10_000, **source):
        source = {"location": f"{kafka.url}/{name}", **source}
        pipeline = {"source": source, "target": target, "poll": "100ms", "batch-size": batch_size}
        daemons.append(Daemon(tmp_path / f"daemon-{len(daemons)}", pipeline))
        return daemons[-1]

    yield start_daemon
    for daemon in daemons:
        daemon.process.kill()
        daemon.process.wait()


def test_partitions_follow_rebalances(kafka, name, writer, start_daemon, oxigraph):
    kafka.create_topic(name, 4)
    timing = {"session.timeout.ms": 4000, "topic.metadata.refresh.interval.ms": 1000}

    def start_member():
        return start_daemon(oxigraph.url, batch_size=4, partitions="independent", kafka=timing)

    def is_shared_by(*daemons, partitions):
        writer.send_records(range(partitions))  # Writes continue during the rebalance.
        assignments = [daemon.assigned_partitions for daemon in daemons]
        return all(assignments) and sorted(
            partition for assignment in assignments for partition in assignment
        ) == [*range(partitions)]

    first = start_member()
    writer.send_records(range(4), 10)
    assert writer.wait_until_replicated(oxigraph.url)

    second = start_member()
    wait_until(lambda: is_shared_by(first, second, partitions=4), 60)
    writer.send_records(range(4), 10)
    assert writer.wait_until_replicated(oxigraph.url)
    wait_until(lambda: second.written_partitions == second.assigned_partitions)
    assert run_cli("status", "--config", second.config).code == 0

    kafka.add_partitions(name, 6)
    wait_until(lambda: is_shared_by(first, second, partitions=6), 60)
    assert writer.wait_until_replicated(oxigraph.url)

    writer.send_records(range(6), 30)
    first.process.kill()
    writer.send_records(range(6))
    assert writer.wait_until_replicated(oxigraph.url)
    assert second.assigned_partitions == set(range(6))
    assert first.read_events("standby_took_over") == second.read_events("standby_took_over") == []
    second.process.terminate()
    assert second.process.wait(30) == 0


def test_replicas_each_get_every_partition(kafka, name, writer, start_daemon, oxigraph, store):
    kafka.create_topic(name, 2)
    replicas = [
        start_daemon(target, partitions="independent") for target in (oxigraph.url, str(store))
    ]
    wait_until(lambda: all(replica.assigned_partitions == {0, 1} for replica in replicas), 60)
    writer.send_records(range(2), 3)
    assert writer.wait_until_replicated(oxigraph.url)
    wait_until(lambda: replicas[1].written_partitions == {0, 1})
    assert writer.wait_until_replicated(store)


@pytest.mark.parametrize("request_outcome", ["lost", "applied", "late"])
def test_daemon_recovers_from_kill_during_batch(
    kafka, name, writer, start_daemon, oxigraph, request_outcome
):
    """The daemon is killed while its third batch is in flight."""
    kafka.create_topic(name)
    writer.send_records([0], 100)
    batches, in_flight, is_intercepted = count(1), [], threading.Event()

    def intercept_third_batch(request):
        if request.is_update and b"<urn:s>" in request.body and next(batches) == 3:
            in_flight.append(request)
            is_intercepted.set()
            killed_daemon.process.wait()
            return None
        return proxy.forward_request(request)

    with Proxy(oxigraph.url) as proxy:
        proxy.intercept = intercept_third_batch
        killed_daemon = start_daemon(proxy.url, batch_size=20)
        assert is_intercepted.wait(60)
        killed_daemon.process.kill()
        killed_daemon.process.wait()
        if request_outcome == "applied":
            proxy.forward_request(*in_flight)
        applied_count = 30 if request_outcome == "applied" else 20
        assert read_integer_objects(oxigraph.url) == [applied_count]
        restarted_daemon = start_daemon(proxy.url, batch_size=20)
        wait_until(
            lambda: (
                "0:100"
                in [event["position"] for event in restarted_daemon.read_events("batch_applied")]
            ),
            60,
        )
        if request_outcome == "late":
            proxy.forward_request(*in_flight)
    assert read_integer_objects(oxigraph.url) == [100]
    assert (
        sum(event["transactions"] for event in restarted_daemon.read_events("batch_applied"))
        == 100 - applied_count
    )


def test_daemon_recovers_from_a_broker_crash(kafka, name, writer, start_daemon, oxigraph):
    kafka.create_topic(name, 2)
    daemon = start_daemon(oxigraph.url, partitions="independent")
    writer.send_records(range(2), 3)
    assert writer.wait_until_replicated(oxigraph.url)
    kafka.kill()
    wait_until(lambda: daemon.read_events("pipeline_retrying"), 60)
    kafka.start()
    writer.send_records(range(2), 3)
    assert writer.wait_until_replicated(oxigraph.url)
    wait_until(lambda: daemon.assigned_partitions == {0, 1}, 60)
