"""Time and peak memory of `diff`, `verify` and the `log` commands, against a baseline.

Memory is that of the largest process. `diff` has two, so it uses at most twice as much.
"""

import argparse
import gzip
import json
import random
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pyoxigraph

from benchmarks.measure import SYNCD, measure_command, print_row
from syncd.filesystem.external_sort import split_batches
from syncd.terms import RDF, XSD
from tests.servers.oxigraph import Oxigraph

_SCHEMA = "https://schema.org/"
_QUADS_PER_PRODUCT = 10
_CHANGE_INTERVAL = 100
_ROWS_PER_PATCH = 10_000
_LIST_LENGTH = 500
_DIFF_SHAPES = {
    "products": ".nt",
    "no blank nodes": ".nt",
    "all blank nodes": ".nt",
    "long lists": ".nt",
    "many graphs": ".nq",
    "all changed": ".nt",
    "Turtle": ".ttl",
    "gzip": ".nt.gz",
}
_VERIFY_SHAPES = ("products", "many graphs", "many deletes", "Oxigraph server")


def generate_statements(quads: int, shape: str, is_new: bool = False) -> Iterator[str]:
    """Yield N-Quads lines. 30% have a blank node; the store normalises 10% of prices."""
    if shape == "long lists":
        yield from _generate_lists(quads, is_new)
        return
    count, label = quads // _QUADS_PER_PRODUCT, "ab"[is_new]
    schema = f"{_SCHEMA}v2/" if is_new and shape == "all changed" else _SCHEMA
    for number in random.Random(is_new).sample(range(count), count):
        s, offer, end = f"<https://example.org/product/{number}>", f"_:{label}{number}", ".\n"
        if shape == "no blank nodes":
            offer = f"<https://example.org/offer/{number}>"
        elif shape == "all blank nodes":
            s = f"{offer}p"
        elif shape == "many graphs":
            end = f"<https://example.org/graph/{number // 2}> .\n"
        edition = 2 if is_new and number % _CHANGE_INTERVAL == 0 else 1
        yield from (
            f'{s} <{schema}name> "Product {number}, edition {edition}"@en {end}',
            f'{s} <{schema}description> "{random.Random(number).randbytes(30).hex()}" {end}',
            f'{s} <{schema}sku> "{number * 7919}" {end}',
            f'{s} <{schema}weight> "{number % 977}"^^<{XSD}integer> {end}',
            f"{s} <{schema}brand> <https://example.org/brand/{number % 311}> {end}",
            f"{s} <{schema}category> <https://example.org/category/{number % 53}> {end}",
            f"{s} <{schema}isRelatedTo> <https://example.org/product/{number // 2}> {end}",
            f"{s} <{schema}offers> {offer} {end}",
            f'{offer} <{schema}price> "{number // 100}.{number % 100:02}"^^<{XSD}decimal> {end}',
            f'{offer} <{schema}priceCurrency> "EUR" {end}',
        )


def _generate_lists(quads: int, is_new: bool) -> Iterator[str]:
    label = "ab"[is_new]
    for number in range(quads // 2):
        list_number, index = divmod(number, _LIST_LENGTH)
        if not index:
            yield f"<https://example.org/list/{list_number}> <{_SCHEMA}item> _:{label}{number} .\n"
        value = "changed" if is_new and not number else number * 7919 % 401
        rest = f"_:{label}{number + 1}" if index + 1 < _LIST_LENGTH else f"<{RDF}nil>"
        yield f'_:{label}{number} <{RDF}first> "{value}" .\n'
        yield f"_:{label}{number} <{RDF}rest> {rest} .\n"


def _write_dump(path: Path, statements: Iterator[str]) -> Path:
    open_file = partial(gzip.open, compresslevel=1) if path.suffix == ".gz" else open
    with open_file(path, "wt") as file:
        file.writelines(statements)
    if path.suffix == ".ttl":
        quads = pyoxigraph.parse(path.read_bytes(), pyoxigraph.RdfFormat.N_TRIPLES)
        pyoxigraph.serialize(quads, path, prefixes={"schema": _SCHEMA})
    return path


def _write_log(path: Path, quads: int, shape: str) -> int:
    """Write a log of `quads` rows, and return the number of quads that remain."""
    delete_count = quads // 3 if shape == "many deletes" else 0
    add_count = (quads - delete_count) // _QUADS_PER_PRODUCT * _QUADS_PER_PRODUCT
    adds = (f"A {line}" for line in generate_statements(add_count, shape))
    deletes = (
        f"D {line}"
        for index, line in enumerate(generate_statements(add_count if delete_count else 0, shape))
        if index // 3 % 2
    )
    with path.open("w") as file:
        for rows in split_batches(adds, _ROWS_PER_PATCH):
            file.writelines(["TX .\n", *rows, "TC .\n"])
        for rows in split_batches(deletes, _ROWS_PER_PATCH):
            file.writelines(["TX .\n", *rows, "TC .\n"])
            add_count -= len(rows)
    return add_count


def compare_commands(name: str, quads: int, baseline: str | None, *arguments: object) -> list[str]:
    """Print the measurements of syncd and of `baseline`, and return their outputs."""
    results = [measure_command(program, *arguments) for program in (SYNCD, baseline) if program]
    cells = [name, f"{quads:,}"]
    for result in results:
        cells += [result.seconds, result.cpu_seconds, round(result.megabytes)]
    if baseline:
        cells += [results[1].seconds / results[0].seconds]
        cells += [results[1].cpu_seconds / results[0].cpu_seconds]
    print_row(cells)
    return [result.stdout for result in results]


def _measure_diff(directory: Path, quads: int, shape: str, baseline: str | None) -> None:
    paths = [
        _write_dump(
            directory / f"{name}{_DIFF_SHAPES[shape]}", generate_statements(quads, shape, new)
        )
        for name, new in (("old", False), ("new", True))
    ]
    outputs = compare_commands(f"diff: {shape}", quads, baseline, "diff", *paths)
    assert outputs[0].count("\nD ") == outputs[0].count("\nA ") > 0
    assert len({output.partition("TX .")[2] for output in outputs}) == 1


def _measure_verify(directory: Path, quads: int, shape: str, baseline: str | None) -> None:
    expected_count = _write_log(log := directory / "patch.log", quads, shape)
    with ExitStack() as stack:
        target = directory / "store"
        if shape == "Oxigraph server":
            target = stack.enter_context(Oxigraph(target)).url
        pipeline = [log, "--to", target, "--state-dir", directory / "state"]
        measure_command(baseline or SYNCD, "sync", *pipeline)  # Later releases read its state.
        outputs = compare_commands(
            f"verify: {shape}", quads, baseline, "verify", *pipeline, "--json"
        )
    assert {json.loads(output)["quads"] for output in outputs} == {expected_count}


def _measure_log_commands(directory: Path, quads: int, shape: str, _: str | None) -> None:
    expected_count = _write_log(source := directory / "patch.log", quads, shape)
    log = directory / "log"
    measure_command(SYNCD, "sync", source, "--to", f"log:{log}", "--state-dir", directory / "state")
    [output] = compare_commands(f"log export: {shape}", quads, None, "log", "export", log)
    assert output.count("\n") == expected_count
    [output] = compare_commands(
        f"log diff: {shape}", quads, None, "log", "diff", log, "--from", "start"
    )
    assert output.count("\nA ") == expected_count
    compare_commands(f"log compact: {shape}", quads, None, "log", "compact", log, "--keep", "1ms")


def main() -> None:
    cases = [
        *(("diff", _measure_diff, shape) for shape in _DIFF_SHAPES),
        *(("verify", _measure_verify, shape) for shape in _VERIFY_SHAPES),
        *(("log", _measure_log_commands, shape) for shape in ("products", "many deletes")),
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quads", type=int, default=500_000, help="a multiple of 1,000")
    parser.add_argument("--baseline", metavar="SYNCD", help="another syncd executable")
    parser.add_argument(
        "--shapes",
        nargs="+",
        default=["products"],
        choices=["all", *dict.fromkeys(shape for _, _, shape in cases)],
    )
    commands = ["diff", "verify", "log"]
    parser.add_argument("--commands", nargs="+", default=commands[:2], choices=commands)
    options = parser.parse_args()
    header = ["Command", "Quads", "Seconds", "CPU s", "MB"]
    if options.baseline:
        header += ["Baseline, s", "CPU s", "MB", "Baseline / syncd", "In CPU time"]
    print_row(header, header=True)
    for command, measure, shape in cases:
        if command in options.commands and {shape, "all"} & {*options.shapes}:
            with tempfile.TemporaryDirectory() as directory:
                measure(Path(directory), options.quads, shape, options.baseline)


if __name__ == "__main__":
    main()
