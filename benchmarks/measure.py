"""Timing commands, and printing tables."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

SYNCD = str(Path(sys.executable).with_name("syncd"))

# A child's peak memory starts at its parent's, so a minimal intermediate process launches it.
_MEASURE_PROGRAM = """
import os, subprocess, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[2:]).pid, 0)
values = time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
os.write(int(sys.argv[1]), " ".join(map(str, values)).encode())
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    stdout: str


def measure_command(*command: object, keep_output: bool = True) -> Measurement:
    """Run a command, which must succeed."""
    read_descriptor, write_descriptor = os.pipe()
    # An installed package has its bytecode cached.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    environment.pop("PYTHONUNBUFFERED", None)
    process = subprocess.run(
        [sys.executable, "-S", "-c", _MEASURE_PROGRAM, str(write_descriptor), *map(str, command)],
        stdout=subprocess.PIPE if keep_output else subprocess.DEVNULL,
        stderr=None if keep_output else subprocess.DEVNULL,
        pass_fds=[write_descriptor],
        env=environment,
        text=True,
        check=True,
    )
    os.close(write_descriptor)
    with open(read_descriptor) as values:
        return Measurement(*map(float, values.read().split()), process.stdout or "")


def measure_seconds(action: object) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def print_row(cells: Sequence[object], header: bool = False) -> None:
    """Print and flush one row of a Markdown table."""
    formatted_cells = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(
        "\n" * header + f"| {' | '.join(formatted_cells)} |" + f"\n{'|---' * len(cells)}|" * header,
        flush=True,
    )
