"""The daemon checks applied files on file events."""

import sys

import pytest

from tests.support import build_patch, read_integer_objects, wait_until


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
@pytest.mark.parametrize("daemon_count", [1, 2])
def test_edit_halts_daemon_until_file_is_restored(
    start_daemon, log, oxigraph, tmp_path, daemon_count
):
    pipeline = {"source": log, "target": oxigraph.url}
    daemons = [
        start_daemon(pipeline, file=f"{index}.yaml", **{"state-dir": tmp_path / f"state-{index}"})
        for index in range(daemon_count)
    ]
    for number in range(1, 7):
        (log / f"patch-{number}").write_text(build_patch(f"[A S P {number}]"))
        wait_until(lambda number=number: number in read_integer_objects(oxigraph.url))
    (log / "patch-2").write_text(build_patch("[A S P 9]"))
    events = wait_until(lambda: daemons[0].list_events("pipeline_halted"))
    assert "patch-2 was modified" in str(events[0])
    (log / "patch-2").write_text(build_patch("[A S P 2]"))
    (log / "patch-7").write_text(build_patch("[A S P 7]"))
    wait_until(lambda: read_integer_objects(oxigraph.url) == [*range(1, 8)])
