"""`--to kafka://BROKER/TOPIC`, against a real broker."""

import os
import subprocess
from contextlib import closing
from uuid import uuid4

import pytest

from syncd import Replicator
from syncd.replication.log_target import kafka as kafka_storage
from syncd.sources.kafka.source import KafkaSource
from syncd.sources.kafka.topic_client import TopicClient
from tests.replication.log_target.target_helpers import (
    assert_chain_valid,
    list_changes,
    write_patches,
)
from tests.servers.kafka import PASSWORD, USER, Kafka
from tests.support import SYNCD, build_patch, read_integer_objects, run_cli, run_remedy, wait_until

pytestmark = pytest.mark.interop


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("kafka")) as server:
        yield server


@pytest.fixture
def topic_name():
    return uuid4().hex


@pytest.fixture
def topic(kafka, topic_name):
    """The client of a new, empty topic."""
    url = kafka.create_topic(topic_name, config={"max.message.bytes": "20000"})
    with closing(TopicClient(url, {"group.id": "test"}, 30)) as client:
        yield client


def read_transactions(topic):
    source = KafkaSource(topic)
    entries = source.read_entries(source.locate_position(f"0:{topic.get_oldest_offset(0)}"))
    return [entry.transaction for entry in entries if entry.is_transaction]


def test_commands_on_a_topic(topic, log, store):
    def run_command(command, *arguments):
        return run_cli(command, log, "--to", topic.redacted_url, *arguments)

    large_literal = f'"{os.urandom(30_000).hex()}"'
    write_patches(log, "[A _:b P 1]", "[A S P 2]", f"[A S P {large_literal}]", "[D S P 2]")
    assert run_command("check").code == 0
    assert "[kafka-record-too-large]" in (result := run_command("sync")).err
    assert run_remedy(result, "skip").code == run_command("sync").code == 0
    assert run_command("verify").code == run_command("status").code == 0

    transactions = read_transactions(topic)
    assert list_changes(transactions) == ["A1", "A2", "D2"]
    assert_chain_valid(transactions)
    assert run_cli("sync", topic.redacted_url, "--to", store, "--until", "2999-01-01").code == 0
    assert read_integer_objects(store) == [1]


def test_checkpoint_outlives_retention_and_a_trimmed_cursor_halts(
    kafka, topic, topic_name, log, monkeypatch
):
    monkeypatch.setattr(kafka_storage, "_CHECKPOINT_PART_SIZE", 300)
    target = {
        "location": f"{kafka.secure_url}/{topic_name}",
        "auth": {"user": USER, "password": PASSWORD},
        "tls": {"ca-file": kafka.ca_file},
    }
    replicator = Replicator(log, target)
    for number in (1, 2, 3):
        first_offset = topic.get_head_offset(0)
        write_patches(log, f"[A S P {number}]")
        replicator.sync()
        kafka.trim_topic(topic_name, first_offset)
    assert list_changes(read_transactions(topic)) == ["A3"]
    arguments = (log, "--to", topic.redacted_url)
    assert "[target-incomplete]" in run_cli("verify", *arguments).err
    (log / "1.rdfp").write_text(build_patch("[A S P 7]"))
    assert "1.rdfp" in run_cli("sync", *arguments).err

    kafka.trim_topic(topic_name, topic.get_head_offset(0))
    assert "[target-cursor-trimmed]" in (result := run_cli("sync", *arguments)).err
    assert run_remedy(result, "reset").code == run_cli("seek", *arguments, "--at", "end").code == 0
    write_patches(log, "[A S P 4]")
    assert run_cli("sync", *arguments).code == 0
    assert list_changes(read_transactions(topic)) == ["A4"]
    assert "[target-cursor-trimmed]" in run_cli("sync", *arguments, "--name", "other").err


def test_killed_and_racing_writers_append_each_transaction_once(topic, log, capfd):
    (log / "1.rdfp").write_text("".join(build_patch(f"[A S P {n}]") for n in range(200)))
    command = [SYNCD, "sync", log, "--to", topic.redacted_url, "--batch-size", "4"]
    writers = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]
    try:
        wait_until(lambda: topic.get_head_offset(0) > 20)
        for writer in writers[:2]:
            writer.kill()
            writers.append(subprocess.Popen(command, stdout=subprocess.DEVNULL))
        assert [writer.wait(90) for writer in writers[2:]] == [0, 0]
    finally:
        for writer in writers:
            writer.kill()
            writer.wait()
    transactions = read_transactions(topic)
    assert list_changes(transactions) == [f"A{n}" for n in range(200)]
    assert_chain_valid(transactions)
    assert "|FATAL|" not in capfd.readouterr().err  # librdkafka's own log of a fenced producer.


@pytest.mark.parametrize("options", [{"partitions": 2}, {"config": {"cleanup.policy": "compact"}}])
def test_unsuitable_topic_is_refused(kafka, topic_name, log, options):
    write_patches(log, "[A S P 1]")
    result = run_cli("sync", log, "--to", kafka.create_topic(topic_name, **options))
    assert "[kafka-target-unsuitable]" in result.err
