"""Helpers that build a patch, run a command and read a store."""

import io
import json
import re
import shlex
import sys
import time
from contextlib import closing, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from syncd.cli.app import run_command
from syncd.stores.registry import open_store
from syncd.terms import XSD

SYNCD = str(Path(sys.executable).with_name("syncd"))
EXAMPLES = Path(__file__).parent.parent / "examples"
S, P, G = "<urn:s>", "<urn:p>", "<urn:g>"


def build_patch(notation):
    """`[A S P 1 / D S P 2 G]` is a transaction of two rows; S, P and G are fixed IRIs."""
    rows = re.split(r" / |(?<=\]) ?|(?<!\S)(?<!^)(?=\[)", notation)
    lines = []
    for row in filter(None, map(str.strip, rows)):
        body = row.removeprefix("[").removesuffix("]")
        body = re.sub(r"(?<= )[SPG](?= |$)", lambda name: f"<urn:{name[0].lower()}>", body)
        lines += ["TX"] * row.startswith("[") + [body] * bool(body) + ["TC"] * row.endswith("]")
    return "".join(f"{line} .\n" for line in lines)


def format_integer(number):
    return f'"{number}"^^<{XSD}integer>'


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run_cli(*arguments, stdin=b""):
    """Run the command in this process, with the error handling of `main`."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    input_stream = io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin)))
    with patch("sys.stdin", input_stream), redirect_stdout(out), redirect_stderr(err):
        exit_code = run_command(list(map(str, arguments)))
    outputs = (stream.buffer.getvalue().decode(errors="replace") for stream in (out, err))
    return Result(exit_code, *outputs)


def run_remedy(result, command):
    """Run the command that an error suggests."""
    line = next(line for line in result.err.splitlines() if f"syncd {command} " in line)
    return run_cli(*shlex.split(line[line.index(f"syncd {command} ") :])[1:])


def read_quads(target):
    """Return the quads outside internal graphs, as (s, p, o, g). The default graph is ""."""
    with closing(open_store(target, create=False)) as store:
        dialect = store.dialect
        patterns = ["GRAPH ?g { ?s ?p ?o }"]
        if name := dialect.default_graph_name:
            patterns.append(f"GRAPH {name} {{ ?s ?p ?o }}")
        elif dialect.has_default_graph:
            patterns.append("?s ?p ?o")
        queries = [f"SELECT * WHERE {{ {pattern} }}" for pattern in patterns]
        rows = [row for query in queries for row in store.select(query)]
    quads = {(row["s"], row["p"], row["o"], row.get("g", "")) for row in rows}
    internal_graph = re.compile(f"<(?:urn:syncd:state|{dialect.system_graph_pattern})>")
    return {quad for quad in quads if not internal_graph.fullmatch(quad[3])}


def read_integer_objects(target):
    """Return the store's objects, sorted. All must be integers."""
    return sorted(int(o.split('"')[1]) for _, _, o, _ in read_quads(target))


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out waiting for the condition"
        time.sleep(0.01)
    return result
