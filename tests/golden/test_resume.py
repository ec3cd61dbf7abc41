"""A pipeline that format 1 stored resumes with exactly the rest of its log."""

import pytest

from tests.golden.generate import DELTA_LOG_ID, KAFKA_TIMESTAMP
from tests.servers.fake_delta import FakeDelta, FakeLog

FILE_SCENARIOS = [
    "single_file",
    "directory",
    "glob",
    "rotation",
    "dated_rotation",
    "gzip",
    "binary",
    "plain_rdf",
    "settings",
    "start_at",
    "seek",
    "snapshot_loading",
    "snapshot_finished",
    "snapshot_end",
    "diff",
    "halted",
    "versions_dated",
]


def assert_resumes(scenario):
    """The recorded counters show that no transaction was repeated or omitted."""
    scenario.repeat_command(scenario.commands["final"][0])
    ordering = {"urn:syncd:effectiveTime", "urn:syncd:sequence"}
    data = {quad for quad in scenario.read_data() if quad.predicate.value not in ordering}
    assert data == scenario.read_recorded_data("resumed.nq")
    assert not any(output["transactions"] for output in scenario.run_command("sync"))


@pytest.mark.slow
@pytest.mark.parametrize("name", FILE_SCENARIOS)
def test_file_pipeline_resumes(restore_scenario, name):
    scenario = restore_scenario(name)
    scenario.install_log("final")
    assert_resumes(scenario)


@pytest.mark.parametrize("name", ["directory", "plain_rdf", "snapshot_finished", "start_at"])
def test_verify_accepts_the_stored_data(restore_scenario, name):
    (output,) = restore_scenario(name).run_command("verify")
    assert output["equal"] and output["quads"] > 0


def test_rewritten_file_is_detected_by_a_stored_cursor(restore_scenario):
    scenario = restore_scenario("single_file")
    path = scenario.directory / "log" / "changes.rdfp"
    path.write_text(path.read_text().replace(" 119 ", " 911 "))
    scenario.run_command("sync", exit_code=65)
    assert scenario.read_data() == scenario.read_recorded_data("store.nq")


def test_delta_pipeline_resumes(restore_scenario, monkeypatch):
    scenario = restore_scenario("delta")
    scenario.install_log("final")
    patches = [
        (f"00000000-0000-4000-8000-{int(path.name):012}", path.read_text())
        for path in sorted(scenario.directory.glob("log/*"))
    ]
    with FakeDelta() as server:
        server.logs["golden"] = FakeLog("golden", DELTA_LOG_ID, patches)
        monkeypatch.setenv("GOLDEN_SOURCE", f"{server.url}/golden")
        assert_resumes(scenario)


@pytest.fixture(scope="module")
def kafka_server(tmp_path_factory):
    from tests.servers.kafka import Kafka

    with Kafka(tmp_path_factory.mktemp("kafka")) as server:
        yield server


@pytest.mark.interop
@pytest.mark.parametrize(("name", "partition_count"), [("kafka", 1), ("kafka_partitions", 2)])
def test_kafka_pipeline_resumes(restore_scenario, monkeypatch, kafka_server, name, partition_count):
    scenario = restore_scenario(name)
    scenario.install_log("final")
    url = kafka_server.create_topic(name, partition_count, {"retention.ms": "-1"})
    monkeypatch.setenv("GOLDEN_SOURCE", url)
    producer = kafka_server.create_producer()
    for path in sorted(scenario.directory.glob("log/*")):
        producer.produce(
            name,
            path.read_bytes(),
            partition=int(path.name) % partition_count,
            headers={"Content-Type": "application/rdf-patch"},
            timestamp=KAFKA_TIMESTAMP + int(path.name),
        )
        producer.flush()
    assert_resumes(scenario)
