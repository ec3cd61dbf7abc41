"""Compares syncd's catch-up time with Jena's and with the store's own limit, on real servers."""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from itertools import product
from pathlib import Path
from statistics import median

from benchmarks import contenders
from benchmarks.measure import print_row
from benchmarks.workloads import write_log
from tests.proxy import Proxy
from tests.servers.base import Store
from tests.servers.fuseki import Fuseki
from tests.servers.oxigraph import Oxigraph

SIZES = {"small": (5000, 9), "large": (250, 800)}
LARGE_LOG_BYTES = 100 * 2**20
"""TDB2 never frees a block, so rounds of a longer log would fill the disk."""
TITLES = {
    "jena": "Jena",
    "jena-batched": "Jena batched",
    "patch-endpoint": "Patch endpoint",
    "limit": "Limit",
    "syncd": "syncd",
    "distant": "syncd, 20 ms away",
    "unbatched": "syncd, batch-size 1",
    "sink": "RDFChangesSparql",
}
UNBATCHED_CONTENDERS = ("jena", "unbatched", "sink")
RATIOS = [
    ("jena", "syncd"),
    ("jena-batched", "syncd"),
    ("syncd", "limit"),
    ("jena", "unbatched"),
    ("jena", "sink"),
]


def clear_store(server: Store, recreate: bool = False) -> None:
    """Recreate Oxigraph, which tombstones would slow. Clear Fuseki, to retain its JIT code."""
    if isinstance(server, Oxigraph) or recreate:
        server.kill()
        shutil.rmtree(server.directory / "data")
        server.start()
    else:
        server.clear()


def compare_contenders(
    server: Store, log: Path, names: list[str], rounds: int, unbatched_rounds: int = 1
) -> tuple[dict[str, float], float]:
    """Return the median seconds by contender, and syncd's peak memory."""
    recreate = log.stat().st_size > LARGE_LOG_BYTES
    clear_store(server, recreate)
    requests = contenders.record_requests(log, server)
    expected, peak_megabytes = contenders.compute_digest(server), [0.0]

    def run_syncd(*options: object, url: str = server.url) -> float:
        measurement = contenders.run_syncd(log, url, *options)
        peak_megabytes.append(measurement.megabytes)
        return measurement.seconds

    def run_with_latency() -> float:
        with Proxy(server.url, delay=0.02) as proxy:
            return run_syncd(url=proxy.url)

    runners: dict[str, Callable[[], float]] = {
        "limit": lambda: contenders.post_requests(server.update_url, requests),
        "syncd": run_syncd,
        "jena-batched": lambda: contenders.run_jena(log, server.update_url, 10_000).seconds,
        "distant": run_with_latency,
        "unbatched": lambda: run_syncd("--batch-size", 1),
        "jena": lambda: contenders.run_jena(log, server.update_url, 1).seconds,
        "sink": lambda: contenders.run_sink(log, server.url),
    }
    if isinstance(server, Fuseki):
        runners["patch-endpoint"] = lambda: contenders.post_requests(
            server.patch_url, contenders.build_patch_requests(log), "application/rdf-patch"
        )
    seconds: dict[str, list[float]] = {name: [] for name in runners if name in names}
    for index in range(max(rounds, unbatched_rounds)):
        for name, times in seconds.items():
            if index < (unbatched_rounds if name in UNBATCHED_CONTENDERS else rounds):
                clear_store(server, recreate)
                times.append(runners[name]())
                assert contenders.compute_digest(server) == expected, (
                    f"{name} produced different data"
                )
    return {name: median(times) for name, times in seconds.items()}, max(peak_megabytes)


def warm_up_server(server: Store, directory: Path, is_unbatched: bool) -> None:
    """Let Fuseki's JIT compiler see each kind of request before any is timed."""
    if isinstance(server, Fuseki):
        log = write_log(directory / "warm.rdfp", 100, 800, seed=2)
        compare_contenders(server, log, ["limit", "syncd"], 1)
        if is_unbatched:
            log = write_log(directory / "warm.rdfp", 200, 9, seed=3)
            compare_contenders(server, log, list(UNBATCHED_CONTENDERS), 1)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the transaction count")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--unbatched-rounds", type=int, default=1, help="for one request per transaction"
    )
    parser.add_argument("--store", choices=["Fuseki", "Oxigraph"])
    parser.add_argument("--size", choices=SIZES)
    parser.add_argument(
        "--contenders",
        nargs="+",
        choices=TITLES,
        help="default: all, or above scale 1 only syncd and the limit",
    )
    options = parser.parse_args()
    options.contenders = options.contenders or (["limit", "syncd"] if options.scale > 1 else TITLES)
    return options


def main() -> None:
    options = parse_options()
    names = [name for name in TITLES if name in options.contenders]
    ratios = [pair for pair in RATIOS if set(pair) <= set(names)]
    ratio_titles = [f"{TITLES[first]} / {TITLES[second]}" for first, second in ratios]
    print_row(["Seconds", *map(TITLES.get, names), *ratio_titles, "syncd, MB"], header=True)
    for server_class, size in product((Oxigraph, Fuseki), reversed(SIZES)):
        if options.store not in (None, server_class.__name__) or options.size not in (None, size):
            continue
        with (
            tempfile.TemporaryDirectory() as directory,
            server_class(Path(directory, "server")) as server,
        ):
            count, rows = SIZES[size]
            log = write_log(Path(directory, "log.rdfp"), round(count * options.scale), rows)
            warm_up_server(server, Path(directory), not set(names).isdisjoint(UNBATCHED_CONTENDERS))
            times, megabytes = compare_contenders(
                server, log, names, options.rounds, options.unbatched_rounds
            )
        cells = [times.get(name, "") for name in names]
        cells += [times[first] / times[second] for first, second in ratios]
        print_row([f"{server_class.__name__}, {size}", *cells, round(megabytes)])


if __name__ == "__main__":
    main()
