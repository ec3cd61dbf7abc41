"""`syncd skip`."""

import click

from syncd.api.replicator import Replicator
from syncd.cli.decorators import pipeline_command
from syncd.cli.output import json_option, print_json, print_lines
from syncd.cli.pipeline_selection import PipelineSelection


@pipeline_command()
@click.option("--at", metavar="POSITION", required=True, help="The position in the error message.")
@click.option("--rows", is_flag=True, help="Apply the transaction without its invalid rows.")
@json_option
def skip(selection: PipelineSelection, at: str, rows: bool, as_json: bool) -> None:
    """Skip the transaction that halts a pipeline.

    The skipped rows are stored as a dead letter. The replica then differs from its source.

    \b
    Example:
      syncd skip patches/ --to ./store --at patch-7@412
    """
    result = Replicator.from_configured(selection.activate_single_pipeline()).skip(at, rows=rows)
    if as_json:
        print_json(
            {
                "name": result.name,
                "position": result.position,
                "skipped": result.skipped and result.skipped.to_json(),
                "dead_letters": str(result.dead_letters),
            }
        )
        return
    scope = "the transaction's invalid rows" if rows else "the transaction"
    outcome = f"skipped {scope}, stored in {result.dead_letters}"
    outcome = outcome if result.skipped else "the transaction is no longer rejected"
    print_lines(f"{result.name}: {outcome}; now at {result.position}")
