import socket
from datetime import UTC, datetime, timedelta

import pytest

from syncd.cli.pipeline_selection import PipelineSelection
from syncd.config.schedule import build_cron_trigger
from syncd.daemon.service import Daemon
from syncd.errors import ConfigError
from tests.support import build_patch, read_integer_objects, wait_until

INVALID_SETTINGS = [
    ({"schedule": "every day"}, "five fields"),
    ({"schedule": "61 * * * *"}, "not valid"),
    ({"schedule": "0 0 30 2 *"}, "match no date"),
    ({"schedule": "0 0 * * 8"}, "weekday"),
    ({"source": "-"}, "stream"),
    ({"source": "ftp://127.0.0.1/log"}, "scheme is not one of"),
    ({"transformers": [{"name": "no.such:Module"}]}, "cannot load"),
    ({"target": {"location": "http://127.0.0.1/", "auth": {"token-file": "none"}}}, "secret"),
]


def get_startup_error(config):
    selection = PipelineSelection(None, None, str(config), None, {})
    daemon = Daemon(selection.load_settings, selection.format_arguments)
    daemon.queue_action("stop")
    with pytest.raises(ConfigError) as raised:
        daemon.run_main_loop(selection.load_settings())
    return raised.value.what


@pytest.mark.parametrize(("change", "message"), INVALID_SETTINGS)
def test_invalid_settings_fail_startup(write_config, log, store, change, message):
    assert message in get_startup_error(write_config({"source": log, "target": store, **change}))
    assert not store.exists()


def test_port_in_use_or_unwritable_state_directory_fails_startup(write_config, log, store):
    pipeline = {"source": log, "target": store}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "metrics" in get_startup_error(
            write_config(pipeline, metrics=str(listener.getsockname()[1]))
        )
    assert "state directory" in get_startup_error(
        write_config(pipeline, **{"state-dir": "syncd.yaml/state"})
    )


def test_reload_adds_and_removes_pipelines_unless_invalid(
    start_daemon, write_config, tmp_path, oxigraph
):
    def append_patch(name, number):
        with (tmp_path / name).open("a") as file:
            file.write(build_patch(f"[A S P {number}]"))
        return {"source": tmp_path / name, "target": oxigraph.url}

    daemon = start_daemon(append_patch("old", 1), metrics="0")
    write_config(append_patch("old", 2), {**append_patch("new", 3), "schedule": "never"})
    daemon.reload_settings()
    daemon.config.write_text("pipelines: [")
    daemon.reload_settings()
    assert len(daemon.list_events("reload_failed")) == 2
    append_patch("old", 4)
    wait_until(lambda: read_integer_objects(oxigraph.url) == [1, 2, 4])
    write_config(append_patch("new", 5), metrics="0")
    (old,) = daemon.service._jobs.values()
    daemon.reload_settings()
    assert old.finished.wait(30)  # A step in flight may still read the log.
    append_patch("old", 6)
    append_patch("new", 7)
    wait_until(lambda: read_integer_objects(oxigraph.url) == [1, 2, 3, 4, 5, 7])
    daemon.wait_for_state("following", "new")
    assert daemon.fetch_url("/healthz").json()["pipelines"] == {"new": "following"}


def test_reload_changes_a_running_pipeline(start_daemon, write_config, log, oxigraph):
    (log / "patch-1.rdfp").write_text(build_patch("[A S P / A S P 1]"))
    daemon = start_daemon({"source": log, "target": oxigraph.url})
    daemon.wait_for_state("halted")
    write_config({"source": log, "target": oxigraph.url, "ignore-bad-tuples": True})
    daemon.reload_settings()
    daemon.wait_for_state("following")
    assert read_integer_objects(oxigraph.url) == [1]


@pytest.mark.parametrize(
    ("expression", "days"),
    [  # 3 January 2027 is a Sunday.
        ("0 0 * * 0", [3, 10]),
        ("0 0 * * 7", [3, 10]),
        ("@weekly", [3, 10]),
        ("0 0 * * 1-5", [1, 4, 5, 6, 7, 8]),
        ("0 0 * jan SAT-SUN", [2, 3, 9, 10]),
        ("0 0 * * */3", [2, 3, 6, 9, 10]),
        ("0 0 5 * mon", [4, 5]),
        ("0 0 */5 * *", [1, 6]),
    ],
)
def test_schedule_follows_cron_semantics(expression, days):
    trigger, now, fire_days = build_cron_trigger(expression), datetime(2027, 1, 1, tzinfo=UTC), []
    while (now := trigger.get_next_fire_time(None, now)) < datetime(2027, 1, 11, tzinfo=UTC):
        fire_days.append(now.day)
        now += timedelta(seconds=1)
    assert fire_days == days
