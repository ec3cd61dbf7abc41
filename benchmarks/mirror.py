"""Mirroring a dump: time and memory by size, and against a reload and rdflib's `graph_diff`."""

import argparse
import json
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import httpx
import rdflib
from rdflib.compare import graph_diff

from benchmarks.measure import SYNCD, Measurement, measure_command, measure_seconds, print_row
from benchmarks.snapshot import write_dump
from tests.capture.mirror_helpers import DumpServer
from tests.servers.fuseki import Fuseki

CHANGE_INTERVAL = 100


def change_dump(path: Path, interval: int = CHANGE_INTERVAL) -> int:
    """Replace the predicate of one quad in `interval`, and return their number."""
    changed_path, change_count = path.with_suffix(".new"), 0
    with path.open("rb") as original, changed_path.open("wb") as changed:
        for number, line in enumerate(original):
            if number % interval == 0:
                subject, predicate, rest = line.split(b" ", 2)
                line, change_count = (
                    b"%b %b2> %b" % (subject, predicate[:-1], rest),
                    change_count + 1,
                )
            changed.write(line)
    changed_path.rename(path)
    return change_count


def measure_sync(source: object, target: object, directory: Path, added: int) -> Measurement:
    options = ("--state-dir", directory / "state", "--settle", "1ms", "--json")
    measurement = measure_command(SYNCD, "sync", source, "--to", target, *options)
    assert json.loads(measurement.stdout)["added"] == added
    return measurement


def measure_steps(directory: Path, count: int, target_name: str, compacts: bool) -> None:
    """Print one row for each step in the life of a mirror of `count` quads."""
    directory.mkdir()
    dump = write_dump(directory / "dump.nq", count)

    def measure_step(name: str, added: int) -> float:
        seconds, cpu_seconds, megabytes, _ = measure_sync(dump, target, directory, added)
        cells = [seconds, cpu_seconds, cpu_seconds / count * 1e6, round(megabytes)]
        print_row([name, f"{count:,}", *cells])
        return seconds

    with ExitStack() as stack:
        server = target_name == "fuseki" and stack.enter_context(Fuseki(directory / "fuseki"))
        target = server.url if server else f"log:{directory / 'log'}"
        measure_step("First load", count)
        measure_step("Unchanged", 0)
        update_seconds = measure_step("1% changed", change_dump(dump))
        if compacts:
            measure_step("A third changed", change_dump(dump, 3))
            measure_step("Unchanged, with a compaction if that was 4 MiB", 0)
        if server:
            seconds = measure_seconds(partial(replace_dataset, server, dump))
            name = f"Graph Store PUT: {seconds / update_seconds:.1f} times 1% changed"
            print_row([name, f"{count:,}", seconds, "", "", ""])


def replace_dataset(server: Fuseki, dump: Path) -> None:
    headers = {"Content-Type": "application/n-quads"}
    with dump.open("rb") as file:
        response = httpx.put(f"{server.url}/data", content=file, headers=headers, timeout=None)
    response.raise_for_status()


def compare_with_rdflib(directory: Path, count: int) -> None:
    print_row(["Triples, 1% changed", "sync, s", "rdflib parse and graph_diff, s", "Ratio"], True)
    dump = write_dump(directory / "small.nt", count, graphs=False)
    measure_sync(dump, directory / "store", directory, count)
    old_text, change_count = dump.read_bytes(), change_dump(dump)
    seconds = measure_sync(dump, directory / "store", directory, change_count).seconds

    def compute_difference() -> None:
        old = rdflib.Graph().parse(data=old_text, format="nt")
        assert len(graph_diff(old, rdflib.Graph().parse(dump))[2]) == change_count

    rdflib_seconds = measure_seconds(compute_difference)
    print_row([f"{count:,}", seconds, rdflib_seconds, rdflib_seconds / seconds])


def count_requests(directory: Path) -> None:
    with DumpServer() as server:
        server.body = write_dump(directory / "served.nq", 1000).read_bytes()
        url, target = f"{server.origin}/served.nq", directory / "url-store"
        measure_sync(url, target, directory, 1000)
        server.requests.clear()
        measure_sync(url, target, directory, 0)
        print(f"\nRequests for an unchanged URL: {len(server.requests)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quads", type=int, default=5_000_000)
    parser.add_argument("--target", choices=["fuseki", "log"], default="fuseki")
    options = parser.parse_args()
    count = options.quads
    with tempfile.TemporaryDirectory() as name:
        print_row(["Step", "Quads", "Seconds", "CPU s", "CPU µs a quad", "MB"], header=True)
        measure_steps(Path(name, "small"), count // 10, options.target, compacts=True)
        measure_steps(Path(name, "large"), count, options.target, compacts=False)
        compare_with_rdflib(Path(name), min(count // 10, 100_000))
        count_requests(Path(name))


if __name__ == "__main__":
    main()
