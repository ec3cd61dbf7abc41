"""A recorded pipeline, restored so that the current code can continue it."""

import json
import os
import shutil
from hashlib import blake2b
from pathlib import Path

import pyoxigraph
import yaml

from tests.golden.generate import OUTPUT_DIRECTORY, WORK_DIRECTORY
from tests.support import run_cli

TEXT_KEYS = {"what", "where", "hint", "cause", "finding", "guarantee", "why"}
"""Messages for people, whose wording may change."""


def compute_state_directory_name(target, state_graph="urn:syncd:state"):
    """Return the name that format 1 gives the state directory of the pipeline `golden`."""
    identity = f"golden {target} {state_graph}".encode()
    return f"golden-{blake2b(identity, digest_size=4).hexdigest()}"


def assert_contains(actual, expected, path="output"):
    """Assert that `actual` has every field of `expected` with the same value; it may have more."""
    key = path.rpartition(".")[2]
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert name in actual, f"{path}.{name} is missing"
            assert_contains(actual[name], value, f"{path}.{name}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{path}[{index}]")
    elif key in TEXT_KEYS or key == "seconds":
        assert type(actual) is type(expected), path
    else:
        assert actual == expected, path


def remove_state_quads(quads):
    return {quad for quad in quads if not str(quad.graph_name).endswith(":state>")}


class Scenario:
    """The store, the state directory and the `initial` input files, restored in `directory`."""

    def __init__(self, name, directory):
        self.recorded_directory, self.directory = OUTPUT_DIRECTORY / name, directory
        config_file = Path(shutil.copy(self.recorded_directory / "syncd.yaml", directory))
        (settings,) = yaml.safe_load(config_file.read_text())["pipelines"]
        state_graph = settings.get("state-graph", "urn:syncd:state")
        state_name = compute_state_directory_name(directory / "store", state_graph)
        self.state_directory = directory / "state" / state_name
        self._replacements = {str(WORK_DIRECTORY / name): str(directory)}
        for recorded_state in self.recorded_directory.glob("state/*"):
            shutil.copytree(recorded_state, self.state_directory)
            self._replacements[recorded_state.name] = state_name
        for path in self.state_directory.glob("*.json*"):
            path.write_text(self._replace_locations(path.read_text()))
        outputs = (self.recorded_directory / "outputs.json").read_text()
        self.commands = json.loads(self._replace_locations(outputs))
        if name == "versions_dated":  # The last patch repeats a date, which takes two more triples.
            self.commands["final"][0]["output"][0]["added"] += 2
        self.open_store().extend(self.read_recorded_quads("store.nq"))
        self.install_log("initial")

    def install_log(self, phase):
        """Make the log directory equal to that of `phase`, leaving unchanged files untouched."""
        source, log = self.recorded_directory / phase / "log", self.directory / "log"
        for path in source.rglob("*"):
            copy = log / path.relative_to(source)
            if path.is_file() and not (copy.exists() and copy.read_bytes() == path.read_bytes()):
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(path.read_bytes())
                # An old modification time shows that the writer has finished.
                os.utime(copy, (1_700_000_000, 1_700_000_000))

    def open_store(self):
        return pyoxigraph.Store(self.directory / "store")

    def read_data(self):
        return remove_state_quads(self.open_store())

    def read_recorded_quads(self, file_name):
        return set(pyoxigraph.parse(path=self.recorded_directory / file_name))

    def read_recorded_data(self, file_name):
        return remove_state_quads(self.read_recorded_quads(file_name))

    def delete_data(self):
        store = self.open_store()
        for quad in remove_state_quads(store):
            store.remove(quad)

    def run_command(self, *arguments, exit_code=0):
        """Run a command with `--json`, check its exit code, and return the objects it printed."""
        result = run_cli(*arguments, "--config", "syncd.yaml", "--json")
        assert result.code == exit_code, result.err + result.out
        return list(map(json.loads, result.out.splitlines()))

    def repeat_command(self, command):
        """Run a recorded command and check its output against the recorded one."""
        output = self.run_command(*command["arguments"], exit_code=command["exit_code"])
        assert_contains(output, command["output"])

    def _replace_locations(self, text):
        for old, new in self._replacements.items():
            text = text.replace(old, new)
        return text
