"""Measures the LDES client against npm's `ldes-client`, and against a patch file.

Usage: python -m benchmarks.ldes [MEMBERS [MEMBERS_FOR_MEMORY [POLLS]]]

A count of 0 omits its tables.
"""

import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.measure import SYNCD, measure_command, print_row
from tests.servers.ldes_feed import FeedServer, build_page, format_links

ROUNDS = 3
XSD = "http://www.w3.org/2001/XMLSchema#"


def list_triples(number: int) -> list[tuple[str, str]]:
    """Return the local name of the predicate, and the object, of a member's 8 triples."""
    return [
        ("of", f"<http://e/entity-{number}>"),
        ("n", f'"{number}"^^<{XSD}integer>'),
        *((f"p{index}", f'"value {index} of {number}"') for index in range(6)),
    ]


def format_members(numbers: range) -> str:
    return "".join(
        f"</feed> tree:member :m{number} .\n:m{number} "
        + " ;\n".join(f":{name} {value}" for name, value in list_triples(number))
        + " .\n"
        for number in numbers
    )


def build_member_page(numbers: range, *_: object):
    page = build_page(f"<> a tree:Node .\n{format_members(numbers)}", immutable=True)
    return page._replace(headers=page.headers | {"Content-Type": "text/turtle"})


def publish_feed(feed: FeedServer, member_count: int, page_size: int, is_lazy: bool) -> None:
    starts = range(0, member_count, page_size)
    context = (
        "<> a ldes:EventStream ; ldes:versionOfPath :of ; ldes:sequencePath :n ; tree:view <> ."
    )
    feed.set_page("/feed", context + format_links(*starts))
    for start in starts:
        build = partial(build_member_page, range(start, min(start + page_size, member_count)))
        feed.responses[f"/{start}"] = build if is_lazy else build()


def write_patch_file(path: Path, member_count: int) -> None:
    with path.open("w") as output:
        for start in range(0, member_count, 1000):
            output.write("TX .\n")
            for number in range(start, min(start + 1000, member_count)):
                for name, value in list_triples(number):
                    output.write(f"A <http://e/m{number}> <http://e/{name}> {value} .\n")
            output.write("TC .\n")


def open_relay(url: str, mode: str, directory: Path):
    """Return a source that captures the feed into a durable relay log, with no target."""
    from syncd.capture.ldes.capturer import LdesCapturer
    from syncd.capture.ldes.stream_state import LdesOptions
    from syncd.capture.relay_source import CaptureMode, RelayOptions, RelaySource
    from syncd.http.options import ConnectionOptions

    capturer = LdesCapturer(url, url, ConnectionOptions(), LdesOptions(mode))
    return closing(RelaySource(capturer, directory, RelayOptions(CaptureMode.DURABLE)))


def capture_feed(url: str, mode: str, directory: str | None = None) -> None:
    """Capture the feed. A relay log in `directory` is first compacted if due, as by a poll."""
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        open_relay(url, mode, Path(directory or temporary_directory)) as source,
    ):
        if version := source.relay.get_head().version:
            source.relay.compact_if_large(version)
        source.capture_source()


def measure_median(measure):
    return sorted(measure() for _ in range(ROUNDS))[ROUNDS // 2]


def measure_capture(*arguments: object):
    return measure_command(sys.executable, "-m", "benchmarks.ldes", "capture", *arguments)


def measure_sync(source: object, *options: str):
    from tests.servers.oxigraph import Oxigraph

    with tempfile.TemporaryDirectory() as directory, Oxigraph(Path(directory, "store")) as server:
        state_options = ("--state-dir", Path(directory, "state"))
        return measure_command(SYNCD, "sync", source, "--to", server.url, *state_options, *options)


def print_throughput(feed: FeedServer, directory: Path, member_count: int) -> None:
    from tests.servers.ldes_client import install_ldes_client

    client = install_ldes_client()
    header = ["Members a page", "syncd, s", "CPU s", "ldes-client, s", "CPU s"]
    print_row([*header, "ldes-client / syncd"], header=True)
    for page_size in (100, 1000):
        publish_feed(feed, member_count, page_size, is_lazy=False)
        own = measure_median(partial(measure_capture, feed.url, "members"))
        peer = measure_median(partial(measure_command, *client, feed.url, keep_output=False))
        print_row([page_size, *own[:2], *peer[:2], peer.seconds / own.seconds])
    print_store_ratio(feed, directory, member_count)


def print_store_ratio(feed: FeedServer, directory: Path, member_count: int) -> None:
    print_row(["Into Oxigraph: feed, s", "Patch file, s", "Feed / file"], header=True)
    publish_feed(feed, member_count, 1000, is_lazy=False)
    write_patch_file(patch_path := directory / "members.rdfp", member_count)
    rounds = [
        (measure_sync(feed.url, "--mode", "members").seconds, measure_sync(patch_path).seconds)
        for _ in range(ROUNDS)
    ]
    from_feed, from_file = map(median, zip(*rounds, strict=True))
    print_row([from_feed, from_file, from_feed / from_file])


def print_memory(feed: FeedServer, directory: Path, member_count: int) -> None:
    header = ["Members, in mode state", "Capture, s", "MB", "Next poll, s", "MB"]
    print_row(header, header=True)
    publish_feed(feed, member_count, 1000, is_lazy=True)
    results = [measure_capture(feed.url, "state", directory / "memory") for _ in range(2)]
    print_row([member_count, *(v for r in results for v in (r.seconds, round(r.megabytes)))])


def print_poll_cost(feed: FeedServer, directory: Path, poll_count: int) -> None:
    """Each poll finds one new member, on a new page."""
    header = ["Earlier polls", "Poll, CPU ms", "Relative", "In a new process, CPU s", "MB"]
    print_row(header, header=True)
    publish_feed(feed, 1, 1, is_lazy=False)
    position, durations, first_duration = None, [], None
    with open_relay(feed.url, "state", directory / "polls") as source:
        for number in range(poll_count):
            text = format_members(range(number, number + 1)) + format_links(number + 1)
            feed.set_page(f"/{number}", text, immutable=True)
            feed.set_page(f"/{number + 1}", "<> a tree:Node .")
            start_time = time.thread_time()
            while entries := list(source.read_entries(position)):
                position = entries[-1].position
            durations.append(time.thread_time() - start_time)
            if number + 1 in (poll_count // 100, poll_count // 10, poll_count):
                duration = median(durations[-50:]) * 1000
                first_duration = first_duration or duration
                process = measure_capture(feed.url, "state", directory / "polls")
                process_cells = process.cpu_seconds, round(process.megabytes)
                print_row([number + 1, duration, duration / first_duration, *process_cells])


def main(
    member_count: int = 20_000, large_member_count: int = 1_000_000, poll_count: int = 3000
) -> None:
    for print_table, count in (
        (print_throughput, member_count),
        (print_poll_cost, poll_count),
        (print_memory, large_member_count),
    ):
        if count:
            with FeedServer() as feed, tempfile.TemporaryDirectory() as directory:
                print_table(feed, Path(directory), count)


if __name__ == "__main__":
    if sys.argv[1:2] == ["capture"]:
        capture_feed(*sys.argv[2:])
    else:
        main(*map(int, sys.argv[1:]))
