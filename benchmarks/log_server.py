"""`syncd serve`: catch-up, replication latency, durable appends, footprint and compaction."""

import argparse
import http.client
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from pathlib import Path
from statistics import median, quantiles
from urllib.parse import urlencode, urlsplit
from uuid import uuid4

from benchmarks import contenders
from benchmarks.catch_up import clear_store
from benchmarks.measure import SYNCD, print_row
from benchmarks.workloads import generate_transactions
from syncd.filesystem.external_sort import split_batches
from syncd.formats.registry import read_events
from syncd.log_store.compaction import compact_log
from syncd.log_store.patch_log import PatchLog
from syncd.log_store.patches import NewPatch
from tests.servers.oxigraph import Oxigraph

HOST = "127.0.0.1"
ROWS_PER_PATCH = 9
WAITING_REPLICA_COUNT = 200


@contextmanager
def run_process(*command: object, stderr: int = subprocess.DEVNULL) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(list(map(str, command)), stderr=stderr) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def run_server(directory: Path, is_baseline: bool = False) -> Iterator[tuple[int, int]]:
    """Yield the port and the process id of a server, once it has answered a request."""
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
    command = [SYNCD, "serve", directory, "--listen", port]
    if is_baseline:
        command = [sys.executable, "-m", "benchmarks.bare_append_server", directory / "bare", port]
    with run_process(*command) as process:
        while True:
            try:
                with closing(http.client.HTTPConnection(HOST, port)) as connection:
                    connection.request("GET", "/healthz")
                    connection.getresponse()
                break
            except ConnectionError:
                assert process.poll() is None, "the server has exited"
                time.sleep(0.01)
        yield port, process.pid


def send_request(connection: http.client.HTTPConnection, path: str, body: str = "") -> bytes:
    connection.request("POST" if body else "GET", path, body.encode() or None)
    response = connection.getresponse()
    content = response.read()
    assert response.status == 200, content
    return content


def write_patches(directory: Path, patches: Iterable[NewPatch]) -> None:
    with PatchLog.open_or_create(directory) as log:
        for batch in split_batches(patches, 2000):
            log.append(batch, None)


def parse_patch(text: str) -> NewPatch:
    blocks = (value for kind, value, _, _ in read_events([text.encode()]) if kind == "ROWS")
    return NewPatch(list(chain.from_iterable(blocks)))


def generate_updates(subject_count: int, generation_count: int) -> Iterator[NewPatch]:
    """Yield patches that replace all of one subject's values, `generation_count` times each."""
    for generation in range(generation_count):
        for subject in range(subject_count):
            yield NewPatch(
                [
                    (operation, f"<urn:s{subject}>", f"<urn:p{slot}>", f'"{value}"', "<urn:g>")
                    for operation, value in (("D", generation - 1), ("A", generation))
                    for slot in range(ROWS_PER_PATCH)
                    if value >= 0
                ]
            )


def compare_sources(sources: list[object], store: Oxigraph, round_count: int) -> list[float]:
    """Return the median seconds that a new replica needs from each source."""
    seconds, digests = [[] for _ in sources], set()
    for _ in range(round_count):
        for source, samples in zip(sources, seconds, strict=True):
            clear_store(store)
            samples.append(contenders.run_syncd(source, store.url).seconds)
            digests.add(contenders.compute_digest(store))
    assert len(digests) == 1, "the sources produced different data"
    return list(map(median, seconds))


def measure_catch_up(directory: Path, store: Oxigraph, scale: float, round_count: int) -> None:
    patches = list(generate_transactions(int(20_000 * scale), ROWS_PER_PATCH))
    file = directory / "log.rdfp"
    file.write_text("".join(patches), "utf-8")
    write_patches(directory / "ds", map(parse_patch, patches))
    with run_server(directory) as (port, _):
        sources = [file, f"http://{HOST}:{port}/ds"]
        file_seconds, http_seconds = compare_sources(sources, store, round_count)
    print_row(["Catch-up over HTTP / from a file", file_seconds / http_seconds, "0.8 or more"])


def measure_latency(directory: Path, store: Oxigraph, scale: float, round_count: int) -> None:
    write_patches(directory / "ds", [])
    clear_store(store)
    latencies, prev_row = [], ""
    with ExitStack() as stack:
        port, _ = stack.enter_context(run_server(directory))
        stack.enter_context(
            run_process(SYNCD, "run", f"http://{HOST}:{port}/ds", "--to", store.url)
        )
        writer = stack.enter_context(closing(http.client.HTTPConnection(HOST, port)))
        reader = stack.enter_context(
            closing(http.client.HTTPConnection(urlsplit(store.url).netloc))
        )
        for number in range(max(int(500 * scale), 100) + 1):
            patch_id, triple = uuid4(), f"<urn:s{number}> <urn:p> {number}"
            body = f"H id <uuid:{patch_id}> .\n{prev_row}TX .\nA {triple} .\nTC .\n"
            prev_row = f"H prev <uuid:{patch_id}> .\n"
            send_request(writer, "/ds", body)
            acknowledged_at = time.perf_counter()
            query_path = "/query?" + urlencode({"query": f"ASK {{ {triple} }}"})
            while b"true" not in send_request(reader, query_path):
                assert time.perf_counter() - acknowledged_at < 60, "the replica does not follow"
                time.sleep(0.001)
            latencies.append(1000 * (time.perf_counter() - acknowledged_at))
            time.sleep(0.05)
    del latencies[0]  # It includes the start of the daemon.
    print_row(["Append until visible, median ms", median(latencies), "under 20"])
    print_row(["The same, 99th percentile", quantiles(latencies, n=100)[98], "under 100"])


def measure_appends(directory: Path, store: Oxigraph, scale: float, round_count: int) -> None:
    patches = list(generate_transactions(int(5000 * scale), ROWS_PER_PATCH))
    rates = {False: [], True: []}
    for round_number in range(round_count):
        write_patches(directory / f"ds{round_number}", [])
        for is_baseline, samples in rates.items():
            with (
                run_server(directory, is_baseline) as (port, _),
                closing(http.client.HTTPConnection(HOST, port)) as connection,
            ):
                started_at = time.perf_counter()
                for patch in patches:
                    send_request(connection, f"/ds{round_number}", patch)
                samples.append(len(patches) / (time.perf_counter() - started_at))
    rate, baseline_rate = map(median, rates.values())
    print_row(["Durable appends a second", round(rate), "1,250 or more"])
    print_row(["A bare server's rate / syncd's", baseline_rate / rate, "1.5 or less"])


def measure_footprint(directory: Path, store: Oxigraph, scale: float, round_count: int) -> None:
    patch_count = int(1_000_000 * scale)
    patch = parse_patch(next(generate_transactions(1, ROWS_PER_PATCH)))
    write_patches(directory / "ds", (patch for _ in range(patch_count)))
    with PatchLog(directory / "ds") as log:
        body = f"H id <uuid:{uuid4()}> .\nH prev <uuid:{log.get_head().id}> .\n"
    started_at = time.perf_counter()
    with run_server(directory) as (port, process_id), ExitStack() as stack:
        start_seconds = time.perf_counter() - started_at
        writer, *replicas = (
            stack.enter_context(closing(http.client.HTTPConnection(HOST, port)))
            for _ in range(WAITING_REPLICA_COUNT + 1)
        )
        for replica in replicas:
            replica.request("GET", f"/ds/head?after={patch_count}&wait=60")
        while f'clients{{log="ds"}} {len(replicas)}'.encode() not in send_request(
            writer, "/metrics"
        ):
            time.sleep(0.01)
        send_request(writer, "/ds", body)
        for replica in replicas:
            replica.getresponse().read()
            replica.request("GET", f"/ds/patches?from={patch_count + 1}")
        for replica in replicas:
            replica.getresponse().read()
        status = Path(f"/proc/{process_id}/status").read_text()
    megabytes = int(status.partition("VmHWM:")[2].split()[0]) // 1024
    print_row([f"Start with {patch_count:,} patches, seconds", start_seconds, "under 2"])
    print_row([f"Peak MB with {len(replicas)} waiting replicas", megabytes, "under 150"])


def measure_compaction(directory: Path, store: Oxigraph, scale: float, round_count: int) -> None:
    for name in ("whole", "compacted"):
        write_patches(directory / name, generate_updates(int(10_000 * scale), 10))
    with PatchLog(directory / "compacted") as log:
        compact_log(log, log.get_head().version)
    with run_server(directory) as (port, _):
        sources = [f"http://{HOST}:{port}/{name}" for name in ("whole", "compacted")]
        whole_seconds, compacted_seconds = compare_sources(sources, store, round_count)
    speedup = whole_seconds / compacted_seconds
    print_row(["New replica, compacted log's speed / whole log's", speedup, "5 or more"])


MEASUREMENTS = {
    "catch-up": measure_catch_up,
    "latency": measure_latency,
    "appends": measure_appends,
    "footprint": measure_footprint,
    "compaction": measure_compaction,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="a factor for all sizes")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", action="append", choices=MEASUREMENTS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Oxigraph(Path(directory)) as store:
        print_row(["Measurement", "Result", "Goal"], header=True)
        for name in options.only or MEASUREMENTS:
            with tempfile.TemporaryDirectory() as logs_directory:
                os.environ["XDG_STATE_HOME"] = os.path.join(logs_directory, ".state")
                MEASUREMENTS[name](Path(logs_directory), store, options.scale, options.rounds)


if __name__ == "__main__":
    main()
