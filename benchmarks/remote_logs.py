"""Catch-up into an Oxigraph server from Kafka and from Delta, against the same log as a file."""

import argparse
import tempfile
from pathlib import Path
from statistics import median

from benchmarks import contenders
from benchmarks.catch_up import clear_store
from benchmarks.measure import Measurement, print_row
from benchmarks.workloads import generate_transactions
from tests.servers.delta import Delta
from tests.servers.kafka import Kafka
from tests.servers.oxigraph import Oxigraph

SIZES = [(20_000, 1), (5000, 9), (125, 800)]
_MAX_DELTA_PATCHES = 5000


def populate_delta_log(delta: Delta, name: str, patches: list[str]) -> str:
    """Create the log `name` by writing its files, which is faster than HTTP appends."""
    url = delta.create_log(name)
    delta.stop()
    for version, text in enumerate(patches, 1):
        (delta.directory / "data" / name / f"patch-{version:04}").write_text(text, "utf-8")
    delta.start()
    return url


def compare_sources(
    sources: dict[str, object], store: Oxigraph, rounds: int
) -> dict[str, list[Measurement]]:
    runs: dict[str, list[Measurement]] = {kind: [] for kind in sources}
    digests = set()
    for _ in range(rounds):
        for kind, source in sources.items():
            clear_store(store)
            runs[kind].append(contenders.run_syncd(source, store.url))
            digests.add(contenders.compute_digest(store))
    assert len(digests) == 1, "the sources produced different data"
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=1, help="times as many transactions")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        Oxigraph(Path(directory, "oxigraph")) as store,
        Kafka(Path(directory, "kafka")) as kafka,
        Delta(Path(directory, "delta")) as delta,
    ):
        print_row(["Log", "Source", "Seconds", "CPU seconds", "MB", "Speed / file's"], header=True)
        for count, rows in SIZES:
            name, patches = f"rows-{rows}", list(generate_transactions(count * options.scale, rows))
            file = Path(directory, f"{name}.rdfp")
            file.write_text("".join(patches), "utf-8")
            sources = {"File": file, "Kafka": kafka.create_topic(name)}
            kafka.send_records(name, patches)
            if count <= _MAX_DELTA_PATCHES:
                sources["Delta stand-in"] = populate_delta_log(delta, name, patches)
            runs = compare_sources(sources, store, options.rounds)
            seconds = {
                kind: median(run.seconds for run in measurements)
                for kind, measurements in runs.items()
            }
            for kind, measurements in runs.items():
                cpu, memory = (
                    median(run.cpu_seconds for run in measurements),
                    max(run.megabytes for run in measurements),
                )
                values = [seconds[kind], cpu, round(memory), seconds["File"] / seconds[kind]]
                print_row([f"{len(patches):,} patches of {rows}", kind, *values])


if __name__ == "__main__":
    main()
