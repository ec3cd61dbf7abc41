import os
import shutil
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from syncd.daemon import partition_runner, pipeline_job
from syncd.errors import Unavailable
from syncd.replication.standby import Standby
from syncd.state import run_report
from tests.support import build_patch, read_integer_objects, wait_until


def write_patch(log, number, notation=None):
    (log / ".temporary").write_text(build_patch(notation or f"[A S P {number}]"))
    (log / ".temporary").rename(log / f"patch-{number}.rdfp")


def wait_for_transactions(daemon, count):
    def count_transactions():
        return sum(event["transactions"] for event in daemon.list_events("batch_applied"))

    wait_until(lambda: count_transactions() >= count)


def test_every_file_event_triggers_a_run(start_daemon, log, oxigraph):
    daemon = start_daemon({"source": log, "target": oxigraph.url, "poll": "1h"})
    daemon.wait_for_state("following")
    for number in range(1, 16):
        write_patch(log, number)
        wait_for_transactions(daemon, number)
    assert read_integer_objects(oxigraph.url) == list(range(1, 16))


def test_incomplete_transaction_is_applied_once_committed(start_daemon, tmp_path, oxigraph):
    file = tmp_path / "log"
    file.write_text(build_patch("[A S P 1] [A S P 2"))
    daemon = start_daemon({"source": file, "target": oxigraph.url, "poll": "1h"})
    wait_for_transactions(daemon, 1)
    assert read_integer_objects(oxigraph.url) == [1]
    assert daemon.run_command("status").code == 0
    with file.open("a") as growing:
        growing.write("TC .\n")
    wait_for_transactions(daemon, 2)
    assert read_integer_objects(oxigraph.url) == [1, 2]


def test_rows_without_tx_are_applied_after_settle_interval_despite_long_poll(
    start_daemon, log, oxigraph
):
    source = {"location": log, "settle": "100ms"}
    daemon = start_daemon({"source": source, "target": oxigraph.url, "poll": "1h"})
    daemon.wait_for_state("following")
    write_patch(log, 1, "A S P 1")
    wait_for_transactions(daemon, 1)
    assert read_integer_objects(oxigraph.url) == [1]


def test_source_directory_may_be_created_late_and_replaced(start_daemon, tmp_path, oxigraph):
    log = tmp_path / "log"
    daemon = start_daemon({"source": log, "target": oxigraph.url})
    daemon.wait_for_state("halted")
    (tmp_path / "new").mkdir()
    write_patch(tmp_path / "new", 1)
    (tmp_path / "new").rename(log)
    wait_for_transactions(daemon, 1)
    shutil.copytree(log, tmp_path / "copy")
    log.rename(tmp_path / "old")
    (tmp_path / "copy").rename(log)
    write_patch(log, 2)
    wait_for_transactions(daemon, 2)
    assert read_integer_objects(oxigraph.url) == [1, 2]


def test_glob_source_watches_its_newest_directory(start_daemon, log, oxigraph):
    (log / "a").mkdir()
    write_patch(log / "a", 1)
    daemon = start_daemon({"source": log / "*" / "*.rdfp", "target": oxigraph.url, "poll": "1h"})
    wait_for_transactions(daemon, 1)
    write_patch(log / "a", 2)
    wait_for_transactions(daemon, 2)
    assert read_integer_objects(oxigraph.url) == [1, 2]


def test_store_restored_from_backup_is_replayed(start_daemon, log, oxigraph):
    write_patch(log, 1)
    daemon = start_daemon({"source": log, "target": oxigraph.url})
    wait_for_transactions(daemon, 1)
    oxigraph.update("COPY <urn:syncd:state> TO <urn:state>; COPY DEFAULT TO <urn:data>")
    write_patch(log, 2)
    wait_for_transactions(daemon, 2)
    oxigraph.update("MOVE <urn:state> TO <urn:syncd:state>; MOVE <urn:data> TO DEFAULT")
    write_patch(log, 3)
    wait_for_transactions(daemon, 4)
    assert read_integer_objects(oxigraph.url) == [1, 2, 3]


def test_idle_daemon_detects_cleared_store(start_daemon, log, oxigraph):
    write_patch(log, 1)
    daemon = start_daemon({"source": log, "target": oxigraph.url})
    wait_for_transactions(daemon, 1)
    oxigraph.clear()
    wait_for_transactions(daemon, 2)
    assert read_integer_objects(oxigraph.url) == [1]


def test_outage_is_logged_once_and_replication_resumes_from_cursor(
    start_daemon, log, fault_proxy, oxigraph
):
    write_patch(log, 1)
    daemon = start_daemon({"source": log, "target": fault_proxy.url})
    wait_for_transactions(daemon, 1)
    failures = iter([503] * 3)
    fault_proxy.select_error_status = lambda body, _: "SELECT" in body and next(failures, None)
    daemon.wait_for_state("retrying")
    write_patch(log, 2)
    wait_for_transactions(daemon, 2)
    assert next(failures, None) is None
    assert read_integer_objects(oxigraph.url) == [1, 2]
    assert [event["transactions"] for event in daemon.list_events("batch_applied")] == [1, 1]
    assert len(daemon.list_events("pipeline_retrying")) == 1
    assert wait_until(lambda: daemon.list_events("pipeline_recovered"))[0]["was"] == "retrying"


@pytest.mark.slow
def test_halted_pipeline_resumes_after_suggested_skip_command(start_daemon, log, store):
    write_patch(log, 1, "[A S P 1] [A S P] [A S P 3]")
    daemon = start_daemon({"source": log, "target": store})
    (halt,) = wait_until(lambda: daemon.list_events("pipeline_halted"))
    status = daemon.run_command("status")
    assert status.code == 65
    assert halt["hint"][1] in status.out
    skip = halt["hint"][1].partition("syncd ")[2].split()
    assert daemon.run_command(*skip).code == 0
    daemon.wait_for_state("following")
    wait_until(lambda: read_integer_objects(store) == [1, 3])
    after = daemon.run_command("status", "--json", "--skipped")
    assert (after.code, after.json["lag"], after.json["last_error"]["exit_code"]) == (0, 0, 65)
    assert len(after.json["skipped"]) == len(after.json["dead_letters"]) == 1


def test_halted_pipeline_resumes_after_patch_is_corrected(start_daemon, log, oxigraph):
    write_patch(log, 1, "[A S P]")
    daemon = start_daemon({"source": log, "target": oxigraph.url})
    wait_until(lambda: daemon.service.list_trackers()[0].error_counts["halted"] >= 3)
    write_patch(log, 1)
    daemon.wait_for_state("following")
    assert read_integer_objects(oxigraph.url) == [1]
    assert len(daemon.list_events("pipeline_halted")) == 1


def test_corrected_token_file_is_reloaded(start_daemon, log, fault_proxy, oxigraph, tmp_path):
    write_patch(log, 1)
    (token := tmp_path / "token").write_text("wrong-secret")
    fault_proxy.select_error_status = lambda _, headers: (
        headers["authorization"] != "Bearer right" and 401
    )
    daemon = start_daemon(
        {"source": log, "target": {"location": fault_proxy.url, "auth": {"token-file": token}}}
    )
    daemon.wait_for_state("halted")
    status = daemon.run_command("status")
    assert status.code == 78
    assert "wrong-secret" not in status.out + str(daemon.list_events("pipeline_halted"))
    token.write_text("right")
    wait_for_transactions(daemon, 1)
    assert read_integer_objects(oxigraph.url) == [1]


def test_persistent_gap_is_reported_as_waiting(start_daemon, log, oxigraph, monkeypatch):
    monkeypatch.setattr(partition_runner, "WAITING_REPORT_DELAY_SECONDS", 0.1)
    write_patch(log, 1)
    write_patch(log, 3)
    daemon = start_daemon({"source": log, "target": oxigraph.url})
    daemon.wait_for_state("waiting")
    status = daemon.run_command("status")
    assert status.code == 0
    assert "number 2 is missing" in status.out
    monkeypatch.setattr(run_report, "WAITING_GRACE_SECONDS", 0)
    assert daemon.run_command("status").code == 75
    write_patch(log, 2)
    wait_for_transactions(daemon, 3)
    daemon.wait_for_state("following")


def test_halted_and_slow_pipelines_do_not_block_others(
    start_daemon, tmp_path, fault_proxy, oxigraph
):
    logs = {name: tmp_path / name for name in ("bad", "slow", "good")}
    for number, log in enumerate(logs.values()):
        log.mkdir()
        write_patch(log, 1, f"[A S P {number or ''}]")
    fault_proxy.block_updates()
    daemon = start_daemon(
        *({"source": log, "target": fault_proxy.url if name == "slow" else oxigraph.url}
          for name, log in logs.items())
    )  # fmt: skip
    daemon.wait_for_state("halted", "bad")
    assert fault_proxy.update_received.wait(30)
    write_patch(logs["good"], 2, "[A S P 3]")
    wait_for_transactions(daemon, 2)
    assert read_integer_objects(oxigraph.url) == [2, 3]
    fault_proxy.updates_allowed.set()
    wait_for_transactions(daemon, 3)
    assert read_integer_objects(oxigraph.url) == [1, 2, 3]
    daemon.wait_for_state("following", "slow")


def test_pipelines_and_commands_share_an_embedded_store(start_daemon, tmp_path, store):
    for number, name in enumerate("ab"):
        (tmp_path / name).write_text(build_patch(f"[A S P {number}]"))
    daemon = start_daemon(*({"source": tmp_path / name, "target": store} for name in "ab"))
    wait_for_transactions(daemon, 2)
    assert daemon.run_command("seek", "--name", "a", "--at", "start").code == 0
    wait_for_transactions(daemon, 3)
    assert daemon.run_command(
        "query", "--name", "a", "SELECT ?o {?s ?p ?o} ORDER BY ?o"
    ).out.split() == [*"o01"]


def test_cron_pipeline_runs_on_trigger_and_retries_failures(
    start_daemon, log, fault_proxy, oxigraph
):
    write_patch(log, 1)
    month = (datetime.now(UTC).month + 5) % 12 + 1
    daemon = start_daemon(
        {"source": log, "target": fault_proxy.url, "schedule": f"0 0 1 {month} *"}
    )
    daemon.reload_settings()
    assert (daemon.get_state(), fault_proxy.bodies) == ("scheduled", [])
    failures = iter([503])
    fault_proxy.select_error_status = lambda *_: next(failures, None)
    (job_id,) = daemon.service._jobs
    daemon.service._scheduler.schedule_run(job_id)
    wait_for_transactions(daemon, 1)
    daemon.wait_for_state("scheduled")
    assert read_integer_objects(oxigraph.url) == [1]


def test_standby_daemon_takes_over_on_failover(start_daemon, log, oxigraph, tmp_path, monkeypatch):
    monkeypatch.setattr(Standby.__init__, "__defaults__", (0.5, *Standby.__init__.__defaults__[1:]))
    pipeline = {"source": log, "target": oxigraph.url}
    instances = []
    for name in "ab":  # If both created the cursor at once, one would enter standby at start-up.
        instances.append(start_daemon(pipeline, file=f"{name}.yaml", **{"state-dir": name}))
        instances[-1].wait_for_state("following")
    write_patch(log, 1)
    write_patch(log, 2, "[D S P 1 / A S P 2]")
    wait_until(
        lambda: sorted(instance.get_state() for instance in instances) == ["following", "standby"]
    )
    active, passive = sorted(instances, key=lambda instance: instance.get_state())
    assert passive.run_command("status").code == 0
    active.stop()
    write_patch(log, 3)
    wait_until(lambda: read_integer_objects(oxigraph.url) == [2, 3])
    passive.wait_for_state("following")
    assert passive.list_events("standby_took_over")


@pytest.mark.parametrize("kind", ["server", "embedded"])
def test_reload_leaks_no_file_descriptors(start_daemon, log, oxigraph, store, kind):
    daemon = start_daemon({"source": log, "target": oxigraph.url if kind == "server" else store})

    def reload_and_count_descriptors(number):
        daemon.reload_settings()
        write_patch(log, number)
        wait_for_transactions(daemon, number)
        return len(os.listdir("/proc/self/fd"))

    first, threads = reload_and_count_descriptors(1), threading.active_count()
    for number in range(2, 7):
        reload_and_count_descriptors(number)
    wait_until(lambda: len(os.listdir("/proc/self/fd")) <= first + 2)
    assert threading.active_count() <= threads + 3


def test_build_failure_is_retried_despite_long_poll(start_daemon, log, oxigraph, monkeypatch):
    failures, build_pipelines = [Unavailable("injected")], pipeline_job.build_pipelines

    def fail_once(*arguments):
        if failures:
            raise failures.pop()
        return build_pipelines(*arguments)

    monkeypatch.setattr(pipeline_job, "build_pipelines", fail_once)
    write_patch(log, 1)
    daemon = start_daemon({"source": log, "target": oxigraph.url, "poll": "1h"})
    wait_for_transactions(daemon, 1)
    assert [event["cause"] for event in daemon.list_events("pipeline_retrying")] == ["injected"]


def test_polling_resumes_after_wall_clock_is_set_back(start_daemon, log, oxigraph):
    daemon = start_daemon({"source": log, "target": oxigraph.url})
    daemon.wait_for_state("following")
    for job in daemon.service._scheduler._scheduler.get_jobs():
        job.modify(next_run_time=datetime.now(UTC) + timedelta(hours=1))
    (tracker,) = daemon.service.list_trackers()
    deadline = time.time() + 0.2
    wait_until(lambda: tracker.last_success_time > deadline)
