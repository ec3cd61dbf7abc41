import os
import signal
import subprocess
import sys

import pytest

from syncd.diff import quad_diff
from syncd.operations import create_patch
from tests.support import run_cli

SCRIPT = """
import os, time
from syncd.filesystem.child_process import fill_in_child_process

def fill_sorters():
    print(os.getpid(), flush=True)
    time.sleep(60)

with fill_in_child_process([], fill_sorters):
    time.sleep(60)
"""


@pytest.fixture
def paths(tmp_path):
    common_lines = '_:a <urn:p> _:b .\n_:b <urn:p> "same" .\n<urn:s> <urn:p> "same" .\n'
    for name in ("old", "new"):
        lines = f'<urn:s> <urn:p> "{name}" .\n_:c <urn:p> "{name}" .\n'
        (tmp_path / f"{name}.nt").write_text(common_lines + lines)
    return tmp_path / "old.nt", tmp_path / "new.nt"


def compute_rows(paths):
    result = run_cli("diff", *paths)
    assert result.code == 0, result.err
    return [line for line in result.out.splitlines() if line[0] in "AD"]


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("is_child_killed", [False, True])
def test_two_processes_give_the_rows_of_one(paths, monkeypatch, is_child_killed):
    expected_rows = compute_rows(paths)
    parent_id, sort_lines, parent_calls = os.getpid(), quad_diff._sort_lines, []

    def sort_and_record(*arguments):
        sort_lines(*arguments)
        if os.getpid() == parent_id:
            parent_calls.append(arguments)
        elif is_child_killed:
            arguments[1].export_runs()
            os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr(create_patch, "_MIN_FORK_FILE_SIZE", 1)
    monkeypatch.setattr(quad_diff, "_sort_lines", sort_and_record)
    assert [row[0] for row in expected_rows] == list("DDAA")
    assert compute_rows(paths) == expected_rows
    assert len(parent_calls) == 1 + is_child_killed


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("invalid_index", [0, 1])
def test_syntax_error_in_either_process_is_reported(paths, monkeypatch, invalid_index):
    monkeypatch.setattr(create_patch, "_MIN_FORK_FILE_SIZE", 1)
    paths[invalid_index].write_text("<urn:s> <urn:p> <urn:o> .\ninvalid\n")
    result = run_cli("diff", *paths)
    assert (result.code, result.out) == (65, "")
    assert f"{paths[invalid_index]}, line 2" in result.err


def test_child_exits_when_its_parent_is_killed():
    with subprocess.Popen([sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE) as parent:
        child_id = int(parent.stdout.readline())
        parent.kill()
        try:
            # The pipe reaches its end only when the child has also exited.
            assert parent.communicate(timeout=20) == (b"", None)
        except subprocess.TimeoutExpired:
            os.kill(child_id, signal.SIGKILL)
            raise
