"""Executes the code blocks of a page of the manual.

| Block | Action |
|---|---|
| `sh` | Runs each command, which must exit with 0 |
| `console` | Runs each `$ command` and compares its output; `...` matches any text |
| Any other language, first line `# NAME.EXT` | Writes the file NAME.EXT |

A command that ends in ` &` runs in the background. The ports that match PORT_PATTERN are replaced
with free ports, and a background command is awaited until each port that it names is open.
"""

import doctest
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from tests.servers.base import HOST, START_SECONDS, STOP_SECONDS, find_free_ports
from tests.support import wait_until

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
PORT_PATTERN = re.compile(r"(?:(?<=:)|(?<=port[ =]))(?:303|787|106|946)\d\b")
# Replication is asynchronous, so these read-only commands are repeated until their output matches.
POLLED_COMMANDS = ("syncd query", "syncd status")
POLL_TIMEOUT_SECONDS = 60


def read_code_blocks(page, heading=None):
    """Return (language, text) of the blocks under `heading`, or of the whole `page`."""
    text = (DOCS_DIRECTORY / page).read_text()
    if heading:
        text = text.split(f"\n## {heading}\n")[1].partition("\n## ")[0]
    return re.findall(r"^```(\w+)\n(.*?)^```$", text, re.M | re.S)


def split_commands(script):
    """Yield the commands of `script`. An open quote or a trailing backslash continues a line."""
    command = ""
    for line in script.splitlines(keepends=True):
        command += line
        with suppress(ValueError):
            if shlex.split(command, comments=True) and not line.endswith("\\\n"):
                yield command.strip()
                command = ""


def is_port_open(port):
    with socket.socket() as connection:
        return connection.connect_ex((HOST, port)) == 0


class GuideRunner:
    """A shell session in `directory`. `ports[3030]` is the port that replaces 3030."""

    def __init__(self, directory):
        self.directory = directory
        self.ports = defaultdict(find_free_ports(16).pop)
        self.background_processes = {}
        self.program_directory = directory / ".bin"
        self.program_directory.mkdir(parents=True)
        search_path = [self.program_directory, Path(sys.executable).parent, *os.get_exec_path()]
        self.environment = os.environ | {
            "PATH": os.pathsep.join(map(str, search_path)),
            "no_proxy": f"localhost,{HOST}",
        }

    def install_program(self, name, command):
        """Put a program `name` on PATH that runs `command` with its own arguments appended."""
        path = self.program_directory / name
        path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        path.chmod(0o755)

    def run_page(self, page, *headings):
        """Execute the sections `headings` of `page`, a path under docs/, or else all of it."""
        for heading in headings or [None]:
            for language, text in read_code_blocks(page, heading):
                if language == "sh":
                    for command in split_commands(text):
                        self.run_command(command)
                elif language == "console":
                    for example in re.split(r"^\$ ", text, flags=re.M)[1:]:
                        command = next(split_commands(example))
                        self.assert_output(command, example.removeprefix(command))
                elif file_name := re.match(r"# ([\w.-]+\.\w+)\n", text):
                    (self.directory / file_name[1]).write_text(self.replace_ports(text))

    def replace_ports(self, text):
        return PORT_PATTERN.sub(lambda match: str(self.ports[int(match[0])]), text)

    def run_command(self, command, check=True):
        """Run `command` and return its stdout and stderr, interleaved."""
        if command.endswith(" &"):
            self._start_background_command(command.removesuffix(" &"))
            return ""
        with self._start_process(command, subprocess.PIPE) as process:
            try:
                output = process.communicate(timeout=START_SECONDS)[0]
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        assert not (check and process.returncode), f"{command}: {process.returncode}\n{output}"
        return output

    def assert_output(self, command, expected):
        """Compare the output of `command` with `expected`, ignoring spacing and the exit code."""
        expected = self.replace_ports(expected).strip()
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        deadline = time.monotonic() + POLL_TIMEOUT_SECONDS * command.startswith(POLLED_COMMANDS)
        while True:
            output = self.run_command(command, check=not expected).strip()
            if doctest.OutputChecker().check_output(expected, output, flags):
                return
            assert time.monotonic() < deadline, f"{command}\n{output}\nexpected:\n{expected}"

    def stop_commands(self, prefix=""):
        """Terminate the background commands that start with `prefix`, the latest first."""
        for process, command in reversed(list(self.background_processes.items())):
            if command.startswith(prefix):
                del self.background_processes[process]
                process.terminate()
                try:
                    process.wait(STOP_SECONDS)
                except subprocess.TimeoutExpired:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()

    def _start_background_command(self, command):
        log_path = self.directory / ".background.log"
        with log_path.open("a") as log_file:
            process = self._start_process(f"exec {command}", log_file)
        self.background_processes[process] = command
        ports = [self.ports[int(port)] for port in PORT_PATTERN.findall(command)]
        wait_until(
            lambda: process.poll() is not None or all(map(is_port_open, ports)), START_SECONDS
        )
        assert process.poll() is None, f"{command} exited:\n{log_path.read_text()}"

    def _start_process(self, command, output):
        return subprocess.Popen(
            ["bash", "-e", "-o", "pipefail", "-c", self.replace_ports(command)],
            cwd=self.directory,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
