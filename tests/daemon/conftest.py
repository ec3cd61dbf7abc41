"""A daemon in a thread of the test, and a fault-injecting proxy for a real store."""

import json
import logging
import threading

import httpx
import pytest

from syncd import event_log
from syncd.cli.pipeline_selection import PipelineSelection
from syncd.daemon.service import Daemon
from tests.proxy import Proxy, Response
from tests.support import run_cli, wait_until


class DaemonThread:
    def __init__(self, config, captured_events):
        self.config, self._captured_events = config, captured_events
        selection = PipelineSelection(None, None, str(config), None, {})
        self.service = Daemon(selection.load_settings, selection.format_arguments)
        self.thread = threading.Thread(
            target=self.service.run_main_loop, args=[selection.load_settings()]
        )
        start_count = len(self.list_events("daemon_started"))
        self.thread.start()
        wait_until(lambda: len(self.list_events("daemon_started")) > start_count)
        wait_until(self.service.list_trackers)

    def list_events(self, name):
        """Return the fields of each event `name`, from all daemons of the test."""
        return [fields for event, fields in self._captured_events if event == name]

    def get_state(self, name="log"):
        return {tracker.name: tracker.report.state for tracker in self.service.list_trackers()}.get(
            name
        )

    def wait_for_state(self, state, name="log"):
        wait_until(lambda: self.get_state(name) == state)

    def run_command(self, *arguments):
        return run_cli(*arguments, "--config", self.config)

    def fetch_url(self, path):
        port = self.list_events("metrics_served")[-1]["port"]
        return httpx.get(f"http://127.0.0.1:{port}{path}", trust_env=False, verify=False)

    def reload_settings(self):
        def count_reloads():
            return len(self.list_events("reloaded") + self.list_events("reload_failed"))

        before = count_reloads()
        self.service.queue_action("reload")
        wait_until(lambda: count_reloads() > before)

    def stop(self):
        self.service.queue_action("stop")
        self.thread.join(30)
        assert not self.thread.is_alive()


@pytest.fixture
def write_config(tmp_path):
    def write_file(*pipelines, file="syncd.yaml", **global_settings):
        entries = [
            pipeline if "schedule" in pipeline else {"poll": "50ms", **pipeline}
            for pipeline in pipelines
        ]
        (tmp_path / file).write_text(
            json.dumps({**global_settings, "pipelines": entries}, default=str)
        )
        return tmp_path / file

    return write_file


@pytest.fixture
def start_daemon(write_config, monkeypatch):
    captured_events, daemons = [], []

    def capture_event(level, event, **fields):
        captured_events.append((event, {"level": logging.getLevelName(level), **fields}))

    def start_thread(*pipelines, **global_settings):
        daemons.append(DaemonThread(write_config(*pipelines, **global_settings), captured_events))
        return daemons[-1]

    monkeypatch.setattr(event_log, "emit", capture_event)
    monkeypatch.setenv("WATCHDOG_USEC", "150000")  # Shortens the health check interval.
    monkeypatch.delenv("NOTIFY_SOCKET", raising=False)
    yield start_thread
    for daemon in daemons:
        daemon.stop()


class FaultProxy(Proxy):
    def __init__(self, upstream):
        super().__init__(upstream)
        self.intercept = self._handle_request
        self.bodies = []
        self.select_error_status = lambda body, headers: None
        """Returns the HTTP status to inject, if any."""
        self.update_received, self.updates_allowed = threading.Event(), threading.Event()
        self.updates_allowed.set()

    def block_updates(self):
        self.update_received.clear()
        self.updates_allowed.clear()

    def _handle_request(self, request):
        self.bodies.append(body := request.body.decode())
        if status := self.select_error_status(body, request.headers):
            return Response(status)
        if request.is_update:
            self.update_received.set()
            self.updates_allowed.wait(30)
        return self.forward_request(request)


@pytest.fixture
def fault_proxy(oxigraph):
    with FaultProxy(oxigraph.url) as proxy:
        yield proxy
        proxy.updates_allowed.set()
