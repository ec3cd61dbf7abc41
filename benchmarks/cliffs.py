"""Ordinary inputs that invite a slow path, each against its plain case, at two sizes."""

import argparse
import gzip
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from pathlib import Path

from benchmarks.daemon import ResourceUsage
from benchmarks.log_server import run_process
from benchmarks.measure import SYNCD, Measurement, measure_command, print_row
from benchmarks.workloads import SCHEMA, XSD, generate_transactions, write_log
from syncd.filesystem.external_sort import split_batches
from syncd.terms import RDF
from tests.servers.fuseki import Fuseki
from tests.servers.oxigraph import Oxigraph

Comparison = tuple[str, float, float]
"""A measure's title, its value for the input, and its value for the plain case."""

APPEND_COUNT = 40
APPEND_INTERVAL_SECONDS = 0.1


@contextmanager
def create_target(kind: str) -> Iterator[str]:
    """Yield an empty target, with a new state directory in XDG_STATE_HOME."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_STATE_HOME"] = f"{directory}/state"
        if server_class := {"Oxigraph": Oxigraph, "Fuseki": Fuseki}.get(kind):
            with server_class(Path(directory, "server")) as server:
                yield server.url
        else:
            yield f"log:{directory}/log" if kind == "log" else f"{directory}/store"


def measure_sync(source: Path, kind: str) -> Measurement:
    with create_target(kind) as target:
        return measure_command(SYNCD, "sync", source, "--to", target)


def compare_sensor(directory: Path, scale: float, server: str) -> Iterator[Comparison]:
    """A sensor keeps its last three timestamps, against the same text as strings."""

    def measure_datatype(suffix: str) -> float:
        def format_row(second: int) -> str:
            timestamp = datetime(2024, 1, 1) + timedelta(seconds=second)
            return f'<urn:sensor> <urn:at> "{timestamp.isoformat()}Z"{suffix} .\n'

        (path := directory / "log.rdfp").write_text(
            "".join(
                f"TX .\nD {format_row(second - 3)}A {format_row(second)}TC .\n"
                for second in range(count)
            )
        )
        return measure_sync(path, server).seconds

    count = int(20_000 * scale)
    title = f"{count:,} sensor timestamps, s"
    yield title, measure_datatype(f"^^<{XSD}dateTime>"), measure_datatype("")


def compare_rotations(directory: Path, scale: float, server: str) -> Iterator[Comparison]:
    """Dated rotations beside a live file, against numbered files."""

    def measure_names(names: list[str]) -> float:
        source = Path(tempfile.mkdtemp(dir=directory))
        for name, patch in zip(names, generate_transactions(count, 4), strict=True):
            (source / name).write_text(patch)
        return measure_sync(source, server).cpu_seconds

    count = int(5000 * scale)
    dated_names = [f"log.rdfp-{date(2000, 1, 1) + timedelta(day)}" for day in range(count - 1)]
    yield (
        f"{count:,} dated rotations, CPU s",
        measure_names([*dated_names, "log.rdfp"]),
        measure_names([f"patch-{number}.rdfp" for number in range(count)]),
    )


def compare_transaction(directory: Path, scale: float, server: str) -> Iterator[Comparison]:
    """One transaction, against the same rows in transactions of 100."""
    count = int(300_000 * scale)
    large = write_log(directory / "large.rdfp", 1, count)
    plain = write_log(directory / "plain.rdfp", count // 100, 100)
    for kind in ("embedded", server, "log"):
        result, baseline = measure_sync(large, kind), measure_sync(plain, kind)
        title = f"One transaction of {count:,} rows to {kind}"
        yield f"{title}, s", result.seconds, baseline.seconds
        yield f"{title}, MB", result.megabytes, baseline.megabytes
        yield (
            f"{title}, extra MB against its text's (goal 5)",
            result.megabytes - baseline.megabytes,
            large.stat().st_size / 2**20,
        )


def format_short_row(number: int) -> str:
    return f'A <http://example.org/s{number}> <http://e.org/p> "v{number}" .\n'


def format_blank_node_row(number: int) -> str:
    return f"A _:b{number // 4:032x} <{SCHEMA}p{number % 4}> _:b{number // 4 + number % 4:032x} .\n"


def format_member_row(number: int) -> str:
    member, index = divmod(number, 4)
    pair = f'<{SCHEMA}p{index}> "value {number}"' if index else f"<{RDF}type> <{SCHEMA}Product>"
    return f"A <https://example.org/product/{member}> {pair} .\n"


def compare_row_shapes(directory: Path, scale: float, server: str) -> Iterator[Comparison]:
    """The memory for one transaction whose rows are short, have blank nodes, or are versioned."""
    count = int(600_000 * scale) // 100 * 100
    creator = {"name": "Ldio:VersionObjectCreator", "config": {"member-type": f"{SCHEMA}Product"}}
    path, config_path = directory / "log.rdfp", directory / "syncd.yaml"

    def measure_megabytes(
        format_row: Callable[[int], str], row_count: int, kind: str, transformers: list[object]
    ) -> float:
        with path.open("w") as file:
            for numbers in split_batches(range(count), row_count):
                file.writelines(["TX .\n", *map(format_row, numbers), "TC .\n"])
        with create_target(kind) as target:
            pipeline = {"source": str(path), "target": target, "transformers": transformers}
            config_path.write_text(json.dumps({"pipelines": [pipeline]}))
            return measure_command(SYNCD, "sync", "--config", config_path).megabytes

    for name, format_row, kinds, transformers in (
        ("short", format_short_row, ("embedded", server, "log"), []),
        ("blank node", format_blank_node_row, (server,), []),
        ("versioned", format_member_row, (server,), [creator]),
    ):
        for kind in kinds:
            baseline = measure_megabytes(format_row, 100, kind, transformers)
            yield (
                f"{count:,} {name} rows to {kind}, extra MB against their text's (goal 5)",
                measure_megabytes(format_row, count, kind, transformers) - baseline,
                path.stat().st_size / 2**20,
            )


def compare_slow_writer(directory: Path, scale: float, server: str) -> Iterator[Comparison]:
    """A transaction that is appended in pieces under the daemon, against a single append."""

    def measure_appends(append_count: int) -> tuple[float, float]:
        (path := directory / "log.rdfp").write_text("TX .\nTC .\n")
        with (
            create_target(server) as target,
            run_process(SYNCD, "run", path, "--to", target, "-v", stderr=subprocess.PIPE) as daemon,
            path.open("ab", buffering=0) as file,
        ):
            usages = (
                (_read_input_size(daemon.pid), ResourceUsage.read_process(daemon.pid).cpu_seconds)
                for line in daemon.stderr
                if b"batch_applied" in line
            )
            start_size, start_seconds = next(usages)
            for piece in split_batches(lines, -(-len(lines) // append_count)):
                time.sleep(APPEND_INTERVAL_SECONDS)
                file.write(b"".join(piece))
            size, seconds = next(usages)
        return (size - start_size) / 2**20, seconds - start_seconds

    lines = next(generate_transactions(1, int(120_000 * scale))).encode().splitlines(True)
    title = f"{sum(map(len, lines)) / 2**20:.0f} MB in {APPEND_COUNT} appends"
    titles = f"{title}, MB read", f"{title}, CPU s"
    yield from zip(titles, measure_appends(APPEND_COUNT), measure_appends(1), strict=True)


def _read_input_size(process_id: int) -> int:
    return int(Path(f"/proc/{process_id}/io").read_text().split()[1])


def compare_line_breaks(directory: Path, scale: float, server: str) -> Iterator[Comparison]:
    """A gzip file of line breaks, against one of rows. Time is per MB of text."""
    megabytes = int(1024 * scale)
    with gzip.open(blank_path := directory / "blank.rdfp.gz", "wb", 1) as file:
        file.writelines([b"TX .\nTC .\n", *[b"\n" * 2**20] * megabytes, b"TX .\nTC .\n"])
    with gzip.open(plain_path := directory / "plain.rdfp.gz", "wt", 1) as file:
        plain_size = sum(map(file.write, generate_transactions(int(2000 * scale), 100))) / 2**20
    result, baseline = measure_sync(blank_path, "log"), measure_sync(plain_path, "log")
    title = f"{megabytes:,} MB of line breaks"
    yield f"{title}, MB", result.megabytes, baseline.megabytes
    yield (
        f"{title}, CPU ms per MB",
        1000 * result.cpu_seconds / megabytes,
        1000 * baseline.cpu_seconds / plain_size,
    )


CASES: dict[str, Callable[[Path, float, str], Iterator[Comparison]]] = {
    "sensor": compare_sensor,
    "rotations": compare_rotations,
    "transaction": compare_transaction,
    "row-shapes": compare_row_shapes,
    "slow-writer": compare_slow_writer,
    "line-breaks": compare_line_breaks,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="a factor for all sizes")
    parser.add_argument("--server", choices=["Oxigraph", "Fuseki"], default="Oxigraph")
    parser.add_argument("--only", action="append", choices=CASES)
    options = parser.parse_args()
    print_row(["Input and measure", "Result", "Plain case", "Ratio (goal 3)"], header=True)
    for name in options.only or CASES:
        for scale in (options.scale / 4, options.scale):
            with tempfile.TemporaryDirectory() as directory:
                for title, result, baseline in CASES[name](Path(directory), scale, options.server):
                    print_row([title, result, baseline, result / baseline])


if __name__ == "__main__":
    main()
