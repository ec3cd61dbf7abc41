"""Compaction keeps the data, the prefixes and the state of a log, whenever it is interrupted."""

import os
import shutil
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import count
from operator import attrgetter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from syncd.formats.patch_events import Prefix
from syncd.log_store import compaction, patch_log
from syncd.log_store.compaction import compact_log
from syncd.log_store.errors import VersionCompactedError
from syncd.log_store.patch_log import PatchLog
from syncd.log_store.patches import NewPatch
from syncd.log_store.source import LogDirectorySource
from syncd.server.expiry import apply_retention
from tests.log_store.log_helpers import append_numbers, read_entries, replay_numbers, replay_quads

ROWS = st.tuples(
    st.sampled_from("AD"),
    st.sampled_from(["<urn:s>", "<_:b-1>"]),
    st.just("<urn:p>"),
    st.sampled_from(['"é\\t"', '"é\\t"@en', "<<( <_:b-1> <urn:p> <urn:o> )>>"]),
    st.sampled_from(["", "<urn:g>"]),
)


@pytest.fixture(autouse=True)
def small_files(monkeypatch):
    monkeypatch.setattr(patch_log, "SEGMENT_SIZE", 900)
    monkeypatch.setattr(compaction, "SNAPSHOT_PART_SIZE", 100)


@settings(max_examples=40)
@given(st.lists(st.lists(ROWS, max_size=5) | st.integers(0, 12), min_size=4, max_size=20))
def test_compacted_log_agrees_with_a_set(tmp_path_factory, steps):
    directory = tmp_path_factory.mktemp("log")
    expected_quads, head_version = set(), 0
    with PatchLog.open_or_create(directory) as writer, PatchLog(directory) as compactor:
        for step in steps:
            if isinstance(step, int):
                compact_log(compactor, step)
            else:
                head_version = writer.append([NewPatch(step)], head_version).version
                for row in step:
                    (expected_quads.add if row[0] == "A" else expected_quads.discard)(row[1:])
            assert replay_quads(directory) == expected_quads


def test_snapshot_keeps_prefixes_state_and_head_and_frees_the_patches(log):
    prefixes = [Prefix("", "a", "urn:a"), Prefix("", "b", "urn:b"), Prefix("", "a", None)]
    with PatchLog.open_or_create(log) as writer:
        writer.append([NewPatch(prefixes=prefixes, state={"cursor": "7"})], 0)
        for _ in range(2):
            head = append_numbers(writer, 1, 12345, -12345)
            assert compact_log(writer, head.version).quad_count == 1
    with PatchLog(log) as writer:
        assert (writer.get_head(), writer.get_state("cursor")) == (head, "7")
        with pytest.raises(VersionCompactedError):
            writer.open_range(head.version, head.version)
    assert read_entries(log)[0].transaction.prefixes == [Prefix("", "b", "urn:b")]
    assert not any(b'"12345"' in path.read_bytes() for path in log.glob("*.rdfp"))


@pytest.mark.parametrize(("numbers", "expected"), [((1, 1, -1), False), ((-1, 1), True)])
def test_snapshot_records_a_delete_of_a_quad_that_was_never_added(log, numbers, expected):
    with PatchLog.open_or_create(log) as writer:
        for number in (*numbers, 2):
            compact_log(writer, append_numbers(writer, number).version)
        assert writer.metadata.snapshot.has_unmatched_deletes is expected


def test_retention_compacts_only_older_patches(log):
    times = [datetime.now(UTC) - timedelta(days=days) for days in (9, 8, 1)]
    with PatchLog.open_or_create(log) as writer:
        writer.append([NewPatch(timestamp=timestamp) for timestamp in times], 0)
        results = [apply_retention(writer, timedelta(days=days)) for days in (10**6, 7, 7, 30)]
    assert [result.patch_count for result in results] == [0, 2, 0, 0]


def test_source_resumes_at_every_position_of_a_snapshot(log):
    with PatchLog.open_or_create(log) as writer:
        append_numbers(writer, *range(1, 9))
        compact_log(writer, 6)
    entries = read_entries(log)
    get_content = attrgetter("position", "transaction.headers", "transaction.rows")
    contents = list(map(get_content, entries))
    sort_keys = [entry.position.sort_key for entry in entries]
    assert len(entries) > 6 and sort_keys == sorted(set(sort_keys))
    with closing(LogDirectorySource(str(log))) as source:
        assert source.locate_position("6") == entries[-3].position
        for index, entry in enumerate(entries):
            resumed_entries = source.read_entries(entry.position)
            assert list(map(get_content, resumed_entries)) == contents[index + 1 :]


def test_log_is_complete_after_a_crash_at_each_file_operation(log, tmp_path, monkeypatch):
    copies, copy_numbers = [], count()

    def copy_directory_before(operation):
        def run_operation(*arguments):
            copies.append(shutil.copytree(log, tmp_path / f"copy-{next(copy_numbers)}"))
            return operation(*arguments)

        return run_operation

    with PatchLog.open_or_create(log) as writer:
        for numbers in ((1, 2, 3, -1), (4, 5, -2, 6), (7, 8)):
            append_numbers(writer, *numbers)
        compact_log(writer, 2)
        with monkeypatch.context() as patcher:
            for name in ("rename", "replace", "unlink", "fsync"):
                patcher.setattr(os, name, copy_directory_before(getattr(os, name)))
            compact_log(writer, 9)
    assert len(copies) > 10
    for directory in copies:
        with PatchLog(directory) as writer:
            writer.append([NewPatch()], 10)
            assert replay_numbers(directory) == [3, 4, 5, 6, 7, 8]
            compact_log(writer, 7)
            assert replay_numbers(directory) == [3, 4, 5, 6, 7, 8]
        assert len(list(directory.glob("snapshot-*"))) == 1 and not list(directory.glob(".*.tmp"))
