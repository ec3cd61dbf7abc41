"""A cursor that format 1 left on a single RDF file continues as a mirror."""

import pytest


def replace_text(scenario, old, new):
    path = scenario.directory / "log" / "data.ttl"
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize("name", ["single_document", "versioned_document"])
def test_unchanged_file_seeds_the_relay_log_with_its_skolem_iris(restore_scenario, name):
    scenario = restore_scenario(name)
    recorded = scenario.read_recorded_data("store.nq")
    assert scenario.run_command("status")[0]["lag"] == 0
    assert scenario.run_command("verify")[0]["equal"]
    scenario.repeat_command(scenario.commands["final"][0])
    replace_text(scenario, "_:x <urn:p> 4", "_:x <urn:p> 5")
    (output,) = scenario.run_command("sync")
    assert (output["added"], output["deleted"]) == (1, 1)
    assert [quad.object.value for quad in recorded - scenario.read_data()] == ["4"]
    (report,) = scenario.run_command("verify")
    assert report["equal"] and not report["notes"]


def test_file_that_changed_before_the_upgrade_halts_until_adopted(restore_scenario):
    scenario = restore_scenario("single_document")
    replace_text(scenario, "_:x <urn:p> 4", "_:x <urn:p> 55")
    scenario.run_command("sync", exit_code=65)
    (output,) = scenario.run_command("sync", "--adopt-target")
    assert (output["added"], output["deleted"]) == (1, 1)
