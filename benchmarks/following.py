"""Visibility latency while a log grows at a multiple of the transaction rate that Jena sustains."""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from benchmarks import contenders
from benchmarks.catch_up import clear_store, warm_up_server
from benchmarks.measure import SYNCD, print_row
from benchmarks.workloads import generate_transactions, write_log
from tests.servers.base import Store
from tests.servers.fuseki import Fuseki
from tests.servers.oxigraph import Oxigraph

ROW_COUNT = 9
JENA_TRANSACTION_COUNTS = {Oxigraph: 5000, Fuseki: 600}
SAMPLE_INTERVAL_SECONDS = 0.02
QUERY_INTERVAL_SECONDS = 0.01
WRITE_INTERVAL_SECONDS = 0.002
TIMEOUT_SECONDS = 60
_FOLLOW_PROGRAM = (
    "import sys, syncd; syncd.Replicator(*sys.argv[1:3], state_dir=sys.argv[3]).follow()"
)


@contextmanager
def run_follower(name: str, log: Path, url: str) -> Iterator[None]:
    state_directory, config = log.with_suffix(".state"), log.with_suffix(".yaml")
    pipelines = [{"source": str(log), "target": url}]
    config.write_text(json.dumps({"state-dir": str(state_directory), "pipelines": pipelines}))
    command = {
        "daemon": [SYNCD, "run", "--config", config],
        "library": [sys.executable, "-c", _FOLLOW_PROGRAM, log, url, state_directory],
    }[name]
    with log.with_suffix(".stderr").open("wb") as stderr:
        process = subprocess.Popen(command, stderr=stderr)
    try:
        yield
    finally:
        process.terminate()
        process.wait()


def wait_until_visible(connection: HTTPConnection, server: Store, transaction: str) -> None:
    """Query for the last quad that `transaction` adds, independently of the cursor."""
    triple, graph, _ = transaction.splitlines()[-2].removeprefix("A ").rsplit(" ", 2)
    query = f"ASK {{ GRAPH {graph} {{ {triple} }} }}".encode()
    headers = {
        "Content-Type": "application/sparql-query",
        "Accept": "application/sparql-results+json",
    }
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        connection.request("POST", urlsplit(server.query_url).path, query, headers)
        if json.load(connection.getresponse())["boolean"]:
            return
        assert time.monotonic() < deadline, f"not visible after {TIMEOUT_SECONDS} s: {triple}"
        time.sleep(QUERY_INTERVAL_SECONDS)


def append_transactions(log: Path, transactions: list[str], start_time: float, rate: float) -> None:
    written_count = 0
    with log.open("ab", buffering=0) as file:
        while written_count < len(transactions):
            due_count = int((time.monotonic() - start_time) * rate) + 1
            file.write("".join(transactions[written_count:due_count]).encode())
            written_count = due_count
            time.sleep(WRITE_INTERVAL_SECONDS)


def measure_latencies(
    follower: str, server: Store, log: Path, rate: float, seconds: float
) -> tuple[list[float], float]:
    """Return the sampled latencies, and the rate at which the store takes ready-made batches.

    A latency is the milliseconds from a transaction's due time until a query sees it.
    """
    first, *transactions = generate_transactions(round(rate * seconds) + 1, ROW_COUNT, seed=4)
    log.write_text(first)
    latencies = []
    with (
        run_follower(follower, log, server.url),
        closing(HTTPConnection(urlsplit(server.url).netloc)) as connection,
        ThreadPoolExecutor(1) as pool,
    ):
        wait_until_visible(connection, server, first)
        start_time = time.monotonic()
        writer = pool.submit(append_transactions, log, transactions, start_time, rate)
        for index in range(0, len(transactions), max(round(rate * SAMPLE_INTERVAL_SECONDS), 1)):
            due_time = start_time + index / rate
            time.sleep(max(due_time - time.monotonic(), 0))
            wait_until_visible(connection, server, transactions[index])
            latencies.append(1000 * (time.monotonic() - due_time))
        writer.result()
        wait_until_visible(connection, server, transactions[-1])
    digest = contenders.compute_digest(server)
    clear_store(server)
    requests = contenders.record_requests(log, server)
    assert digest == contenders.compute_digest(server), "following and catch-up differ"
    clear_store(server)
    return latencies, len(transactions) / contenders.post_requests(server.update_url, requests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=["Fuseki", "Oxigraph"])
    parser.add_argument("--followers", nargs="+", choices=["daemon", "library"])
    parser.add_argument("--factors", nargs="+", type=float, default=[5], help="of Jena's rate")
    parser.add_argument("--seconds", type=float, default=10, help="the duration of each load")
    options = parser.parse_args()
    columns = ["Jena per second", "Factor", "Appended per second", "Median, ms", "99%, ms"]
    print_row(["Follower", *columns, "Within 250 ms", "Limit per second"], header=True)
    for server_class, count in JENA_TRANSACTION_COUNTS.items():
        if options.store not in (None, server_class.__name__):
            continue
        with TemporaryDirectory() as name, server_class(Path(name, "server")) as server:
            warm_up_server(server, Path(name), is_unbatched=True)
            clear_store(server)
            jena_log = write_log(Path(name, "jena.rdfp"), count, ROW_COUNT)
            jena_rate = count / contenders.run_jena(jena_log, server.update_url, 1).seconds
            for index, factor in enumerate(options.factors):
                for follower in options.followers or ["daemon", "library"]:
                    clear_store(server)
                    log, rate = Path(name, f"{follower}{index}.rdfp"), factor * jena_rate
                    latencies, limit = measure_latencies(
                        follower, server, log, rate, options.seconds
                    )
                    percentile_99 = quantiles(latencies, n=100, method="inclusive")[98]
                    share = sum(latency <= 250 for latency in latencies) / len(latencies)
                    cells = [round(jena_rate), factor, round(rate), round(median(latencies))]
                    title = f"{server_class.__name__}, {follower}"
                    print_row([title, *cells, round(percentile_99), f"{share:.1%}", round(limit)])


if __name__ == "__main__":
    main()
