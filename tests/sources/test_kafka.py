"""Kafka's particulars, against a real broker."""

import json
from contextlib import closing
from io import BytesIO

import pytest

from syncd.config.loader import validate_settings
from syncd.config.settings import PipelineSettings
from syncd.config.source_factory import open_sources
from syncd.errors import DataError, Unavailable, UsageError
from syncd.formats.patch_thrift.writer import RDFChangesWriterBinary
from syncd.formats.registry import read_events, send_events
from syncd.sources.partitions import PartitionCountChangedError
from tests.servers.kafka import PASSWORD, PATCH, USER
from tests.support import (
    build_patch,
    format_integer,
    read_integer_objects,
    read_quads,
    run_cli,
    run_remedy,
    wait_until,
)

pytestmark = pytest.mark.interop

INDEPENDENT = ("--partitions", "independent")


def build_additions(*item):
    return [build_patch(f"[A S P {number}]") for number in item]


def open_topic_sources(url, **source):
    fields = {"source": {"location": url, **source}, "target": "unused"}
    return list(open_sources(validate_settings(PipelineSettings, fields), False).values())


@pytest.fixture
def run_sync(kafka, name, store):
    return lambda *options: run_cli("sync", f"{kafka.url}/{name}", "--to", store, *options)


def test_each_content_type_is_parsed(kafka, name, run_sync, store):
    kafka.create_topic(name)
    binary = BytesIO()
    send_events(
        read_events([build_patch("[A S P 2 / D S P 0]").encode()]),
        RDFChangesWriterBinary(binary),
        "",
    )
    json_ld = {"@id": "urn:s", "urn:p": 7}
    xml = (
        '<RDF xmlns="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:r="http://www.w3.org/1999/'
        '02/22-rdf-syntax-ns#" xmlns:u="urn:"><Description r:about="urn:s"><u:p r:datatype='
        '"http://www.w3.org/2001/XMLSchema#integer">8</u:p></Description></RDF>'
    )
    for content_type, value in [
        ("Application/RDF-Patch; charset=utf-8", build_patch("A S P 0 / A S P 1")),
        ("application/rdf-patch+thrift", binary.getvalue()),
        (None, f"<urn:s> <urn:p> {format_integer(3)} <urn:g> ."),
        ("application/octet-stream", f"<urn:s> <urn:p> {format_integer(4)} .\r\n"),
        ("text/turtle", "@prefix u: <urn:> . u:s u:p 5 ."),
        (PATCH, None),
        (PATCH, b""),
        ("application/trig", "<urn:g> { <urn:s> <urn:p> 6 }"),
        ("application/ld+json", json.dumps(json_ld)),
        ("application/rdf+xml", xml),
    ]:
        kafka.send_records(name, [value], content_type)
    result = run_sync("--json")
    assert (result.json["error"], result.json["position"]) == (None, "0:10")
    assert read_integer_objects(store) == [1, 2, 3, 4, 5, 6, 7, 8]


def test_blank_node_labels_span_patches_but_not_documents(kafka, name, run_sync, store):
    kafka.create_topic(name)
    kafka.send_records(name, ["_:b <urn:p> 1 ."] * 2, "text/turtle")
    kafka.send_records(name, [build_patch("[A _:b P 2]"), build_patch("[D _:b P 2]")])
    run_sync()
    first = read_quads(store)
    assert read_integer_objects(store) == [1, 1]
    run_cli("seek", f"{kafka.url}/{name}", "--to", store, "--at", "start")
    assert run_sync("--json").json["transactions"] == 4
    assert read_quads(store) == first


@pytest.mark.parametrize(
    ("content_type", "value", "cause"),
    [
        (PATCH, build_patch("[A S P]"), "requires 3 or 4 terms"),
        (PATCH, build_patch("TX / A S P 2"), "has no TC"),
        (None, build_patch("[A S P 2]"), "no Content-Type"),
        ("application/sparql-update", "DROP ALL", "unknown Content-Type"),
        ("text/turtle", "<urn:s> <urn:p> 2 . <urn:s> {", "line 1"),
    ],
    ids=["bad row", "unfinished", "no type", "other type", "bad Turtle"],
)
def test_poison_record_halts_until_skipped(
    kafka, name, run_sync, store, content_type, value, cause
):
    kafka.create_topic(name)
    kafka.send_records(name, build_additions(1))
    kafka.send_records(name, [value], content_type)
    kafka.send_records(name, build_additions(3))
    halt_result = run_sync()
    assert (
        halt_result.code == 65
        and "partition 0, offset 1" in halt_result.err
        and cause in halt_result.err
    )
    assert read_integer_objects(store) == [1]
    assert run_remedy(halt_result, "skip").code == 0
    assert (run_sync().code, read_integer_objects(store)) == (0, [1, 3])


def test_only_committed_records_are_read(kafka, name, run_sync, store):
    url = kafka.create_topic(name)
    producer = kafka.create_producer({"transactional.id": name})
    producer.init_transactions(60)

    def begin_transaction(number):
        producer.begin_transaction()
        producer.produce(name, *build_additions(number), headers={"Content-Type": PATCH})
        producer.flush()

    with closing(open_topic_sources(url)[0]) as log:

        def sync_to_head(head):
            wait_until(lambda: log.measure_lag(None).head == head)
            result = run_sync("--json").json
            assert (result["error"], result["position"]) == (None, head)
            return result["transactions"]

        begin_transaction(1)
        producer.commit_transaction()
        begin_transaction(2)
        kafka.send_records(name, build_additions(3))
        assert (sync_to_head("0:2"), read_integer_objects(store)) == (1, [1])
        producer.abort_transaction()
        assert (sync_to_head("0:5"), read_integer_objects(store)) == (1, [1, 3])
        kafka.trim_topic(name, 5)  # The last marker's expiry loses nothing.
        begin_transaction(4)
        producer.commit_transaction()
        assert (sync_to_head("0:7"), read_integer_objects(store)) == (1, [1, 3, 4])


def test_gap_from_compaction_halts(kafka, name, run_sync, store):
    config = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "segment.ms": "1"}
    url = kafka.create_topic(name, config=config)
    producer = kafka.create_producer()

    def produce_record(key, number):
        producer.produce(name, *build_additions(number), key, headers={"Content-Type": PATCH})
        producer.flush()

    produce_record("a", 1)
    run_sync()
    for key, number in (("a", 2), ("a", 3), ("b", 4), ("c", 5)):
        produce_record(key, number)
    with closing(open_topic_sources(url, **{"ignore-gaps": True})[0]) as log:
        wait_until(lambda: next(log.read_entries(None)).position.display_name == "0:3", 60)
    halt_result = run_sync()
    assert (halt_result.code, read_integer_objects(store)) == (
        65,
        [1],
    ) and "offset 1 is not applied" in halt_result.err
    assert run_remedy(halt_result, "seek").code == 0
    assert (run_sync().code, read_integer_objects(store)) == (0, [1, 3, 4, 5])
    replica = store.with_name("replica")
    assert run_cli("sync", url, "--to", replica).code == 65
    assert run_cli("sync", url, "--to", replica, "--ignore-gaps").code == 0
    assert read_integer_objects(replica) == [3, 4, 5]


def test_transaction_gaps_in_a_compacted_topic_are_no_error(kafka, name, run_sync, store):
    kafka.create_topic(name, config={"cleanup.policy": "compact"})
    producer = kafka.create_producer({"transactional.id": name})
    producer.init_transactions(60)
    for values, commits in (([1], True), ([2, 3, 4], False), ([5], False), ([6, 7], True)):
        producer.begin_transaction()
        for value in build_additions(*values):
            producer.produce(name, value, "key", headers={"Content-Type": PATCH})
        producer.flush()
        (producer.commit_transaction if commits else producer.abort_transaction)()

    def is_caught_up():
        result = run_sync("--json").json
        assert result["error"] is None
        return result["position"] == "0:11"

    wait_until(is_caught_up)
    assert read_integer_objects(store) == [1, 6, 7]


@pytest.mark.parametrize("has_cursor", [True, False])
def test_records_lost_to_retention_halt(kafka, name, run_sync, store, has_cursor):
    kafka.create_topic(name)
    kafka.send_records(name, build_additions(0))
    if has_cursor:
        run_sync()
    kafka.send_records(name, build_additions(1, 2, 3))
    kafka.trim_topic(name, 3)
    halt_result = run_sync()
    assert halt_result.code == 65 and f"offsets {int(has_cursor)} to 2" in halt_result.err
    cleared = run_cli("reset", f"{kafka.url}/{name}", "--to", store, "--clear", "default", "--yes")
    assert (cleared.code, read_integer_objects(store)) == (65, [0] * has_cursor)
    assert run_remedy(halt_result, "seek").code == 0
    assert (run_sync().code, read_integer_objects(store)) == (0, [0] * has_cursor + [3])


def test_recreated_topic_is_rejected_after_the_cursor_record_expired(kafka, name):
    with closing(open_topic_sources(kafka.create_topic(name))[0]) as log:
        kafka.send_records(name, build_additions(1))
        position = log.locate_position("end")
        kafka.remove_topic(name)
        kafka.create_topic(name)
        kafka.send_records(name, build_additions(1, 2))
        kafka.trim_topic(name, 1)
        with pytest.raises(DataError, match="log-mismatch"):
            next(log.read_entries(position))


def test_topic_recreated_during_a_read_raises(kafka, name):
    records = [f"# {'x' * 100_000}\n{item}" for item in build_additions(1, 2)]
    with closing(open_topic_sources(kafka.create_topic(name))[0]) as log:
        kafka.send_records(name, records)
        entries = log.read_entries(None)
        next(entries)
        kafka.remove_topic(name)
        kafka.create_topic(name)
        kafka.send_records(name, records)
        with pytest.raises(Unavailable):
            next(entries)


def test_mistyped_topic_is_not_created(kafka, name, run_sync, store):
    for options in ((), INDEPENDENT):
        result = run_sync(*options)
        assert result.code == 78 and "topic does not exist" in result.err
    assert name not in kafka.create_producer().list_topics(timeout=30).topics
    assert not store.exists()


def test_several_partitions_are_refused_unless_independent(kafka, name, run_sync, store):
    url = kafka.create_topic(name, 3)
    kafka.send_records(name, [build_patch("[A _:b P 1]"), build_patch("[A _:b P 2]")], partition=0)
    kafka.send_records(name, [build_patch("[A _:b P 3]")], partition=2)
    rejection = run_sync()
    assert rejection.code == 78 and "3 partitions" in rejection.err and not store.exists()
    assert run_remedy(rejection, "sync").code == 0
    assert read_integer_objects(store) == [1, 2, 3] and len({s for s, *_ in read_quads(store)}) == 1
    assert run_cli("seek", url, "--to", store, *INDEPENDENT, "--at", "0:1").code == 0
    results = map(json.loads, run_sync(*INDEPENDENT, "--json").out.splitlines())
    assert [(item["name"], item["position"], item["transactions"]) for item in results] == [
        (f"{name}/0", "0:2", 1),
        (f"{name}/1", "start", 0),
        (f"{name}/2", "2:1", 0),
    ]


def test_halted_partition_blocks_no_other_and_can_be_skipped(kafka, name, run_sync, store):
    kafka.create_topic(name, 3)
    kafka.send_records(name, [build_patch("[A S P]"), *build_additions(1)], partition=1)
    kafka.send_records(name, build_additions(2), partition=2)
    halt_result = run_sync(*INDEPENDENT)
    assert (halt_result.code, read_integer_objects(store)) == (65, [2])
    assert run_remedy(halt_result, "skip").code == 0
    assert (run_sync(*INDEPENDENT).code, read_integer_objects(store)) == (0, [1, 2])


def test_prefilled_store_starts_at_given_offsets(kafka, name, run_sync, store):
    kafka.create_topic(name, 2)
    kafka.send_records(name, build_additions(1, 2), partition=0)
    kafka.send_records(name, build_additions(3, 4), partition=1)
    run_cli("sync", "-", "--to", store, stdin=build_patch("[A S P 0]").encode())
    assert run_sync(*INDEPENDENT, "--start-at", "0:1").code == 2
    assert (run_sync(*INDEPENDENT, "--start-at", "0:1,1:0").code, read_integer_objects(store)) == (
        0,
        [0, 2, 3, 4],
    )


def test_large_and_compressed_records(kafka, name, run_sync, store):
    kafka.create_topic(name, config={"max.message.bytes": 2**25})
    for number, codec in enumerate(("none", "gzip", "snappy", "lz4", "zstd")):
        producer = kafka.create_producer({"compression.type": codec, "message.max.bytes": 2**25})
        value = f"# {'x' * 6_000_000}\n{build_patch(f'[A S P {number}]')}"
        producer.produce(name, value, headers={"Content-Type": PATCH})
        producer.flush()
    assert (run_sync().code, read_integer_objects(store)) == (0, [0, 1, 2, 3, 4])


def test_partition_locates_its_own_position_and_detects_added_partitions(kafka, name):
    first, second = open_topic_sources(kafka.create_topic(name, 2), partitions="independent")
    kafka.send_records(name, build_additions(1, 2), partition=1)
    with closing(first):
        assert second.locate_position("0:0,1:1").display_name == "1:1"
        with pytest.raises(UsageError):
            first.locate_position("1:1")
        kafka.add_partitions(name, 3)
        with pytest.raises(PartitionCountChangedError):
            next(first.read_entries(None))


def test_sasl_over_tls(kafka, name, store, tmp_path):
    kafka.create_topic(name)
    kafka.send_records(name, build_additions(1))

    def run_with_source(**source):
        location = f"{kafka.secure_url}/{name}"
        pipeline = {"source": {"location": location, **source}, "target": str(store)}
        (tmp_path / "syncd.yaml").write_text(json.dumps({"pipelines": [pipeline]}))
        result = run_cli("sync", "--config", tmp_path / "syncd.yaml")
        assert "sesame" not in result.out + result.err
        return result

    tls, auth = {"ca-file": str(kafka.ca_file)}, {"user": USER, "password": PASSWORD}
    wrong_password = run_with_source(tls=tls, auth={**auth, "password": "shut-sesame"})
    assert wrong_password.code == 78 and "Authentication failed" in wrong_password.err
    unknown_authority = run_with_source(auth=auth)
    assert unknown_authority.code == 78 and "certificate" in unknown_authority.err
    assert (run_with_source(tls=tls, auth=auth).code, read_integer_objects(store)) == (0, [1])
    kafka.send_records(name, build_additions(2))
    client_settings = {
        "security.protocol": "SASL_SSL",
        "sasl.mechanisms": "PLAIN",
        "sasl.username": USER,
        "sasl.password": PASSWORD,
        "ssl.ca.location": str(kafka.ca_file),
        "enable.ssl.certificate.verification": True,
        "socket.timeout.ms": 20000,
    }
    assert (run_with_source(kafka=client_settings).code, read_integer_objects(store)) == (0, [1, 2])
