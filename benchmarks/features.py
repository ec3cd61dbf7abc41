"""syncd's own CPU time and memory for each feature, small and at ten times the size.

The data is unlike that of the other benchmarks: sensors that are updated at random, with skewed
transaction sizes, nested blank nodes, dates, decimals and non-ASCII text.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path

from benchmarks.catch_up import clear_store
from benchmarks.ldes import publish_feed
from benchmarks.log_server import HOST, run_process, run_server
from benchmarks.measure import SYNCD, Measurement, measure_command, print_row
from benchmarks.workloads import XSD
from syncd.terms import RDF
from tests.servers.ldes_feed import FeedServer
from tests.servers.oxigraph import Oxigraph

BASE = "https://sensors.example/"
ROWS_PER_SENSOR = 8
VERSIONING = {
    "name": "Ldio:VersionObjectCreator",
    "config": {"member-type": f"{BASE}Sensor", "date-observed-property": f"{BASE}modified"},
}
LIBRARY_PROGRAM = """
import json, sys, syncd
settings = json.loads(sys.argv[1])
with syncd.Replicator(**{key.replace("-", "_"): settings[key] for key in settings}) as replicator:
    print(replicator.sync().position)
"""


def describe_sensor(number: int, revision: int) -> list[str]:
    """Return the quads of a sensor. The last three depend on `revision`."""
    sensor, location = f"<{BASE}sensor/{number * 2654435761 % 2**32:x}>", f"_:location{number}"
    timestamp = datetime(2024, 1, 1) + timedelta(seconds=revision)
    triples = [
        f"{sensor} <{RDF}type> <{BASE}Sensor>",
        f'{sensor} <{BASE}label> "Messgerät \\"{number}\\" 東"@de',
        f"{sensor} <{BASE}location> {location}",
        f'{location} <{BASE}latitude> "{number % 90}.{number % 997}"^^<{XSD}decimal>',
        f'{location} <{BASE}note> "{"roof " * (number % 20)}"',
        f'{sensor} <{BASE}value> "{revision % 40}.{revision % 101:02}"^^<{XSD}decimal>',
        f'{sensor} <{BASE}modified> "{timestamp.isoformat()}Z"^^<{XSD}dateTime>',
        f'{sensor} <{BASE}status> "status {revision}"',
    ]
    return [f"{triple} <{BASE}graph/{number % 40}> .\n" for triple in triples]


def generate_sensor_patches(row_count: int) -> Iterator[str]:
    """Yield patches with `row_count` rows in all. Most change one sensor, and a few many."""
    rng, revisions, revision = random.Random(3), [], 0
    while row_count > 0:
        rows, revision = [], revision + 1
        for _ in range(min(int(rng.paretovariate(1.3)), 200)):
            number = rng.randrange(2 * len(revisions) + 1)
            if number >= len(revisions):
                rows += [f"A {quad}" for quad in describe_sensor(len(revisions), revision)]
                revisions.append(revision)
            elif revisions[number] != revision:
                rows += [f"D {quad}" for quad in describe_sensor(number, revisions[number])[-3:]]
                rows += [f"A {quad}" for quad in describe_sensor(number, revision)[-3:]]
                revisions[number] = revision
        row_count -= len(rows)
        yield f"TX .\n{''.join(rows)}TC .\n"


class Workload:
    """The inputs of one size, each created on first use."""

    def __init__(self, stack: ExitStack, server: Oxigraph, row_count: int) -> None:
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.stack, self.server, self.row_count = stack, server, row_count
        self.patches = list(generate_sensor_patches(row_count))
        self.middle_version = len(self.patches) // 2
        self.patch_file = self.directory / "log.rdfp"
        self.patch_file.write_text("".join(self.patches), "utf-8")
        self.empty_patch_file = self.directory / "empty.rdfp"
        self.empty_patch_file.write_text("TX .\nTC .\n")

    def create_path(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.directory), "data")

    def write_dump(self, path: Path, change_interval: int = sys.maxsize) -> Path:
        with path.open("w", encoding="utf-8") as file:
            for number in range(1, self.row_count // ROWS_PER_SENSOR):
                file.writelines(describe_sensor(number, number + (number % change_interval == 0)))
        os.utime(path, (0, 0))
        return path

    @cached_property
    def patch_directory(self) -> Path:
        (directory := self.create_path()).mkdir()
        for number, patch in enumerate(self.patches):
            (directory / f"{number}.rdfp").write_text(patch, "utf-8")
        return directory

    @cached_property
    def dump(self) -> Path:
        return self.write_dump(self.directory / "dump.nq")

    @cached_property
    def log(self) -> Path:
        measure_command(
            SYNCD, "sync", self.patch_file, "--to", f"log:{(log := self.create_path())}"
        )
        return log

    @cached_property
    def versioned_log(self) -> Path:
        target = f"log:{(log := self.create_path())}"
        self.measure_sync(self.patch_file, target=target, transformers=[VERSIONING])
        return log

    @cached_property
    def versioned_store(self) -> Path:
        store = self.create_path()
        self.measure_sync(self.patch_file, target=store, transformers=[VERSIONING])
        return store

    @cached_property
    def feed_url(self) -> str:
        feed = self.stack.enter_context(FeedServer())
        publish_feed(feed, self.row_count // ROWS_PER_SENSOR, 250, is_lazy=False)
        return feed.url

    def serve_log(self, log: Path) -> str:
        port, _ = self.stack.enter_context(run_server(log.parent))
        return f"http://{HOST}:{port}/{log.name}"

    def copy_log(self) -> Path:
        return shutil.copytree(self.log, self.create_path())

    def write_config(self, source: object, target: object = None, **settings: object) -> Path:
        """Return the configuration of a new pipeline. By default, empty the server for it."""
        if target is None:
            clear_store(self.server)
        elif target == "log":
            target = f"log:{self.create_path()}"
        pipeline = {"source": source, "target": target or self.server.url, **settings}
        path = self.create_path().with_suffix(".yaml")
        document = {"state-dir": str(path.with_name("state")), "pipelines": [pipeline]}
        path.write_text(json.dumps(document, default=str))
        return path

    def measure_sync(self, source: object, *options: object, **settings: object) -> Measurement:
        config = self.write_config(source, **settings)
        return measure_command(SYNCD, "sync", "--config", config, "--json", *options)


def measure_library(config: Path) -> Measurement:
    document = json.loads(config.read_text())
    settings = {"state-dir": document["state-dir"], **document["pipelines"][0]}
    return measure_command(sys.executable, "-c", LIBRARY_PROGRAM, json.dumps(settings))


def measure_daemon_cpu(config: Path, position: str) -> float:
    with run_process(SYNCD, "run", "--config", config, "-v", stderr=subprocess.PIPE) as daemon:
        for event in map(json.loads, daemon.stderr):
            assert event["level"] != "error", event
            if event["event"] == "batch_applied" and event["position"] == position:
                break
        daemon.terminate()
        usage = os.wait4(daemon.pid, 0)[2]
    return usage.ru_utime + usage.ru_stime


def measure_mirror_change(workload: Workload) -> Measurement:
    dump = workload.write_dump(workload.create_path().with_suffix(".nq"))
    command = SYNCD, "sync", "--config", workload.write_config(dump)
    measure_command(*command)
    workload.write_dump(dump, change_interval=50)
    return measure_command(*command)


def measure_status(workload: Workload) -> Measurement:
    config = workload.write_config(workload.patch_directory)
    measure_command(SYNCD, "sync", "--config", config, "--until", f"{workload.middle_version}.rdfp")
    return measure_command(SYNCD, "status", "--config", config)


def measure_syncd(*arguments: object) -> Measurement:
    return measure_command(SYNCD, *arguments, keep_output=False)


PIPELINES: dict[str, Callable[[Workload], dict[str, object]]] = {
    "patch file": lambda w: {"source": w.patch_file},
    "patch directory": lambda w: {"source": w.patch_directory},
    "log directory": lambda w: {"source": w.log},
    "log server": lambda w: {"source": w.serve_log(w.log)},
    "log target": lambda w: {"source": w.patch_file, "target": "log"},
    "graph mapping": lambda w: {
        "source": w.patch_file,
        "graphs": {"drop": f"{BASE}graph/1*", "rename": {f"{BASE}graph/2": f"{BASE}other"}},
    },
    "versioning": lambda w: {"source": w.patch_file, "transformers": [VERSIONING]},
    "snapshot": lambda w: {
        "source": w.empty_patch_file,
        "snapshot": {"files": [w.dump], "labels": "plain"},
    },
    "mirror": lambda w: {"source": w.dump},
    "LDES": lambda w: {"source": w.feed_url},
}
COMMANDS: dict[str, Callable[[Workload], Measurement]] = {
    "mirror, 2% changed": measure_mirror_change,
    "served LDES": lambda w: w.measure_sync(f"{w.serve_log(w.versioned_log)}/ldes"),
    "sync --until": lambda w: w.measure_sync(w.log, "--until", w.middle_version),
    "status": measure_status,
    "log list": lambda w: measure_syncd("log", "list", w.log),
    "log export": lambda w: measure_syncd("log", "export", w.log),
    "log diff": lambda w: measure_syncd("log", "diff", w.log, "--from", w.middle_version),
    "log restore": lambda w: measure_syncd(
        "log", "restore", w.copy_log(), "--at", w.middle_version, "--yes", "--force"
    ),
    "log compact": lambda w: measure_syncd("log", "compact", w.copy_log(), "--keep", "1ms"),
    "history of one": lambda w: measure_syncd("history", w.versioned_store, f"{BASE}sensor/0"),
    "history --at": lambda w: measure_syncd("history", w.versioned_store, "--at", "2024-02-01"),
    "history --since": lambda w: measure_syncd(
        "history", w.versioned_store, "--since", "2024-01-01"
    ),
    "query": lambda w: measure_syncd(
        "query", w.versioned_store, "SELECT * { GRAPH ?g { ?s ?p ?o } }"
    ),
}


def print_feature(name: str, small: Workload, large: Workload) -> None:
    interface_seconds: list[object] = ["", ""]
    if name in COMMANDS:
        small_result, result = map(COMMANDS[name], (small, large))
    else:
        settings = PIPELINES[name](large)
        small_result = small.measure_sync(**PIPELINES[name](small))
        result = large.measure_sync(**settings)
        position = json.loads(result.stdout)["position"]
        library_result = measure_library(large.write_config(**settings))
        assert library_result.stdout.strip() == position
        daemon_seconds = measure_daemon_cpu(large.write_config(**settings), position)
        interface_seconds = [daemon_seconds, library_result.cpu_seconds]
    small_seconds, seconds = small_result.cpu_seconds, result.cpu_seconds
    row_cost = 1e6 * (seconds - small_seconds) / (large.row_count - small.row_count)
    cells = [small_seconds, seconds, seconds / small_seconds, round(row_cost)]
    print_row([name, *cells, round(result.megabytes), *interface_seconds])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000, help="the larger size")
    parser.add_argument("--only", action="append", choices=[*PIPELINES, *COMMANDS])
    options = parser.parse_args()
    columns = ["A tenth, CPU s", f"{options.rows:,} rows", "Growth", "µs per further row", "MB"]
    print_row(["Feature", *columns, "Daemon, CPU s", "Replicator, CPU s"], header=True)
    with ExitStack() as stack:
        directory = os.environ["XDG_STATE_HOME"] = stack.enter_context(
            tempfile.TemporaryDirectory()
        )
        server = stack.enter_context(Oxigraph(Path(directory, "server")))
        workloads = [Workload(stack, server, rows) for rows in (options.rows // 10, options.rows)]
        for name in options.only or [*PIPELINES, *COMMANDS]:
            print_feature(name, *workloads)


if __name__ == "__main__":
    main()
