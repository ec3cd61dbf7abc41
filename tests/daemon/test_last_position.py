"""`status` shows the last known position while the store is unavailable."""

from tests.support import build_patch, run_cli, wait_until


def test_position_follows_sync_seek_and_reset(log, fault_proxy):
    def read_status_during_outage(*options):
        fault_proxy.select_error_status = lambda *_: 503
        result = run_cli("status", log, "--to", fault_proxy.url, *options)
        fault_proxy.select_error_status = lambda *_: None
        assert result.code == 75
        return result

    (log / "patch-1").write_text(build_patch("[A S P 1]"))
    assert run_cli("sync", log, "--to", fault_proxy.url).code == 0
    assert "position    patch-1@31 (last known)" in read_status_during_outage().out
    assert run_cli("seek", log, "--to", fault_proxy.url, "--at", "start").code == 0
    assert read_status_during_outage("--json").json["last_known_position"] == "start"
    assert run_cli("reset", log, "--to", fault_proxy.url).code == 0
    assert "position    unknown" in read_status_during_outage().out


def test_daemon_saves_its_position_when_the_store_fails(start_daemon, log, fault_proxy):
    (log / "patch-1").write_text(build_patch("[A S P 1]"))
    daemon = start_daemon({"source": log, "target": fault_proxy.url})
    wait_until(lambda: daemon.list_events("batch_applied"))
    fault_proxy.select_error_status = lambda *_: 503
    wait_until(lambda: daemon.list_events("pipeline_retrying"))
    assert "patch-1@31 (last known)" in daemon.run_command("status").out
