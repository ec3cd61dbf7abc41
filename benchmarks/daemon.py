"""The daemon's latency, idle cost and start-up, against a local Oxigraph server. Linux only."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from tests.servers.oxigraph import Oxigraph

SYNCD = [sys.executable, "-m", "syncd"]


class ResourceUsage(NamedTuple):
    cpu_seconds: float
    megabytes: float
    threads: int
    files: int

    @classmethod
    def read_process(cls, pid: int) -> "ResourceUsage":
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        cpu = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        memory = int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 1e6
        return cls(cpu, memory, int(fields[17]), len(os.listdir(f"/proc/{pid}/fd")))


class DaemonBenchmark:
    def __init__(self, directory: Path, server: Oxigraph) -> None:
        self.directory = directory
        self.server = server
        self.random = random.Random(1)
        self._connection = HTTPConnection("127.0.0.1", server.port)

    def write_config(self, sources: list[Path]) -> Path:
        pipelines = [{"source": str(source), "target": self.server.url} for source in sources]
        path = self.directory / "syncd.yaml"
        path.write_text(json.dumps({"state-dir": "state", "pipelines": pipelines}))
        return path

    @contextmanager
    def run_daemon(self, config: Path) -> Iterator[int]:
        with (self.directory / "daemon.log").open("wb") as log:
            process = subprocess.Popen([*SYNCD, "run", "--config", config], stderr=log)
        try:
            yield process.pid
        finally:
            process.terminate()
            code = process.wait()
        lines = (self.directory / "daemon.log").read_text().splitlines()
        error_events = [line for line in lines if '"level": "info"' not in line]
        assert code == 0 and not error_events, (code, error_events[:3])

    def wait_for_value(self, name: str, number: int) -> None:
        query, deadline = f"ASK {{ <urn:{name}> <urn:p> {number} }}", time.monotonic() + 60
        self._connection.close()  # The server drops a connection that has been idle.
        while True:
            headers = {"Content-Type": "application/sparql-query"}
            self._connection.request("POST", "/query", query.encode(), headers)
            if json.load(self._connection.getresponse())["boolean"]:
                return
            assert time.monotonic() < deadline, f"{name} {number} never arrived"
            time.sleep(0.001)

    def measure_latency(
        self, name: str, numbers: range, get_patch_path: Callable[[int], Path]
    ) -> str:
        latencies = []
        for number in numbers:
            time.sleep(self.random.uniform(0.01, 0.06))
            append_text(get_patch_path(number), build_transaction(name, number))
            written = time.perf_counter()
            self.wait_for_value(name, number)
            latencies.append(1000 * (time.perf_counter() - written))
        percentile_99 = statistics.quantiles(latencies, n=100)[98]
        return (
            f"median {statistics.median(latencies):.1f} ms, 99th percentile {percentile_99:.1f} ms"
        )

    def assert_single_value(self, name: str, number: int) -> None:
        rows = self.server.select(f"SELECT ?o {{ <urn:{name}> <urn:p> ?o }}")
        assert [row["o"]["value"] for row in rows] == [str(number)], rows[:5]


def build_transaction(name: str, number: int, extra_rows: str = "") -> str:
    row = f"<urn:{name}> <urn:p>"
    return f"TX .\nD {row} {number - 1} .\nA {row} {number} .\n{extra_rows}TC .\n"


def append_text(path: Path, text: str) -> None:
    with path.open("a") as file:
        file.write(text)


def measure_idle_cost(pid: int, seconds: float) -> str:
    time.sleep(3)
    before = ResourceUsage.read_process(pid)
    time.sleep(seconds)
    after = ResourceUsage.read_process(pid)
    share = (after.cpu_seconds - before.cpu_seconds) / seconds
    return f"{share:.2%} of a core, {after.megabytes:.0f} MB"


def benchmark_latency(benchmark: DaemonBenchmark, options: Any) -> None:
    log = benchmark.directory / "growing.log"
    append_text(log, build_transaction("growing", 0))
    with benchmark.run_daemon(benchmark.write_config([log])):
        benchmark.wait_for_value("growing", 0)
        print(f"TC to query: {benchmark.measure_latency('growing', range(1, 301), lambda _: log)}")
    benchmark.assert_single_value("growing", 300)


def benchmark_idle_cost(benchmark: DaemonBenchmark, options: Any) -> None:
    sources = [benchmark.directory / f"idle{number}" for number in range(20)]
    for source in sources:
        source.mkdir()
        append_text(source / "patch-1.rdfp", build_transaction(source.name, 1))
    with benchmark.run_daemon(benchmark.write_config(sources)) as pid:
        for source in sources:
            benchmark.wait_for_value(source.name, 1)
        print(f"20 idle pipelines: {measure_idle_cost(pid, options.idle_seconds)}")


def benchmark_directory(benchmark: DaemonBenchmark, options: Any) -> None:
    for size in (10, options.files):
        _measure_directory(benchmark, size, options.idle_seconds / 2)


def _measure_directory(benchmark: DaemonBenchmark, size: int, idle_seconds: float) -> None:
    source = benchmark.directory / (name := f"files{size}")
    source.mkdir()

    def get_patch_path(number: int) -> Path:
        return source / f"patch-{number}.rdfp"

    for number in range(size):
        append_text(get_patch_path(number), build_transaction(name, number))
    config = benchmark.write_config([source])
    subprocess.run([*SYNCD, "sync", "--config", config], check=True, stdout=subprocess.DEVNULL)
    append_text(get_patch_path(size), build_transaction(name, size))
    started = time.perf_counter()
    with benchmark.run_daemon(config) as pid:
        benchmark.wait_for_value(name, size)
        seconds, cpu = time.perf_counter() - started, ResourceUsage.read_process(pid).cpu_seconds
        print(f"{size:,} applied files: the next is applied {seconds:.2f} s after launch")
        print(f"  start-up: {cpu:.2f} s of CPU")
        print(f"  idle: {measure_idle_cost(pid, idle_seconds)}")
        cpu = ResourceUsage.read_process(pid).cpu_seconds
        latency = benchmark.measure_latency(name, range(size + 1, size + 201), get_patch_path)
        print(f"  new file to query: {latency}")
        used_seconds = ResourceUsage.read_process(pid).cpu_seconds - cpu
        print(f"  {1000 * used_seconds / 200:.1f} ms of CPU for each")
    benchmark.assert_single_value(name, size + 200)


def run_soak_test(benchmark: DaemonBenchmark, options: Any) -> None:
    """Four growing files, each transaction replacing eleven quads."""
    logs = [benchmark.directory / f"soak{number}" for number in range(4)]
    last = dict.fromkeys(logs, 0)
    for log in logs:
        log.touch()
    with benchmark.run_daemon(benchmark.write_config(logs)) as pid:
        started, sample_count = time.monotonic(), 0
        for sent_count in count():
            time.sleep(max(started + sent_count / options.rate - time.monotonic(), 0))
            log = benchmark.random.choice(logs)
            number = last[log] = last[log] + 1
            extra_rows = "".join(
                f'{op} <urn:{log.name}:{index}> <urn:q> "value {value}" .\n'
                for op, value in (("D", number - 1), ("A", number))
                for index in range(10)
            )
            append_text(log, build_transaction(log.name, number, extra_rows))
            if (elapsed := time.monotonic() - started) >= (sample_count + 1) * options.soak / 10:
                sample_count, now = sample_count + 1, ResourceUsage.read_process(pid)
                values = f"{now.megabytes:.1f} MB, {now.threads} threads, {now.files} open files"
                print(
                    f"soak, {elapsed:.0f} s, {sent_count + 1:,} transactions: {values}", flush=True
                )
                if sample_count == 10:
                    break
        for log, number in last.items():
            benchmark.wait_for_value(log.name, number)
            benchmark.assert_single_value(log.name, number)


def main() -> None:
    benchmarks_by_name = {
        "delay": benchmark_latency,
        "idle": benchmark_idle_cost,
        "directory": benchmark_directory,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=benchmarks_by_name)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--idle-seconds", type=float, default=20)
    parser.add_argument(
        "--soak", type=float, nargs="?", const=600, metavar="SECONDS", help="steady load instead"
    )
    parser.add_argument("--rate", type=float, default=20, help="the soak's transactions a second")
    options = parser.parse_args()
    selected_benchmarks = (
        [run_soak_test]
        if options.soak
        else [benchmarks_by_name[options.only]]
        if options.only
        else benchmarks_by_name.values()
    )
    with TemporaryDirectory() as name, Oxigraph(Path(name, "oxigraph")) as server:
        for run_benchmark in selected_benchmarks:
            run_benchmark(DaemonBenchmark(Path(name), server), options)


if __name__ == "__main__":
    main()
