"""The times that format 1 kept in `clock.sqlite` move to the store."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.support import build_patch
from tests.transforms.helpers import TYPE, build_date

SCENARIOS = ["versions_dated", "versions_undated"]


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("command", [("reset",), ("seek", "--at", "start")])
def test_migrated_times_outlive_the_state_directory(restore_scenario, name, command):
    scenario = restore_scenario(name)
    clock_file = scenario.state_directory / "clock.sqlite"
    content = clock_file.read_bytes()
    scenario.install_log("final")
    scenario.run_command("sync")
    assert clock_file.read_bytes() == content
    expected = scenario.read_data()
    assert expected >= scenario.read_recorded_data("store.nq") & scenario.read_recorded_data(
        "resumed.nq"
    )
    shutil.rmtree(scenario.state_directory)
    scenario.run_command(*command)
    scenario.run_command("sync")
    assert scenario.read_data() == expected
    (report,) = scenario.run_command("verify")
    assert report["equal"] and not report["notes"]


@pytest.mark.parametrize("command", [("reset",), ("seek", "--at", "start")])
def test_replay_halts_if_the_times_were_lost_before_migration(restore_scenario, command):
    scenario = restore_scenario("versions_undated")
    shutil.rmtree(scenario.state_directory)
    scenario.run_command(*command)
    scenario.run_command("sync", exit_code=78)
    assert scenario.read_data() == scenario.read_recorded_data("store.nq")
    scenario.delete_data()
    scenario.run_command("reset")
    scenario.run_command("sync")
    assert len(scenario.read_data()) >= len(scenario.read_recorded_data("store.nq"))


def test_clock_file_of_another_writer_halts_until_its_times_are_omitted(restore_scenario):
    scenario = restore_scenario("versions_undated")
    with closing(sqlite3.connect(scenario.state_directory / "clock.sqlite")) as database, database:
        database.execute("UPDATE readings SET milliseconds = milliseconds - 86400000")
    (report,) = scenario.run_command("sync", exit_code=78)
    assert report["error"]["code"] == "clock-file-mismatch"
    scenario.run_command("sync", "--accept-change")
    (report,) = scenario.run_command("verify", "--repair")
    assert report["equal"] and scenario.read_data() == scenario.read_recorded_data("store.nq")


def test_version_that_would_sort_before_a_tombstone_with_a_lost_time_halts(restore_scenario):
    scenario = restore_scenario("versions_dated")
    clock_file = scenario.state_directory / "clock.sqlite"
    content = clock_file.read_bytes()
    shutil.rmtree(scenario.state_directory)
    member = "<https://shop.example/product/scale>"
    (scenario.directory / "log/patch-4").write_text(
        build_patch(
            f"[A {member} {TYPE} <https://schema.org/Product> / "
            f"A {member} <https://schema.org/dateModified> {build_date(9)}]"
        )
    )
    (report,) = scenario.run_command("sync", exit_code=65)
    assert report["error"]["code"] == "version-order-unknown"
    clock_file.write_bytes(content)
    scenario.run_command("sync")
    (history,) = scenario.run_command("history", member)
    changes = [version["change"] for version in history["versions"]]
    assert changes[-2:] == ["deleted", "created"]
