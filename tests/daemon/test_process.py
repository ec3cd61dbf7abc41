"""The daemon as a process of its own: signals, systemd's protocol, and the units."""

import json
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from syncd.cli import privileges
from syncd.config.loader import read_yaml, validate_settings
from syncd.config.settings import Settings
from syncd.daemon import service
from tests.support import EXAMPLES, SYNCD, build_patch, read_integer_objects, run_cli

UNITS = EXAMPLES.parent / "systemd"


class NotifySocket:
    """systemd's end of the notification socket."""

    def __init__(self, receiver):
        self.receiver = receiver

    def wait_for_line(self, line):
        while line not in self.receiver.recv(4096).decode().split("\n"):
            pass


@pytest.fixture
def notify_socket(monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        receiver.bind("")  # The kernel picks an abstract name.
        receiver.settimeout(30)
        monkeypatch.setenv("NOTIFY_SOCKET", f"@{receiver.getsockname()[1:].decode()}")
        monkeypatch.setenv("WATCHDOG_USEC", "300000")
        yield NotifySocket(receiver)


@pytest.fixture
def launch_daemon():
    with ExitStack() as stack:

        def start_process(*arguments):
            command = [SYNCD, "run", *map(str, arguments)]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE))
            stack.callback(process.kill)
            return process

        yield start_process


def test_notifies_reloads_and_finishes_the_request_in_flight(
    notify_socket, launch_daemon, log, fault_proxy, oxigraph
):
    process = launch_daemon(log, "--to", fault_proxy.url, "--batch-size", 1)
    for line in ("READY=1", "WATCHDOG=1", "STATUS=1 following"):
        notify_socket.wait_for_line(line)
    process.send_signal(signal.SIGHUP)
    notify_socket.wait_for_line("RELOADING=1")
    notify_socket.wait_for_line("READY=1")
    fault_proxy.block_updates()
    (log / "patch-1.rdfp").write_text(build_patch("[A S P 1] [A S P 2]"))
    assert fault_proxy.update_received.wait(30)
    notify_socket.wait_for_line("WATCHDOG=1")
    process.terminate()
    notify_socket.wait_for_line("STOPPING=1")
    assert process.poll() is None
    fault_proxy.updates_allowed.set()
    assert process.wait(30) == 0
    assert read_integer_objects(oxigraph.url) == [1]
    logged = [json.loads(line) for line in process.stderr]
    assert [event["event"] for event in logged] == [
        "daemon_started",
        "reloaded",
        "daemon_stopping",
        "batch_applied",
        "daemon_stopped",
    ]
    assert logged[3]["pipeline"] == "log"


def test_second_signal_terminates_immediately_and_status_reports_dead(
    notify_socket, launch_daemon, log, fault_proxy
):
    fault_proxy.block_updates()
    process = launch_daemon(log, "--to", fault_proxy.url)
    assert fault_proxy.update_received.wait(30)
    process.terminate()
    notify_socket.wait_for_line("STOPPING=1")
    process.terminate()
    assert process.wait(30) == -signal.SIGTERM
    status = run_cli("status", log, "--to", fault_proxy.url, "--json")
    assert (status.code, status.json["state"]) == (75, "dead")


def test_watchdog_notifications_stop_when_scheduler_stalls(
    start_daemon, notify_socket, log, oxigraph, monkeypatch
):
    monkeypatch.setattr(service, "SCHEDULER_TIMEOUT_SECONDS", 0.2)
    daemon = start_daemon({"source": log, "target": oxigraph.url, "poll": "1h"})
    notify_socket.wait_for_line("STATUS=1 following")
    daemon.service._scheduler._scheduler.pause()
    notify_socket.wait_for_line("STATUS=1 stalled")
    daemon.service.queue_action("stop")
    assert notify_socket.receiver.recv(4096) == b"STOPPING=1"


def test_example_configuration_is_valid_with_all_its_pipelines(tmp_path):
    text = (UNITS / "syncd.yaml").read_text()
    for commented in ("  # - ", "  #   "):
        text = text.replace(commented, commented.replace("# ", ""))
    (tmp_path / "syncd.yaml").write_text(text)
    assert len(validate_settings(Settings, read_yaml(str(tmp_path / "syncd.yaml"))).pipelines) == 3


@pytest.mark.interop
def test_units_pass_systemd_verification_and_security_analysis(tmp_path):
    units = []
    for unit in (*UNITS.glob("*.service"), *UNITS.glob("*.timer")):
        units.append(tmp_path / unit.name)
        units[-1].write_text(unit.read_text().replace("/opt/syncd/bin/syncd", SYNCD))
    verified = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True)
    assert (verified.returncode, verified.stdout + verified.stderr) == (0, b"")
    for unit in UNITS.glob("*.service"):
        command = ["systemd-analyze", "security", "--offline=true", "--threshold=20", unit]
        subprocess.run(command, check=True, capture_output=True)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
@pytest.mark.parametrize("selected_by", ["configuration", "store"])
def test_command_started_as_root_creates_no_root_owned_files(selected_by, monkeypatch):
    home, nobody = Path(tempfile.mkdtemp()), pwd.getpwnam("nobody")
    (home / "log").write_text(build_patch("[A S P 1] [A S P]"))
    config = home / "syncd.yaml"
    config.write_text("{state-dir: ., pipelines: [{source: log, target: store}]}")
    try:
        run_cli("sync", "--config", config)  # It also loads all that the child will need.
        run_cli("query", home / "store", "ASK {}")
        position = run_cli("status", "--config", config, "--json").json["position"]
        run_cli("skip", "--help")
        for path in (home, *home.rglob("*")):
            os.chown(path, nobody.pw_uid, nobody.pw_gid)
        monkeypatch.setattr(privileges, "SERVICE_STATE", home)
        arguments = (
            ["--config", config]
            if selected_by != "store"
            else [home / "log", "--to", home / "store"]
        )
        if (child := os.fork()) == 0:
            code = 1
            try:
                code = run_cli("skip", *arguments, "--at", position).code
            finally:
                os._exit(code)
        assert os.waitpid(child, 0)[1] == 0
        assert list(home.glob("*/dead-letters.jsonl"))
        assert {path.stat().st_uid for path in home.rglob("*")} == {nobody.pw_uid}
    finally:
        shutil.rmtree(home)
