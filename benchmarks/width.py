"""syncd's own CPU time on inputs unlike the tuned one, through each interface, at two sizes."""

import argparse
import gzip
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import syncd
from benchmarks.catch_up import clear_store
from benchmarks.contenders import run_syncd
from benchmarks.measure import SYNCD, print_row
from benchmarks.workloads import generate_plain_object, generate_transactions, generate_words
from syncd.sources.files.source import FileSource
from tests.servers.base import Store
from tests.servers.oxigraph import Oxigraph
from tests.servers.rdf4j import Rdf4j
from tests.servers.virtuoso import Virtuoso

ROWS_PER_TRANSACTION = 20

LIBRARY_PROGRAM = """
import sys, time, syncd
sink = syncd.RDFChangesSparql(sys.argv[1], batch_size=10_000)
sink.store.dialect
started = time.process_time()
with sink:
    for path in sys.stdin.read().split():
        syncd.read_patch(path, sink)
print(time.process_time() - started)
"""


def generate_patches(
    rows: int, transaction_size: int = ROWS_PER_TRANSACTION, **workload: object
) -> list[bytes]:
    return [
        patch.encode()
        for patch in generate_transactions(
            max(rows // transaction_size, 1), transaction_size, seed=7, **workload
        )
    ]


def create_log_writer(
    transform: Callable[[bytes], bytes] = bytes, name: str = "log.rdfp", **workload: object
):
    def write_file(directory: Path, rows: int) -> int:
        text = b"".join(generate_patches(rows, **workload))
        (directory / name).write_bytes(transform(text))
        return len(text)

    return write_file


def write_patch_files(directory: Path, rows: int) -> int:
    return sum(
        (directory / f"patch-{n}").write_bytes(text)
        for n, text in enumerate(generate_patches(rows))
    )


def encode_binary(text: bytes) -> bytes:
    with tempfile.TemporaryFile() as out:
        with syncd.RDFChangesWriterBinary(out) as writer:
            syncd.read_patch(text, writer)
        out.seek(0)
        return out.read()


def generate_number(rng: random.Random, _: int) -> str:
    return rng.choice([str(rng.randrange(10**6)), f"{rng.random():.4f}", "true", "1.5e3"])


def generate_escaped_literal(rng: random.Random, n: int) -> str:
    escape = "\\u00e9" if n % 4 == 0 else "\\n"
    return f'"Łódź {generate_words(rng, 3)}{escape} \\"東京\\" \\\\ 😀 {n}"@pl-PL'


def generate_triple_term(rng: random.Random, n: int) -> str:
    value = generate_plain_object(rng, n) if n % 2 else n
    return f"<<( <https://example.org/s/{n}> <https://example.org/p> {value} )>>"


WORKLOADS = {
    "Plain": create_log_writer(),
    "Bare numbers": create_log_writer(value=generate_number),
    "Blank nodes": create_log_writer(
        subject=lambda _, n: f"_:b{n}", value=lambda _, n: f"<_:c-{n}>"
    ),
    "Escapes, non-ASCII": create_log_writer(value=generate_escaped_literal),
    "Long literals": lambda directory, rows: create_log_writer(
        value=lambda rng, _: f'"{generate_words(rng, 800)}"'
    )(directory, rows // 40),
    "Triple terms": create_log_writer(value=generate_triple_term),
    "CRLF": create_log_writer(lambda text: text.replace(b"\n", b"\r\n")),
    "gzip": create_log_writer(gzip.compress, "log.rdfp.gz"),
    "Binary": create_log_writer(encode_binary, "log.trp"),
    "One file a patch": write_patch_files,
    "One transaction": lambda directory, rows: create_log_writer(transaction_size=rows)(
        directory, rows
    ),
}


def measure_sync_cpu(log: Path, server: Store) -> float:
    return run_syncd(log, server.url).cpu_seconds


def measure_daemon_cpu(log: Path, server: Store) -> float:
    def measure_catch_up_cpu() -> float:
        command = [SYNCD, "run", log, "--to", server.url]
        daemon = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        while not has_caught_up():
            time.sleep(0.3)
        daemon.terminate()
        usage = os.wait4(daemon.pid, 0)[2]
        return usage.ru_utime + usage.ru_stime

    def has_caught_up() -> bool:
        command = [SYNCD, "status", log, "--to", server.url, "--json"]
        status = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
        return status["daemon"] and status["position"] == end

    end = FileSource(str(log)).locate_position("end").display_name
    return measure_catch_up_cpu() - measure_catch_up_cpu()


def measure_library_cpu(log: Path, server: Store) -> float:
    paths = sorted(log.iterdir(), key=lambda path: (len(path.name), path.name))
    command = [sys.executable, "-c", LIBRARY_PROGRAM, server.url]
    return float(subprocess.check_output(command, input=" ".join(map(str, paths)), text=True))


def measure_workload(workload: str, server: Store, rows: int) -> list[float]:
    """Return CPU seconds per MB: the command on a tenth of `rows`, then each interface."""
    costs = []
    for size, interfaces in (
        (rows // 10, [measure_sync_cpu]),
        (rows, [measure_sync_cpu, measure_daemon_cpu, measure_library_cpu]),
    ):
        with tempfile.TemporaryDirectory() as temporary_directory:
            megabytes = WORKLOADS[workload](Path(temporary_directory), size) / 1e6
            for measure_cpu in interfaces:
                clear_store(server)
                costs.append(measure_cpu(Path(temporary_directory), server) / megabytes)
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("shapes", nargs="*", default=[*WORKLOADS, "Virtuoso", "Rdf4j"])
    options = parser.parse_args()
    columns = ["Command, a tenth", "Command", "Daemon", "Library"]
    print_row(["CPU ms for each MB (and against plain)", *columns], header=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["XDG_STATE_HOME"], baseline_costs = temporary_directory, None
        for workload in dict.fromkeys(["Plain", *options.shapes]):
            kind = {"Virtuoso": Virtuoso, "Rdf4j": Rdf4j}.get(workload, Oxigraph)
            with kind(Path(temporary_directory, kind.__name__)) as server:
                # Every ratio depends on the baseline, so that is a median.
                rounds = [
                    measure_workload(
                        workload if workload in WORKLOADS else "Plain", server, options.rows
                    )
                    for _ in range(1 if baseline_costs else 3)
                ]
            costs = [median(samples) for samples in zip(*rounds, strict=True)]
            baseline_costs = baseline_costs or costs
            cells = [
                f"{a * 1000:.0f} ({a / b:.1f})" for a, b in zip(costs, baseline_costs, strict=True)
            ]
            print_row([workload, *cells])


if __name__ == "__main__":
    main()
