"""Measures read throughput, conversion time against Jena, and the cost of irregular patches."""

import argparse
import os
import re
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.contenders import run_jena
from benchmarks.measure import SYNCD, Measurement, measure_command, measure_seconds, print_row
from benchmarks.width import (
    encode_binary,
    generate_escaped_literal,
    generate_number,
    generate_triple_term,
)
from benchmarks.workloads import GRAPHS, generate_transactions, generate_words, write_log
from syncd.sources.files.source import FileSource


def count_rows(log: Path) -> int:
    return sum(len(entry.transaction.rows) for entry in FileSource(str(log)).read_entries(None))


def measure_conversion(log: Path) -> Measurement:
    """Measure `convert` on `log`, excluding start-up as Jena's time does."""
    command = (SYNCD, "convert", "--format", "update")
    full_run, empty_run = (
        measure_command(*command, file, keep_output=False) for file in (log, os.devnull)
    )
    return full_run._replace(seconds=full_run.seconds - empty_run.seconds)


def compare_with_jena(directory: Path, row_count: int, round_count: int) -> None:
    header = [f"{row_count:,} rows", "Million rows read a second", "convert, s", "MB"]
    print_row([*header, "Jena, s", "MB", "Jena / syncd"], header=True)
    for rows in (800, 10):
        log = write_log(directory / "log.rdfp", row_count // rows, rows)
        read_seconds = median(
            measure_seconds(lambda log=log: count_rows(log)) for _ in range(round_count)
        )
        rounds = [(measure_conversion(log), run_jena(log)) for _ in range(round_count)]
        result, jena = (sorted(runs)[round_count // 2] for runs in zip(*rounds, strict=True))
        values = [result.seconds, round(result.megabytes), jena.seconds, round(jena.megabytes)]
        rate = row_count / 1e6 / read_seconds
        print_row([f"{rows} a transaction", rate, *values, jena.seconds / result.seconds])


def generate_variants(row_count: int) -> dict[str, str]:
    """Return logs of `row_count` rows each, by name."""

    def generate_log(rows: int = 10, **options: object) -> str:
        return "".join(generate_transactions(row_count // rows, rows, **options))

    plain = generate_log()
    return {
        "Plain": plain,
        "Bare numbers": generate_log(value=generate_number),
        "Blank nodes": generate_log(subject=lambda _, n: f"_:b{n}", value=lambda _, n: f"_:c{n}"),
        "Blank graph names": plain.replace(GRAPHS[0], "_:g"),
        "Non-ASCII text": plain.replace("amber", "Łódź 東京"),
        "Escapes in every literal": generate_log(value=generate_escaped_literal),
        "Escapes in every subject": plain.replace("product/", "caf\\u00e9/"),
        "Multi-line strings": generate_log(value=lambda _, n: f'"""line\n{n}"""'),
        "Literals of 1 KB": generate_log(value=lambda rng, _: f'"{generate_words(rng, 160)}"'),
        "Triple terms": generate_log(value=generate_triple_term),
        "CRLF": plain.replace("\n", "\r\n"),
        "Tabs and extra spaces": plain.replace("> ", ">\t ").replace(" .\n", "  . \n"),
        "A comment on every row": plain.replace(" .\n", " . # note\n"),
        "Blank lines": plain.replace("\n", "\n\n"),
        "Prefix rows": plain.replace("TX .\n", 'TX .\nPA "ex" "https://example.org/" .\n'),
        "Other headers": plain.replace("TX .\n", 'H author "A. Writer" .\nTX .\n'),
        "Rows outside TX": re.sub(r"(?m)^T[XC] .\n", "", plain),
        "One row a transaction": generate_log(rows=1),
    }


def compare_variants(directory: Path, row_count: int, round_count: int) -> None:
    contents = {name: text.encode() for name, text in generate_variants(row_count).items()}
    contents["Binary"] = encode_binary(contents["Plain"])
    logs = {name: directory / f"variant-{number}" for number, name in enumerate(contents)}
    seconds: dict[str, list[float]] = {name: [] for name in logs}
    for name, log in logs.items():
        log.write_bytes(contents[name])
    for _ in range(round_count):
        for name, log in logs.items():
            started = time.process_time()
            assert count_rows(log) == row_count
            seconds[name].append(time.process_time() - started)
    header = ["Reading 10 rows a transaction", "CPU µs a row", "To plain", "To plain, per byte"]
    print_row(header, header=True)
    for name in logs:
        ratio = min(seconds[name]) / min(seconds["Plain"])
        size_ratio = len(contents[name]) / len(contents["Plain"])
        print_row([name, min(seconds[name]) / row_count * 1e6, ratio, ratio / size_ratio])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000, help="variants get a fortieth")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        compare_with_jena(Path(directory), options.rows, options.rounds)
        compare_variants(Path(directory), options.rows // 400 * 10, options.rounds)


if __name__ == "__main__":
    main()
