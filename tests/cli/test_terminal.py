import os
import pty
import subprocess
from contextlib import contextmanager

import pytest

from tests.support import EXAMPLES, SYNCD, build_patch, run_cli

DUMP = EXAMPLES / "mirror/monday.ttl"


@contextmanager
def run_on_terminal(*arguments):
    """Yields the lines that the command shows."""
    screen, terminal = pty.openpty()
    process = subprocess.Popen([SYNCD, *arguments], stdout=terminal, stderr=terminal)
    os.close(terminal)
    with process, open(screen, errors="replace") as lines:
        try:
            yield lines
        finally:
            process.kill()


def test_the_daemon_shows_a_command_on_a_line_of_its_own(log, store):
    (log / "p.rdfp").write_text(build_patch("[A S P]"))
    with run_on_terminal("run", log, "--to", store) as lines:
        line = next(line for line in lines if "syncd skip" in line)
    assert line.endswith(f": syncd skip {log} --to {store} --at start\n")


def test_diff_refuses_binary_output_to_a_terminal():
    with run_on_terminal("diff", os.devnull, DUMP, "--format", "binary") as lines:
        assert "cannot write to a terminal" in next(lines)


def test_diff_rejects_an_empty_log_argument(log, monkeypatch):
    monkeypatch.chdir(log)
    assert run_cli("diff", "--append", "", DUMP).code == 2


@pytest.mark.parametrize("command", [["diff", os.devnull], ["convert", "--format", "text"]])
def test_full_disk_error_names_its_cause(command):
    with open("/dev/full", "w") as full:
        process_result = subprocess.run(
            [SYNCD, *command, DUMP], stdout=full, stderr=subprocess.PIPE
        )
    assert process_result.returncode == 75 and process_result.stderr.decode().splitlines() == [
        "error: cannot write: No space left on device [output-disk-full]",
        "  Free disk space for the output, and in $TMPDIR.",
    ]
