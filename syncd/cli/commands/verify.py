"""`syncd verify`."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from functools import partial
from itertools import groupby
from typing import TextIO

import click

from syncd.api.arguments import parse_graph_name
from syncd.api.results import VerifyResult
from syncd.api.verification import Verification, format_triple, open_verification
from syncd.cli.decorators import pipeline_command
from syncd.cli.output import (
    confirm_deletion,
    json_option,
    print_json,
    print_lines,
    print_pipeline_error,
)
from syncd.cli.pipeline_selection import PipelineSelection
from syncd.errors import SyncdError, escape_control_characters
from syncd.operations.error_handling import select_exit_code
from syncd.operations.formatting import format_count
from syncd.verify.discrepancy import Discrepancy, DiscrepancyKind

_KIND_LABELS = {
    DiscrepancyKind.MISSING: "missing",
    DiscrepancyKind.DELETED: "extra (deleted by the log)",
    DiscrepancyKind.UNKNOWN: "extra (unknown to the log)",
}


@pipeline_command()
@click.option("--repair", is_flag=True, help="Add missing quads, and remove deleted ones.")
@click.option(
    "--prune",
    metavar="GRAPH",
    multiple=True,
    help="Remove the quads that are unknown to the log from this graph: an IRI, or default.",
)
@click.option("--yes", is_flag=True, help="Do not prompt before pruning.")
@click.option("--ignore-unknown", is_flag=True, help="Ignore quads that are unknown to the log.")
@click.option(
    "--limit",
    metavar="QUADS",
    type=click.IntRange(min=0),
    default=20,
    show_default=True,
    help="The number of quads to list for each graph and kind; 0 for all.",
)
@json_option
def verify(
    selection: PipelineSelection,
    repair: bool,
    prune: tuple[str, ...],
    yes: bool,
    ignore_unknown: bool,
    limit: int,
    as_json: bool,
) -> int:
    """Compare the store with the log up to the cursor, or with a mirrored source.

    Exits with 1 if they differ. The daemon may keep running.

    \b
    Examples:
      syncd verify patches/ --to ./store
      syncd verify patches/ --to ./store --repair
      syncd verify patches/ --to ./store --prune https://example.org/graph
    """
    exit_codes = []
    output = sys.stderr if as_json else sys.stdout
    before_repair = partial(_confirm_repairs, limit=limit, yes=yes, output=output)
    pipelines = [selection.activate_single_pipeline()] if prune else selection.activate_pipelines()
    for configured in pipelines:
        arguments = selection.format_arguments()
        try:
            settings = configured.pipeline_settings
            graphs = {parse_graph_name(name, settings, "--prune") for name in prune}
            with open_verification(
                configured, repair, graphs, ignore_unknown, before_repair
            ) as verification:
                # Text output is streamed, so its result needs no sample.
                result = verification.build_result(limit if as_json else 1)
                if as_json:
                    print_json(asdict(result) | {"error": None})
                else:
                    _print_result(verification, result, limit, arguments)
            exit_codes.append(int(not result.equal))
        except SyncdError as error:
            exit_codes.append(print_pipeline_error(configured.name, error, arguments, as_json))
    return select_exit_code(exit_codes)


def _confirm_repairs(verification: Verification, limit: int, yes: bool, output: TextIO) -> None:
    def filter_repairs(is_unknown: bool) -> Iterator[Discrepancy]:
        for discrepancy in verification.list_repairs():
            if (discrepancy.kind is DiscrepancyKind.UNKNOWN) == is_unknown:
                yield discrepancy

    _print_discrepancies(filter_repairs(is_unknown=False), limit, output)
    _print_discrepancies(filter_repairs(is_unknown=True), 0, output)
    output.flush()
    if yes or not (quad_count := sum(1 for _ in filter_repairs(is_unknown=True))):
        return
    if other_pipelines := verification.verifier.other_pipelines:
        print_lines(f"They may belong to: {', '.join(other_pipelines)}", file=sys.stderr)
    confirm_deletion("--prune", f"Delete {format_count(quad_count, 'quad')} unknown to the log?")


def _print_result(
    verification: Verification, result: VerifyResult, limit: int, arguments: str
) -> None:
    verifier = verification.verifier
    if repaired_text := _format_counts(result.repaired):
        print_lines(f"{result.name}: repaired {repaired_text}")
    _print_discrepancies(verifier.list_discrepancies(), limit, sys.stdout)
    relation = "equal to" if result.equal else "differs from"
    details = ", ".join(
        filter(None, (format_count(result.quads, "quad"), _format_counts(vars(result))))
    )
    notes = list(result.notes)
    differences = filter(verifier.is_difference, verifier.list_discrepancies())
    kinds = {discrepancy.kind for discrepancy in differences}
    replay = verifier.replays[0]
    if not replay.has_cursor or replay.is_behind:
        kinds.clear()  # A sync is the remedy.
    if kinds - {DiscrepancyKind.UNKNOWN} and not verification.repair:
        notes.append(f"To repair the store: syncd verify {arguments} --repair")
    if DiscrepancyKind.UNKNOWN in kinds and not verification.pruned_graphs:
        can_prune = all(verifier.can_prune(graph) for graph in _list_unknown_graphs(verification))
        options = "--ignore-unknown, or --prune GRAPH" if can_prune else "--ignore-unknown"
        notes.append(f"Unknown quads may be another writer's: add {options}.")
    reference = "the source" if replay.is_live else f"the log at {result.position}"
    summary = f"{result.name}: {relation} {reference}: {details}"
    print_lines(summary, *(f"  {note}" for note in notes))


def _list_unknown_graphs(verification: Verification) -> set[str]:
    return {
        discrepancy.g
        for discrepancy in verification.verifier.list_discrepancies()
        if discrepancy.kind is DiscrepancyKind.UNKNOWN
    }


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(
        f"{counts[kind]:,} {label}" for kind, label in _KIND_LABELS.items() if counts[kind]
    )


def _print_discrepancies(discrepancies: Iterable[Discrepancy], limit: int, output: TextIO) -> None:
    """Print at most `limit` discrepancies for each graph and kind; 0 means all."""
    for (graph, kind), group in groupby(discrepancies, lambda discrepancy: discrepancy[:2]):
        print_lines(f"{graph or 'the default graph'}: {_KIND_LABELS[kind]}", file=output)
        count = 0
        for count, discrepancy in enumerate(group, 1):
            if count <= limit or not limit:
                print(escape_control_characters(f"  {format_triple(discrepancy)}"), file=output)
        if 0 < limit < count:
            print(f"  and {count - limit:,} more; --limit 0 lists all", file=output)
