"""Loading a dump: against Oxigraph's own bulk loader, in each syntax, and into a server."""

import argparse
import gzip
import json
import random
import shutil
import sys
import tempfile
from pathlib import Path

import pyoxigraph

from benchmarks.measure import SYNCD, Measurement, measure_command, print_row
from benchmarks.workloads import GRAPHS, PROPERTIES, generate_plain_object, generate_plain_subject
from tests.servers.oxigraph import Oxigraph

_BULK_LOAD = "import sys, pyoxigraph; pyoxigraph.Store(sys.argv[1]).bulk_load(path=sys.argv[2])"
_COUNT = """SELECT (COUNT(*) AS ?n) {
    { ?s ?p ?o } UNION { GRAPH ?g { ?s ?p ?o } FILTER(?g != <urn:syncd:state>) } }"""


def write_dump(path: Path, count: int, graphs: bool = True, blank: bool = False) -> Path:
    rng = random.Random(1)
    with path.open("w", encoding="utf-8") as file:
        for number in range(count):
            item, property_index = divmod(number, len(PROPERTIES))
            subject = f"_:B{item:016x}X2D1" if blank else generate_plain_subject(rng, item)
            graph = f" {GRAPHS[item % 3]}" * graphs
            file.write(
                f"{subject} {PROPERTIES[property_index]} "
                f"{generate_plain_object(rng, number)}{graph} .\n"
            )
    return path


def load_snapshot(dump: Path, target: object, count: int) -> Measurement:
    temporary_directory = dump.parent
    arguments = (
        "--snapshot",
        dump,
        "--labels",
        "jena",
        "--state-dir",
        temporary_directory / "state",
    )
    measurement = measure_command(
        SYNCD, "sync", temporary_directory / "log", "--to", target, *arguments
    )
    count_result = json.loads(
        measure_command(SYNCD, "query", target, _COUNT, "--format", "json").stdout
    )
    assert int(count_result["results"]["bindings"][0]["n"]["value"]) == count
    return measurement


def compare_with_bulk_loader(temporary_directory: Path, count: int) -> None:
    header = [f"{count:,} quads, embedded", "syncd, s", "MB", "pyoxigraph, s", "MB", "Ratio"]
    print_row([*header, "Ratio of CPU"], header=True)
    for title, blank in (("N-Quads", False), ("With blank nodes", True)):
        dump = write_dump(temporary_directory / "dump.nq", count, blank=blank)
        syncd_result = load_snapshot(dump, temporary_directory / "syncd-store", count)
        bulk_loader_result = measure_command(
            sys.executable, "-c", _BULK_LOAD, temporary_directory / "bulk-store", dump
        )
        values = [
            syncd_result.seconds,
            round(syncd_result.megabytes),
            bulk_loader_result.seconds,
            round(bulk_loader_result.megabytes),
        ]
        print_row(
            [
                title,
                *values,
                syncd_result.seconds / bulk_loader_result.seconds,
                syncd_result.cpu_seconds / bulk_loader_result.cpu_seconds,
            ]
        )
        for name in ("syncd-store", "bulk-store"):
            shutil.rmtree(temporary_directory / name)


def compare_syntaxes(temporary_directory: Path, count: int) -> None:
    print_row([f"{count:,} triples, convert to nquads", "Seconds", "MB", "To N-Quads"], header=True)
    quads = write_dump(temporary_directory / "dump.nq", count)
    triples = write_dump(temporary_directory / "dump.nt", count, graphs=False)
    (temporary_directory / "dump.nq.gz").write_bytes(gzip.compress(quads.read_bytes(), 1))
    for suffix in ("ttl", "trig", "rdf", "jsonld"):
        source = quads if suffix in ("trig", "jsonld") else triples
        pyoxigraph.serialize(pyoxigraph.parse(path=source), temporary_directory / f"dump.{suffix}")
    baseline_seconds = None
    for suffix in ("nq", "nq.gz", "nt", "ttl", "trig", "rdf", "jsonld"):
        measurement = measure_command(
            SYNCD, "convert", temporary_directory / f"dump.{suffix}", "--format", "nquads"
        )
        assert measurement.stdout.count("\n") == count
        baseline_seconds = baseline_seconds or measurement.seconds
        print_row(
            [
                suffix,
                measurement.seconds,
                round(measurement.megabytes),
                measurement.seconds / baseline_seconds,
            ]
        )


def measure_server_load(temporary_directory: Path, count: int) -> None:
    print_row([f"{count:,} quads, to a server", "Seconds", "syncd's CPU, s", "MB"], header=True)
    with Oxigraph(temporary_directory / "server") as server:
        measurement = load_snapshot(
            write_dump(temporary_directory / "dump.nq", count), server.url, count
        )
    print_row(
        ["Oxigraph", measurement.seconds, measurement.cpu_seconds, round(measurement.megabytes)]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quads", type=int, default=1_000_000)
    parser.add_argument("--syntaxes-only", action="store_true", help="load no store")
    options = parser.parse_args()
    count = options.quads
    with tempfile.TemporaryDirectory() as name:
        temporary_directory = Path(name)
        (temporary_directory / "log").mkdir()
        compare_syntaxes(temporary_directory, count // 2)
        if not options.syntaxes_only:
            compare_with_bulk_loader(temporary_directory, count)
            measure_server_load(temporary_directory, count // 5)


if __name__ == "__main__":
    main()
