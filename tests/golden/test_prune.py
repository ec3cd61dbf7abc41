"""A cursor of format 1 does not record which graphs held data before it."""


def test_prune_is_refused_also_after_the_upgrade(restore_scenario):
    scenario = restore_scenario("directory")
    scenario.install_log("final")
    scenario.run_command("sync")
    (report,) = scenario.run_command("verify", "--prune", "default", "--yes", exit_code=2)
    assert report["error"]["code"] == "prune-refused"
