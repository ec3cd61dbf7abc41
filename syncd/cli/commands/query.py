"""`syncd query`."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import click

from syncd.cli.decorators import store_command
from syncd.cli.pipeline_selection import PipelineSelection
from syncd.cli.tables import abbreviate_term, print_table
from syncd.config.store_factory import open_target
from syncd.errors import UsageError
from syncd.formats.rdf.nquads_writer import format_nquads_line
from syncd.formats.sparql_results import format_json_term
from syncd.operations.query import StoreQuery
from syncd.replication.interrupted_writes import check_no_interrupted_write


@store_command("SPARQL", "A query, or - to read it from standard input.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "csv", "json", "nquads"]),
    help="[default: table on a terminal, else csv]",
)
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
def query(
    selection: PipelineSelection, argument: str, output_format: str | None, as_json: bool
) -> None:
    """Run a SPARQL query.

    CONSTRUCT and DESCRIBE print N-Triples. For nquads, a SELECT binds ?s ?p ?o and optionally ?g.

    \b
    Examples:
      syncd query ./store 'SELECT * { GRAPH ?g { ?s ?p ?o } } LIMIT 10'
      syncd query http://localhost:3030/ds 'ASK { ?s ?p ?o }' --format json
    """
    default_format = "table" if sys.stdout.isatty() else "csv"
    output_format = "json" if as_json else output_format or default_format
    query_text = _read_query(argument)
    settings = selection.activate_store()
    with closing(open_target(settings.target)) as store:
        check_no_interrupted_write(store, settings.state_graph)
        store_query = StoreQuery(store, query_text, "csv" if output_format == "csv" else "json")
        response = store_query.send_query()
        if output_format == "json" or not response.is_json:
            _write_chunks(response.chunks)
            return
        results = store_query.convert_response(response)
    _print_results(results, output_format)


def _read_query(argument: str) -> str:
    try:
        content = sys.stdin.buffer.read() if argument == "-" else os.fsencode(argument)
        return content.decode("utf-8-sig")
    except UnicodeError:
        raise UsageError(
            "the query is not UTF-8 text", code="invalid-usage", hint="Save it as UTF-8."
        ) from None


def _write_chunks(chunks: Iterator[bytes]) -> None:
    chunk = b""
    for chunk in chunks:
        sys.stdout.buffer.write(chunk)
    if chunk and not chunk.endswith(b"\n"):
        sys.stdout.buffer.write(b"\n")


def _print_results(results: dict[str, Any], output_format: str) -> None:
    if "boolean" in results:
        print(json.dumps(results["boolean"]))
        return
    rows = [
        {name: format_json_term(term) for name, term in binding.items()}
        for binding in results["results"]["bindings"]
    ]
    if output_format != "nquads":
        names = results["head"]["vars"]
        print_table(names, ([abbreviate_term(row.get(name, "")) for name in names] for row in rows))
        return
    if not all({"s", "p", "o"} <= row.keys() for row in rows):
        raise UsageError(
            "--format nquads requires a CONSTRUCT query, or a SELECT that binds ?s, ?p and ?o",
            code="invalid-usage",
        )
    for row in rows:
        print(format_nquads_line(row["s"], row["p"], row["o"], row.get("g", "")), end="")
