"""The client's CPU time for one small query to Oxigraph, against that of bare HTTP libraries."""

import argparse
import http.client
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import urllib3

from benchmarks.measure import print_row
from syncd.http.client import ConnectionOptions, HttpClient
from tests.servers.oxigraph import Oxigraph

QUERY = b"SELECT * { BIND(1 AS ?x) }"
HEADERS = {"Content-Type": "application/sparql-query", "Accept": "application/sparql-results+json"}


def measure_cpu_microseconds(send_request: Callable[[], object], request_count: int) -> float:
    started = time.thread_time()
    for _ in range(request_count):
        send_request()
    return (time.thread_time() - started) / request_count * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1000, help="in each of five rounds")
    request_count = parser.parse_args().requests
    with (
        tempfile.TemporaryDirectory() as directory,
        Oxigraph(Path(directory)) as server,
        closing(HttpClient(url := server.query_url, ConnectionOptions())) as client,
        closing(http.client.HTTPConnection((parts := urlsplit(url)).netloc, timeout=60)) as bare,
        urllib3.PoolManager(retries=False, timeout=60) as pool,
        httpx.Client() as httpx_client,
    ):

        def send_bare_request() -> bytes:
            bare.request("POST", parts.path, QUERY, HEADERS)
            return bare.getresponse().read()

        senders = {
            "http.client": send_bare_request,
            "syncd": lambda: client.request("POST", url, QUERY, HEADERS),
            "urllib3": lambda: pool.urlopen("POST", url, body=QUERY, headers=HEADERS),
            "httpx": lambda: httpx_client.post(url, content=QUERY, headers=HEADERS),
        }
        rounds = [
            [measure_cpu_microseconds(send, request_count) for send in senders.values()]
            for _ in range(5)
        ]
    minimums = list(map(min, zip(*rounds, strict=True)))
    print_row(["Client", "CPU µs", "Over http.client's"], header=True)
    for name, microseconds in zip(senders, minimums, strict=True):
        print_row([name, round(microseconds), microseconds / minimums[0]])


if __name__ == "__main__":
    main()
