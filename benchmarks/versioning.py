"""Versions a second on LDIO's example member: the transform alone, and through the command."""

import argparse
import gc
import json
import random
import resource
import tempfile
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path

from benchmarks.measure import SYNCD, measure_command, print_row
from syncd.changes.base import RDFChanges
from syncd.position import Position
from syncd.terms import RDF, XSD, Row
from syncd.transforms.base import TransactionContext
from syncd.transforms.versioning import VersionIndex, VersionObjectCreator
from tests.servers.oxigraph import Oxigraph

CREATED = "<http://example.org/created>"
TIMESTAMP_PROPERTY = "<http://www.w3.org/2006/time#inXSDDateTimeStamp>"
VERSIONS_PER_BATCH = 1000
"""Versions between two requests: about what the default batch-size holds."""


class CountingSink(RDFChanges):
    row_count = 0
    last = ""

    def on_rows(self, rows: list[Row]) -> None:
        self.row_count += len(rows)
        self.last = rows[-1][1]


def format_timestamp(number: int) -> str:
    return f"{(datetime(2024, 1, 1, 13) + timedelta(seconds=number)).isoformat()}+01:00"


def build_date_literal(number: int) -> str:
    return f'"{format_timestamp(number)}"^^<{XSD}DateTime>'


def build_member_rows(name: str, number: int) -> list[Row]:
    member, instant = f"<http://example.org/member/{name}>", f"<_:b{name}>"
    return [
        ("A", member, f"<{RDF}type>", "<http://example.org/Something>", ""),
        ("A", member, CREATED, instant, ""),
        ("A", instant, f"<{RDF}type>", "<http://www.w3.org/2006/time#Instant>", ""),
        ("A", instant, TIMESTAMP_PROPERTY, build_date_literal(number), ""),
    ]


def build_date_change(name: str, number: int) -> list[Row]:
    instant = f"<_:b{name}>"
    return [
        ("D", instant, TIMESTAMP_PROPERTY, build_date_literal(number), ""),
        ("A", instant, TIMESTAMP_PROPERTY, build_date_literal(number + 1), ""),
    ]


class TransformDriver:
    """Drives the transform as a pipeline does, with one member in each transaction."""

    def __init__(self, directory: Path, name: Callable[[int], str]) -> None:
        self.name = name
        self.index, self.sink = VersionIndex(directory), CountingSink()
        self.creator = VersionObjectCreator(
            self.sink,
            "http://example.org/Something",
            date_observed_property=f"{CREATED}/{TIMESTAMP_PROPERTY}",
            delimiter="#",
            index=self.index,
        )
        self.transaction_count = 0
        self.position = self.index.rewind_to_position(None)

    def measure_throughput(
        self, change: Callable[[str, int], list[Row]], numbers: range
    ) -> tuple[float, float]:
        """Return versions per second of wall and CPU time, excluding input generation."""
        index, creator, wall, cpu = self.index, self.creator, 0.0, 0.0
        context = TransactionContext()
        for start in range(0, len(numbers), VERSIONS_PER_BATCH):
            batch = []
            for number in numbers[start : start + VERSIONS_PER_BATCH]:
                self.transaction_count += 1
                position = Position(
                    (0, self.transaction_count), "", f"{self.transaction_count:016x}", None, {}
                )
                batch.append((position, change(self.name(number), number)))
            wall, cpu = wall - time.perf_counter(), cpu - time.process_time()
            for position, rows in batch:
                index.begin_transaction(position, context)
                creator.txn_begin()
                creator.rows(rows)
                creator.txn_commit()
                index.end_transaction()
            index.confirm_position(self.position)
            assert index.flush()
            wall, cpu = wall + time.perf_counter(), cpu + time.process_time()
            self.position = position
        last = format_timestamp(number + (change is build_date_change))
        assert self.sink.last == f"<http://example.org/member/{self.name(number)}#{last}>"
        assert self.sink.row_count == 6 * self.transaction_count and not index.undated_count
        return len(numbers) / wall, len(numbers) / cpu


def measure_sync_command(directory: Path, members: int) -> None:
    with (directory / "log.rdfp").open("w") as log:
        for number in range(members):
            rows = (f"{' '.join(row)}.\n" for row in build_member_rows(f"{number:09}", number))
            log.writelines(["TX .\n", *rows, "TC .\n"])
    config = {
        "member-type": "http://example.org/Something",
        "date-observed-property": f"{CREATED}/{TIMESTAMP_PROPERTY}",
    }
    creator = {"name": "Ldio:VersionObjectCreator", "config": config}
    with Oxigraph(directory / "server") as server:
        pipeline = {"source": log.name, "target": server.url, "transformers": [creator]}
        file = directory / "syncd.yaml"
        file.write_text(json.dumps({"state-dir": "state", "pipelines": [pipeline]}))
        measurement = measure_command(SYNCD, "sync", "--config", file, "--json")
    assert json.loads(measurement.stdout)["added"] == 6 * members
    rates = (
        f"{members / seconds:,.0f}" for seconds in (measurement.seconds, measurement.cpu_seconds)
    )
    print_row([f"{members:,} members", *rates, round(measurement.megabytes)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=100_000, help="try 1000000")
    members = parser.parse_args().members
    gc.set_threshold(100_000, 20, 50)  # As the command does.
    tenth, key = members // 10, random.Random(1).getrandbits(128) | 1
    names = {
        "numbered": lambda number: f"{number:09}",
        "random": lambda number: f"{(number + 1) * key % 2**128:032x}",
    }
    print(f"{members:,} members; versions a second by the clock, and by CPU time")
    for kind, name in names.items():
        with tempfile.TemporaryDirectory() as directory:
            driver = TransformDriver(Path(directory), name)
            for title, change, numbers in (
                ("first tenth", build_member_rows, range(tenth)),
                ("the middle", build_member_rows, range(tenth, members - tenth)),
                ("last tenth", build_member_rows, range(members - tenth, members)),
                ("nested change", build_date_change, range(0, members, 10)),
            ):
                wall, cpu = driver.measure_throughput(change, numbers)
                print(f"{kind:8} names, {title:13} {wall:8,.0f} {cpu:8,.0f}", flush=True)
            driver.index.close()
            size = (Path(directory) / "index.sqlite").stat().st_size
            print(f"{kind:8} names, index of {size / members:,.0f} bytes a member")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MB")
    print_row(["sync to Oxigraph", "Versions a second", "By syncd's CPU time", "MB"], header=True)
    for count in (members // 5, 2 * members):
        with tempfile.TemporaryDirectory() as directory:
            measure_sync_command(Path(directory), count)


if __name__ == "__main__":
    main()
