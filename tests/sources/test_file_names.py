"""Every file whose name is not on the ignore list is applied or halts the pipeline."""

import gzip
import os
import random

import pytest

from syncd.sources.files import filenames
from tests.support import build_patch, read_integer_objects, read_quads, run_cli


def test_name_that_begins_with_temp_is_applied(log, store):
    (log / "humidity-001.rdfp").write_text(build_patch("[A S P 1]"))
    (log / "temp-001.rdfp").write_text(build_patch("[A S P 2]"))
    assert run_cli("sync", log, "--to", store).code == 0
    assert read_integer_objects(store) == [1, 2]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("000-initial.nq", b"<urn:s> <urn:p> <urn:o> .\n"),
        ("changes.txt", build_patch("[A S P 2]").encode("utf-16")),
        ("notes.md", b"No patch.\n"),
        ("report-2027.csv", b"a,b\n1,2\n"),
    ],
)
def test_other_file_halts_and_is_named(log, store, name, content):
    (log / "patch-1").write_text(build_patch("[A S P 1]"))
    (log / name).write_bytes(content)
    result = run_cli("sync", log, "--to", store)
    assert result.code in (65, 78)
    assert name in result.err
    (log / name).rename(log / f".{name}")
    assert run_cli("sync", log, "--to", store).code == 0
    assert read_integer_objects(store) == [1]


def test_json_ld_named_json_is_applied_by_glob(log, store):
    (log / "data.json").write_text('{"@id": "urn:s", "urn:p": 1}')
    assert run_cli("sync", log / "*", "--to", store).code == 0
    assert read_integer_objects(store) == [1]


def test_rotation_with_unsupported_suffix_halts(log, store):
    (log / "log").write_text(build_patch("[A S P 1]"))
    (log / "log.1.lz4").write_bytes(b"\x04\x22\x4d\x18")
    result = run_cli("sync", log / "log", "--to", store)
    assert (result.code, "log.1.lz4" in result.err) == (78, True)


def test_patches_only_in_subdirectories_are_refused_with_glob(log, store):
    (log / "2027").mkdir()
    (log / "2027" / "patch-1").write_text(build_patch("[A S P 1]"))
    result = run_cli("sync", log, "--to", store)
    assert result.code == 78
    assert run_cli("sync", result.err.split("'")[-2], "--to", store).code == 0
    assert read_integer_objects(store) == [1]


@pytest.mark.parametrize("subdirectory", ["", "rdb"])
def test_rocksdb_directory_is_refused_with_url(log, store, subdirectory):
    (log / subdirectory).mkdir(exist_ok=True)
    for name in ("CURRENT", "IDENTITY", "000003.log"):
        (log / subdirectory / name).write_text("MANIFEST-000005\n")
    result = run_cli("sync", log, "--to", store)
    assert (result.code, "http://HOST:1066/LOG" in result.err) == (78, True)


@pytest.mark.parametrize(
    ("first", "second", "exit_code"),
    [
        ("0000000001", "0000000003", 75),
        ("0000000041", "0000000053", 75),
        ("200001", "200003", 75),
        ("1000000001", "1000000003", 75),
        ("17000000001", "17000000003", 75),
        ("202612", "202701", 0),
        ("20261231", "20270105", 0),
        ("2026-11", "2027-02", 0),
        ("1798000000123", "1798000060456", 0),
    ],
)
def test_gap_in_counter_waits_and_gap_in_dates_does_not(log, store, first, second, exit_code):
    for number in (first, second):
        (log / f"patch-{number}.rdfp").write_text(build_patch("[A S P 1]"))
    assert run_cli("sync", log, "--to", store, "--start-at", "start").code == exit_code


@pytest.mark.parametrize(
    ("offsets", "is_creation_time", "exit_code"),
    [
        ([1, 2, 4], False, 75),
        ([1, 3, 4], False, 75),
        ([1, 2, 3], False, 0),
        ([1, 2, 4], True, 0),
        ([1, 60, 61, 200], False, 0),
    ],
)
def test_gap_in_counter_that_resembles_a_timestamp_waits(
    log, store, offsets, is_creation_time, exit_code
):
    for number in (1_700_000_000 + offset for offset in offsets):
        (path := log / f"patch-{number}").write_text(build_patch("[A S P 1]"))
        if is_creation_time:
            os.utime(path, (number, number))
    assert run_cli("sync", log, "--to", store).code == exit_code


def test_late_file_between_timestamps_halts(log, store):
    for number in (1_700_000_001, 1_700_000_003):
        (log / f"patch-{number}").write_text(build_patch("[A S P 1]"))
    assert run_cli("sync", log, "--to", store).code == 0
    (log / "patch-1700000002").write_text(build_patch("[A S P 2]"))
    assert "[applied-file-changed]" in run_cli("sync", log, "--to", store).err


def test_lag_in_compressed_file_counts_uncompressed_bytes(log, store):
    transaction = build_patch("[A S P 1]")
    (log / "log.gz").write_bytes(gzip.compress(transaction.encode() * 200))
    assert run_cli("sync", log, "--to", store).code == 0
    assert run_cli("status", log, "--to", store, "--max-lag", "0").code == 0
    position = f"log@{len(transaction) * 50 - 1}"
    assert run_cli("seek", log, "--to", store, "--at", position).code == 0
    assert run_cli("status", log, "--to", store, "--max-lag", "0").code == 75


@pytest.mark.parametrize("pattern", ["*.rdfp", "**/*.rdfp"])
def test_glob_matches_a_file_that_is_compressed_before_it_is_applied(log, store, pattern):
    (log / "2027-01-01.rdfp").write_text(build_patch("[A S P 1]"))
    assert run_cli("sync", log / pattern, "--to", store).code == 0
    (log / "2027-01-02.rdfp.gz").write_bytes(gzip.compress(build_patch("[A S P 2]").encode()))
    (log / "2027-01-03.rdfp").write_text(build_patch("[A S P 3]"))
    (log / "2027-01-03.rdfp.txt").write_text("This file does not match.")
    assert run_cli("sync", log / pattern, "--to", store).code == 0
    assert read_integer_objects(store) == [1, 2, 3]


@pytest.mark.parametrize("rotated_name", ["a.log.1", "a.log-20270105"])
def test_glob_matches_the_rotations_of_a_matching_file(log, store, rotated_name):
    (log / "a.log").write_text(build_patch("[A S P 1]"))
    assert run_cli("sync", log / "*.log", "--to", store).code == 0
    (log / "a.log").write_text(build_patch("[A S P 1] [A S P 2]"))
    (log / "a.log").rename(log / rotated_name)
    (log / "a.log").write_text(build_patch("[A S P 3]"))
    assert run_cli("sync", log / "*.log", "--to", store).code == 0
    assert read_integer_objects(store) == [1, 2, 3]


@pytest.mark.parametrize("name", ["2027/patch-2", "a/b/changes.rdfp", "late/data.ttl"])
def test_patch_in_a_subdirectory_beside_patches_halts(log, store, name):
    (log / "patch-1").write_text(build_patch("[A S P 1]"))
    assert run_cli("sync", log, "--to", store).code == 0
    (log / name).parent.mkdir(parents=True)
    (log / name).write_text(build_patch("[A S P 2]"))
    result = run_cli("sync", log, "--to", store)
    assert result.code == 78 and "[patches-in-subdirectories]" in result.err and name in result.err
    directory_name = name.partition("/")[0]
    (log / directory_name).rename(log / f".{directory_name}")
    assert run_cli("sync", log, "--to", store).code == 0


def test_store_state_and_snapshot_may_be_inside_the_log_directory(log):
    (log / "dumps").mkdir()
    (log / "dumps/dump.nt").write_text("<urn:s> <urn:p> <urn:o> .\n")
    options = ("--to", log / "store", "--state-dir", log / "state", "--ignore-bad-tuples")
    options += ("--snapshot", log / "dumps/dump.nt", "--start-at", "start")
    for number in (1, 2):
        (log / f"patch-{number}").write_text(build_patch(f"[A S P {number} / A invalid]"))
        result = run_cli("sync", log, *options)
        assert result.code == 0, result.err
    assert len(read_quads(log / "store")) == 3


def test_possible_rotations_include_every_rotation():
    rng = random.Random(1)
    parts = ["log", ".", "-", "_", "1", "2024", "1999", "01", "31", "T10", "1700000000", ".rdfp"]
    names = ["".join(rng.choices(parts, k=rng.randrange(1, 8))) for _ in range(20_000)]
    rotations = {
        name
        for name in names
        if filenames.parse_rotation(name) or filenames.get_live_name_with_extension(name)
    }
    assert len(rotations) > 100
    assert rotations <= set(filenames.select_possible_rotations(names))
