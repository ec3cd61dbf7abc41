"""Appending to a log directory, reading it, and recovering it."""

import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone
from uuid import uuid4

import pytest

from syncd import RDFChangesCollector, RDFChangesManagedOutput, read_patch
from syncd.errors import SyncdError
from syncd.log_store import patch_log
from syncd.log_store.errors import DiskFullError, DuplicatePatchIdError, HeadConflictError
from syncd.log_store.patch_log import PatchLog
from syncd.log_store.patches import Head, NewPatch
from syncd.log_store.reader import LogReader
from tests.log_store.log_helpers import append_numbers, build_row, read_entries, replay_numbers

START_TIME = datetime(2020, 1, 1, tzinfo=UTC)
FIRST_SEGMENT = "segment-000000000001.rdfp"


@pytest.fixture
def writer(log):
    with PatchLog.open_or_create(log) as writer:
        yield writer


@pytest.fixture
def small_segments(monkeypatch):
    monkeypatch.setattr(patch_log, "SEGMENT_SIZE", 700)


def get_error_code(function, *arguments):
    with pytest.raises(SyncdError) as raised:
        function(*arguments)
    return raised.value.code


def test_patches_form_a_chain_and_segments_are_patch_text(writer, log):
    head = append_numbers(writer, 1, 2)
    first, second = (entry.transaction.headers for entry in read_entries(log))
    assert "prev" not in first
    assert (second["prev"], second["id"]) == (first["id"], f"<uuid:{head.id}>")
    read_patch(log / FIRST_SEGMENT, RDFChangesCollector())


def test_append_requires_the_expected_head(writer, log):
    with PatchLog(log) as other_writer:
        append_numbers(other_writer, 1)
    with pytest.raises(HeadConflictError):
        writer.append([NewPatch([build_row(2)])], 0)
    assert writer.append([NewPatch([build_row(3)])], 1).version == 2
    assert replay_numbers(log) == [1, 3]


def test_batch_is_written_with_one_fsync_before_append_returns(writer, log, monkeypatch):
    synced_sizes = []
    monkeypatch.setattr(os, "fsync", lambda file: synced_sizes.append(os.fstat(file).st_size))
    append_numbers(writer, *range(100))
    assert synced_sizes == [(log / FIRST_SEGMENT).stat().st_size]


def test_timestamps_are_utc_and_clamped(writer):
    local_time = START_TIME.astimezone(timezone(timedelta(hours=2)))
    given = [local_time, START_TIME - timedelta(days=1), datetime(9000, 1, 1, tzinfo=UTC)]
    writer.append([NewPatch(timestamp=timestamp) for timestamp in given], 0)
    first, second, third = (writer.describe_version(version).timestamp for version in (1, 2, 3))
    assert first == second == START_TIME < third <= datetime.now(UTC)
    assert b'"2020-01-01T00:00:00.000Z"' in b"".join(next(writer.read_patches(1, 1)))


def test_copy_keeps_uuid_versions_and_ids(log):
    log_id, base_id, patch_id = (str(uuid4()) for _ in range(3))
    with PatchLog.open_or_create(log, log_id=log_id, base=Head(40, base_id)) as writer:
        assert writer.append([NewPatch(id=patch_id)], 40)[:2] == (41, patch_id)
    with LogReader(log) as reader:
        assert (reader.metadata.id, reader.find_version_by_id(patch_id)) == (log_id, 41)
        assert base_id.encode() in b"".join(next(reader.read_patches(41, 41)))


@pytest.mark.parametrize("index_content", ["kept", "deleted", b"", b"invalid"])
def test_lookups_span_segments_whatever_the_index_files_hold(
    writer, log, small_segments, index_content
):
    heads = [
        writer.append([NewPatch(timestamp=START_TIME + timedelta(days=day // 2))], day)
        for day in range(20)
    ]
    index_paths = list((log / ".index").iterdir())
    assert len(index_paths) > 3
    if index_content == "deleted":
        shutil.rmtree(log / ".index")
    for path in index_paths if isinstance(index_content, bytes) else ():
        path.write_bytes(index_content)
    with LogReader(log) as reader:
        assert [reader.describe_version(head.version) for head in heads] == heads
        assert [reader.find_version_by_id(head.id) for head in heads] == list(range(1, 21))
        assert reader.find_version_by_id(str(uuid4())) is None
        times = [START_TIME + timedelta(days=day) for day in (-1, 0, 3.5, 100)]
        assert list(map(reader.find_version_by_time, times)) == [0, 2, 8, 20]
        patches = [b"".join(chunks) for chunks in reader.read_patches(3, 17)]
        assert [patch[11:47].decode() for patch in patches] == [head.id for head in heads[2:17]]


def test_patch_id_cannot_be_reused(writer, small_segments):
    first_id, new_id = append_numbers(writer, 1).id, str(uuid4())
    append_numbers(writer, *range(10))
    for patch_ids in ([first_id.upper()], [new_id, new_id]):
        with pytest.raises(DuplicatePatchIdError):
            writer.append([NewPatch(id=patch_id) for patch_id in patch_ids], None)
    assert writer.get_head().version == 11


def test_state_is_the_last_value_of_each_key_and_input_cannot_forge_it(writer, log, small_segments):
    long_value = 'line\n"é"' * 50_000
    writer.append([NewPatch(state={"a": "1", "A é/1": long_value}), NewPatch(state={"a": "2"})], 0)
    writer.append([NewPatch(headers={"SYNCD-state-a": '"3"', "author": '"x"', "id": '"y"'})], 2)
    append_numbers(writer, *range(10))
    shutil.rmtree(log / ".index")
    with LogReader(log) as reader:
        for source in (writer, reader):
            assert list(map(source.get_state, ["a", "A é/1", "b"])) == ["2", long_value, None]
    assert list(read_entries(log)[2].transaction.headers) == ["id", "prev", "timestamp", "author"]


def test_large_patch_is_streamed_and_its_state_is_read_last(writer, log, monkeypatch):
    monkeypatch.setattr(patch_log, "_SPOOL_MEMORY_SIZE", 1000)
    state = {}

    def generate_rows():
        yield from map(build_row, range(10_000))
        state["progress"] = "complete"

    writer.append([NewPatch(generate_rows(), state=state)], 0)
    assert (writer.get_state("progress"), replay_numbers(log)) == ("complete", list(range(10_000)))


@pytest.mark.parametrize("padding", [b"", b"\0" * 300])
def test_torn_tail_is_ignored_then_recovered(writer, log, padding):
    append_numbers(writer, 1)
    segment = log / FIRST_SEGMENT
    valid_size = segment.stat().st_size
    append_numbers(writer, 2)
    content = segment.read_bytes()
    for size in range(valid_size + 1, len(content), 23):
        segment.write_bytes(content[:size] + padding)
        assert replay_numbers(log) == [1]
        with PatchLog(log) as recovering_writer:
            recovering_writer.append([NewPatch([build_row(3)])], 1)
        assert replay_numbers(log) == [1, 3]
        assert (log / ".torn-000000000002").read_bytes() == content[valid_size:size] + padding


def test_corrupt_acknowledged_patch_is_never_treated_as_a_torn_tail(writer, log):
    append_numbers(writer, 1)
    append_numbers(writer, 2)
    content = (log / FIRST_SEGMENT).read_bytes().replace(b'"1"', b'"7"')
    (log / FIRST_SEGMENT).write_bytes(content)
    assert get_error_code(PatchLog, log) == "log-corrupt"
    assert get_error_code(list, writer.read_patches(1, 1)) == "log-corrupt"
    assert (log / FIRST_SEGMENT).read_bytes() == content


@pytest.mark.parametrize("segment_index", [0, 1, -1])
def test_deleted_segment_is_reported(writer, log, small_segments, segment_index):
    for number in range(10):
        append_numbers(writer, number)
    sorted(log.glob("segment-*"))[segment_index].unlink()
    assert get_error_code(replay_numbers, log) == "log-corrupt"


def test_failed_fsync_is_rolled_back(writer, log, monkeypatch):
    append_numbers(writer, 1)
    errors = [OSError(errno.ENOSPC, "No space left on device")]

    def fail_once(descriptor):
        if errors:
            raise errors.pop()

    monkeypatch.setattr(os, "fsync", fail_once)
    with pytest.raises(DiskFullError):
        append_numbers(writer, 2, 3)
    append_numbers(writer, 4)
    assert replay_numbers(log) == [1, 4]


def test_newer_format_is_refused_and_not_modified(writer, log):
    path = log / "syncd-log.json"
    path.write_text(json.dumps({"format": 2}))
    contents = {path: path.read_bytes() for path in log.iterdir()}
    assert get_error_code(PatchLog.open_or_create, log) == "log-format-unsupported"
    assert {path: path.read_bytes() for path in log.iterdir()} == contents


def test_log_is_not_created_among_other_files(log):
    (log / "patch-1.rdfp").write_text("TX .\nTC .\n")
    assert get_error_code(PatchLog.open_or_create, log) == "log-directory-not-empty"


def test_replaced_log_is_not_appended_to(writer, log):
    shutil.rmtree(log)
    PatchLog.open_or_create(log).close()
    assert get_error_code(append_numbers, writer, 1) == "log-not-found"


def test_racing_writers_never_fork_the_chain(log, small_segments):
    def append_with_retries(first_number):
        with PatchLog.open_or_create(log) as writer:
            for number in range(first_number, first_number + 25):
                while True:
                    try:
                        writer.append([NewPatch([build_row(number)])], writer.get_head().version)
                        break
                    except HeadConflictError:
                        continue

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(append_with_retries, range(0, 100, 25)))
    assert (len(read_entries(log)), replay_numbers(log)) == (100, list(range(100)))


def test_reader_waits_for_an_append(writer, log):
    with LogReader(log) as reader, ThreadPoolExecutor(1) as executor:
        assert reader.wait_for_append(0, timeout=0).version == 0
        waiting = executor.submit(reader.wait_for_append, 0, 30)
        head = append_numbers(writer, 1)
        assert waiting.result() == head


def test_managed_output_refuses_a_log_directory(writer, log):
    assert get_error_code(RDFChangesManagedOutput, log) == "log-directory-managed"
