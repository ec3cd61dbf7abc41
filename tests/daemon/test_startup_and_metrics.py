"""Signals during start-up, rebinding the metrics port, and metrics that have no value yet."""

import os
import signal
import subprocess

from tests.servers.base import find_free_ports
from tests.support import SYNCD, build_patch, read_integer_objects, wait_until


def read_metric_names(daemon):
    lines = daemon.fetch_url("/metrics").text.splitlines()
    return {line.partition("{")[0] for line in lines if not line.startswith("#")}


def test_sighup_during_imports_does_not_end_the_daemon(log, oxigraph):
    (log / "patch-1").write_text(build_patch("[A S P 1]"))
    command = [SYNCD, "run", log, "--to", oxigraph.url]
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            next(line for line in process.stderr if "click" in line)
            process.send_signal(signal.SIGHUP)
            assert any("daemon_started" in line for line in process.stderr)
            wait_until(lambda: read_integer_objects(oxigraph.url) == [1])
        finally:
            process.kill()


def test_reload_rebinds_the_metrics_port(start_daemon, write_config, log, oxigraph):
    pipeline, (port,) = {"source": log, "target": oxigraph.url}, find_free_ports(1)
    daemon = start_daemon(pipeline, metrics=str(port))
    write_config(pipeline, metrics=f"127.0.0.1:{port}")
    daemon.reload_settings()
    assert not daemon.list_events("reload_failed")
    assert daemon.fetch_url("/healthz").status_code == 200

    write_config(pipeline, metrics=f"[::x]:{port}")
    daemon.reload_settings()
    assert daemon.list_events("reload_failed")
    assert daemon.fetch_url("/healthz").status_code == 200


def test_snapshot_position_is_not_exported(start_daemon, log, oxigraph, tmp_path):
    (dump := tmp_path / "dump.ttl").write_text("<urn:s> <urn:p> 1 .")
    os.utime(dump, (1_700_000_000, 1_700_000_000))
    daemon = start_daemon({"source": log, "target": oxigraph.url, "snapshot": dump}, metrics="0")
    wait_until(lambda: "syncd_last_caught_up_timestamp_seconds" in read_metric_names(daemon))
    assert read_integer_objects(oxigraph.url) == [1]
    assert "syncd_applied_position" not in read_metric_names(daemon)


def test_caught_up_timestamp_is_absent_before_first_catch_up(start_daemon, log, oxigraph):
    (log / "patch-1").write_text(build_patch("[A S P]"))
    daemon = start_daemon({"source": log, "target": oxigraph.url}, metrics="0")
    daemon.wait_for_state("halted")
    assert "syncd_last_caught_up_timestamp_seconds" not in read_metric_names(daemon)
