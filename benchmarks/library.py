"""The library: importing it, reading into Python code against rdflib, and binary against text."""

import argparse
import io
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from rdflib import Dataset
from rdflib.plugins.stores.memory import Memory

import syncd
from benchmarks.measure import SYNCD, measure_command, print_row
from benchmarks.workloads import write_log

ROWS_PER_TRANSACTION = 800
_IMPORT_PROGRAM = (
    "import time; t = time.perf_counter(); import syncd; print(time.perf_counter() - t)"
)


class CountingSink(syncd.RDFChangesBase):
    row_count = 0

    def add(self, g, s, p, o):
        self.row_count += 1

    delete = add


class CountingStore(Memory):
    """Stores nothing, so that rdflib's parser is timed alone."""

    row_count = 0

    def add(self, triple, context=None, quoted=False):
        self.row_count += 1

    remove = add


def read_into_sink(log: Path) -> int:
    syncd.read_patch(log, sink := CountingSink())
    return sink.row_count


def parse_into_store(log: Path) -> int:
    Dataset(store := CountingStore()).parse(log, format="patch")
    return store.row_count


def read_into_dataset(log: Path) -> int:
    syncd.read_patch(log, syncd.RDFChangesApply(dataset := Dataset()))
    return len(dataset)


def parse_into_dataset(log: Path) -> int:
    Dataset(store := Memory()).parse(log, format="patch")
    return len(store)


def count_rows(log: Path) -> int:
    syncd.read_patch(log, counter := syncd.RDFChangesCounter())
    return counter.summary.adds + counter.summary.deletes


def convert_to_updates(log: Path) -> int:
    syncd.read_patch(log, syncd.RDFChangesWriteUpdate(out := io.StringIO()))
    return hash(out.getvalue())


def compare_cpu_time(title: str, rows: int, *implementations: Callable[[], object]) -> None:
    """Print the minimum CPU time per row of two `implementations` with equal results."""
    seconds, results = [[], []], set()
    for _ in range(3):
        for times, implementation in zip(seconds, implementations, strict=True):
            started = time.process_time()
            results.add(implementation())
            times.append(time.process_time() - started)
    assert len(results) == 1, results
    first, second = (min(times) / rows * 1e6 for times in seconds)
    print_row([title, first, second, second / first])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=400_000, help="rdflib gets an eighth of them")
    count = parser.parse_args().rows // ROWS_PER_TRANSACTION

    print_row(["Starting", "Milliseconds"], header=True)
    imports = [
        float(measure_command(sys.executable, "-c", _IMPORT_PROGRAM).stdout) for _ in range(8)
    ]
    print_row(["import syncd", median(imports[1:]) * 1000])

    with tempfile.TemporaryDirectory() as temporary_directory:
        log = write_log(Path(temporary_directory, "short.rdfp"), count // 8, ROWS_PER_TRANSACTION)
        rows = count_rows(log)
        print_row(["CPU microseconds a row", "syncd", "rdflib", "rdflib / syncd"], header=True)
        compare_cpu_time(
            "Into your own add", rows, lambda: read_into_sink(log), lambda: parse_into_store(log)
        )
        compare_cpu_time(
            "Into a Dataset", rows, lambda: read_into_dataset(log), lambda: parse_into_dataset(log)
        )

        text = write_log(Path(temporary_directory, "long.rdfp"), count, ROWS_PER_TRANSACTION)
        with (binary := Path(temporary_directory, "long.trp")).open("wb") as out:
            syncd.read_patch(text, syncd.RDFChangesWriterBinary(out))
        rows = count * ROWS_PER_TRANSACTION
        print_row(["CPU microseconds a row", "Text", "Binary", "Binary / text"], header=True)
        compare_cpu_time(
            "Reading alone", rows, lambda: count_rows(text), lambda: count_rows(binary)
        )
        compare_cpu_time(
            "To SPARQL Update",
            rows,
            lambda: convert_to_updates(text),
            lambda: convert_to_updates(binary),
        )
        dry_run = (
            "--to",
            Path(temporary_directory, "store"),
            "--dry-run",
            "--state-dir",
            temporary_directory,
        )
        first, second = (
            min(
                measure_command(SYNCD, "sync", path, *dry_run, keep_output=False).cpu_seconds
                for _ in range(3)
            )
            for path in (text, binary)
        )
        print_row(["sync --dry-run", first / rows * 1e6, second / rows * 1e6, second / first])


if __name__ == "__main__":
    main()
