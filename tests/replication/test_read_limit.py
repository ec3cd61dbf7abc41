"""`sync --until` and `delay`."""

from datetime import UTC, datetime, timedelta

import pytest

from syncd import Replicator
from syncd.log_store.compaction import compact_log
from syncd.log_store.patch_log import PatchLog
from tests.replication.log_target.target_helpers import format_timestamp_row, write_patches
from tests.support import build_patch, read_integer_objects, run_cli


def write_dated_patches(directory, timestamps):
    for number, timestamp in enumerate(timestamps, 1):
        text = format_timestamp_row(timestamp) + build_patch(f"[A S P {number}]")
        (directory / f"{number}.rdfp").write_text(text)


@pytest.fixture(params=["files", "log directory"])
def source(request, log, tmp_path):
    """A log with one transaction on each of the first three days of 2020."""
    write_dated_patches(log, [f"2020-01-0{day}T12:00:00Z" for day in (1, 2, 3)])
    if request.param == "files":
        return log
    Replicator(log, f"log:{tmp_path / 'copy'}").sync()
    return tmp_path / "copy"


def test_until_time_stops_there_and_cannot_go_back(source, store):
    def sync_until(point):
        return run_cli("sync", source, "--to", store, "--until", point)

    assert sync_until("2019-12-31").code == 0
    assert read_integer_objects(store) == []
    for point in ("2020-01-02T13:00:00+01:00", "2020-01-02"):
        assert sync_until(point).code == 0
        assert read_integer_objects(store) == [1, 2]
    assert "[until-already-passed]" in sync_until("2020-01-01").err
    assert run_cli("verify", source, "--to", store).code == 0
    Replicator(source, store).sync(until=datetime(2020, 1, 4, tzinfo=UTC))
    assert read_integer_objects(store) == [1, 2, 3]


def test_until_position_stops_there_and_cannot_go_back(source, store, tmp_path):
    position = Replicator(source, tmp_path / "other").sync(until="2020-01-02").position
    for _ in range(2):
        assert Replicator(source, store).sync(until=position).position == position
    assert read_integer_objects(store) == [1, 2]
    Replicator(source, store).sync(until="end")
    result = run_cli("sync", source, "--to", store, "--until", position)
    assert "[until-already-passed]" in result.err
    assert "[invalid-position]" in run_cli("sync", source, "--to", store, "--until", "77").err


def test_until_position_does_not_report_a_later_invalid_transaction(log, store):
    write_patches(log, "[A S P 1]", "[A S P]")
    assert run_cli("sync", log, "--to", store, "--until", "2.rdfp").code == 0
    assert read_integer_objects(store) == [1]


def test_until_position_before_start_at_is_an_error(log, store):
    write_patches(log, "[A S P 1]", "[A S P 2]", "[A S P 3]")
    arguments = ("--to", f"log:{store}", "--start-at", "3.rdfp", "--until", "2.rdfp")
    result = run_cli("sync", log, *arguments)
    assert "[until-already-passed]" in result.err


@pytest.mark.parametrize("arguments", [("--until", "2020-01-01"), ("--delay", "1h")])
def test_time_on_a_log_without_timestamps_is_an_error(log, store, arguments):
    write_patches(log, "[A S P 1]")
    assert "[timestamp-missing]" in run_cli("sync", log, "--to", store, *arguments).err
    assert read_integer_objects(store) == []


@pytest.mark.parametrize("source", ["log directory"], indirect=True)
def test_until_time_before_the_snapshot_is_an_error(source, store):
    with PatchLog(source) as patch_log:
        compact_log(patch_log, 2)
    result = run_cli("sync", source, "--to", store, "--until", "2020-01-01")
    assert "[point-not-retained]" in result.err


@pytest.mark.parametrize("source", ["log directory"], indirect=True)
def test_delay_longer_than_the_retained_history_is_reported(source, store):
    with PatchLog(source) as patch_log:
        compact_log(patch_log, 2)
    result = run_cli("sync", source, "--to", store, "--delay", "36500d")
    assert result.code == 75 and "[snapshot-newer-than-delay]" in result.err
    assert run_cli("sync", source, "--to", store, "--delay", "1d").code == 0
    assert read_integer_objects(store) == [1, 2, 3]


def test_delay_withholds_newer_transactions(log, store):
    now = datetime.now(UTC)
    write_dated_patches(log, [(now - timedelta(minutes=age)).isoformat() for age in (90, 30, 1)])
    for delay, expected in [("1h", [1]), ("10m", [1, 2]), ("2h", [1, 2])]:
        Replicator(log, store, delay=delay).sync()
        assert read_integer_objects(store) == expected
