import os
import re
import sys
import threading

import pytest
from prometheus_client.parser import text_string_to_metric_families

from syncd.changes.wrapper import RDFChangesWrapper
from syncd.daemon import pipeline_job
from syncd.state import run_report
from tests.support import EXAMPLES, build_patch, read_integer_objects, run_cli, wait_until


def read_samples(daemon):
    families = text_string_to_metric_families(daemon.fetch_url("/metrics").text)
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_and_health_show_progress_and_a_halt(start_daemon, log, oxigraph):
    (log / "patch-1.rdfp").write_text(build_patch("[A S P 1 / A S P 2] [D S P 3]"))
    daemon = start_daemon({"source": log, "target": oxigraph.url}, metrics="0")
    assert daemon.list_events("metrics_served")[0]["host"] == "127.0.0.1"
    wait_until(lambda: read_samples(daemon).get(("syncd_lag_bytes", "log")) == 0)
    samples = read_samples(daemon)
    assert samples["syncd_patches_applied_total", "log"] == 2
    assert samples["syncd_rows_added_total", "log"] == 2
    assert samples["syncd_apply_duration_seconds_count", "log"] == 1
    assert daemon.fetch_url("/healthz").json() == {
        "healthy": True,
        "pipelines": {"log": "following"},
    }
    success = ("syncd_last_success_timestamp_seconds", "log")
    wait_until(lambda: read_samples(daemon)[success] > samples[success])

    (log / "patch-2.rdfp").write_text(build_patch("[A S P]"))
    daemon.wait_for_state("halted")
    assert daemon.fetch_url("/healthz").status_code == 503
    wait_until(lambda: read_samples(daemon)["syncd_lag_bytes", "log"] > 0)
    samples = read_samples(daemon)
    assert samples["syncd_halted", "log"] == samples["syncd_state", "log", "halted"] == 1
    assert daemon.fetch_url("/other").status_code == 404


def test_alert_rules_reference_exported_metrics(start_daemon, log, oxigraph):
    daemon = start_daemon({"source": log, "target": oxigraph.url}, metrics="0")
    metric_names = re.findall(
        r"syncd_\w+", (EXAMPLES.parent / "systemd/prometheus-alerts.yml").read_text()
    )
    assert metric_names
    wait_until(lambda: set(metric_names) <= {name for name, *_ in read_samples(daemon)})


@pytest.mark.parametrize("exception_class", [ZeroDivisionError, SystemExit])
def test_unexpected_exception_is_reported_and_pipeline_recovers(
    start_daemon, log, oxigraph, monkeypatch, exception_class
):
    class FailingTransformer(RDFChangesWrapper):
        should_fail = True

        def txn_commit(self):
            if self.should_fail:
                raise exception_class("boom")
            super().txn_commit()

    monkeypatch.setattr(
        sys.modules["tests.support"], "FailingTransformer", FailingTransformer, raising=False
    )
    (log / "patch-1.rdfp").write_text(build_patch("[A S P 1]"))
    transformers = [{"name": "tests.support:FailingTransformer"}]
    daemon = start_daemon(
        {"source": log, "target": oxigraph.url, "transformers": transformers}, metrics="0"
    )
    (crash,) = wait_until(lambda: daemon.list_events("pipeline_crashed"))
    assert "txn_commit" in crash["traceback"][-1]
    health, status = daemon.fetch_url("/healthz"), daemon.run_command("status", "--json")
    assert (health.status_code, health.json()["pipelines"]) == (503, {"log": "crashed"})
    assert (status.code, status.json["state"]) == (1, "crashed")
    assert exception_class.__name__ in status.json["last_error"]["what"]
    FailingTransformer.should_fail = False
    daemon.wait_for_state("following")
    assert read_integer_objects(oxigraph.url) == [1]


def test_blocked_step_is_reported_as_stalled(start_daemon, log, oxigraph, monkeypatch):
    may_continue = threading.Event()

    class BlockingTransformer(RDFChangesWrapper):
        def txn_commit(self):
            may_continue.wait(30)
            super().txn_commit()

    monkeypatch.setattr(
        sys.modules["tests.support"], "BlockingTransformer", BlockingTransformer, raising=False
    )
    monkeypatch.setattr(pipeline_job, "compute_stall_timeout", lambda _settings: 0.2)
    (log / "patch-1.rdfp").write_text(build_patch("[A S P 1]"))
    transformers = [{"name": "tests.support:BlockingTransformer"}]
    daemon = start_daemon(
        {"source": log, "target": oxigraph.url, "transformers": transformers}, metrics="0"
    )
    daemon.wait_for_state("stalled")
    status = daemon.run_command("status", "--json")
    assert (status.code, status.json["state"]) == (75, "stalled")
    assert daemon.fetch_url("/healthz").status_code == 503
    may_continue.set()
    daemon.wait_for_state("following")


def test_status_creates_nothing(log, store, state_home):
    result = run_cli("status", log, "--to", store, "--skipped")
    assert result.code == 75
    assert "no cursor" in result.out
    assert not store.exists()
    assert not state_home.exists()


def test_status_shows_lag_and_can_limit_it(log, store):
    (log / "patch-1.rdfp").write_text(build_patch("[A S P 1]"))
    (log / "README.md").write_text("hello")
    run_cli("sync", log, "--to", store)
    size = (log / "patch-2.rdfp").write_text(build_patch("[A S P 2]"))
    result = run_cli("status", log, "--to", store, "--json", "--skipped")
    assert result.code == 0
    assert (result.json["head"], result.json["lag"]) == (f"patch-2.rdfp@{size}", size)
    assert result.json["passed_over"] == [{"file": "README.md", "why": "not a patch"}]
    assert run_cli("status", log, "--to", store, "--max-lag", size).code == 0
    assert run_cli("status", log, "--to", store, "--max-lag", size - 1).code == 75


def test_status_reports_sync_error_until_cursor_moves(log, store):
    (log / "patch-1.rdfp").write_text(build_patch("[A S P 1] [A S P]"))
    assert run_cli("sync", log, "--to", store).code == 65
    halted = run_cli("status", log, "--to", store, "--json")
    assert (halted.code, halted.json["state"]) == (65, "halted")
    run_cli("skip", log, "--to", store, "--at", halted.json["position"])
    after = run_cli("status", log, "--to", store, "--json")
    assert (after.code, after.json["last_error"]) == (0, halted.json["last_error"])


def test_status_continues_after_unreachable_store(write_config, log, fault_proxy, oxigraph):
    fault_proxy.select_error_status = lambda *_: 503
    run_cli("sync", log, "--to", oxigraph.url)
    config = write_config(
        {"name": "away", "source": log, "target": fault_proxy.url},
        {"source": log, "target": oxigraph.url},
    )
    result = run_cli("status", "--config", config)
    assert result.code == 75
    assert "HTTP 503" in result.out
    assert "log: no daemon is running" in result.out


def test_status_reports_heartbeat_timeout_and_stopped_daemon(
    start_daemon, log, oxigraph, state_home
):
    daemon = start_daemon({"source": log, "target": oxigraph.url})
    daemon.wait_for_state("following")
    (lock,) = state_home.glob("*/run.lock")
    os.utime(lock, (0, 0))
    assert daemon.run_command("status", "--json").json["state"] == "stalled"
    daemon.stop()
    assert daemon.run_command("status").code == 0
    (log / "patch-1.rdfp").write_text(build_patch("[A S P 1]"))
    assert daemon.run_command("status").code == 75


@pytest.mark.parametrize("content", [b"", b"[]", b'{"format": 1}', b'{"format": 99}', b"\xff"])
def test_read_report_returns_none_for_invalid_content(tmp_path, content):
    (tmp_path / "run.json").write_bytes(content)
    assert run_report.read_report(tmp_path, "run") is None
