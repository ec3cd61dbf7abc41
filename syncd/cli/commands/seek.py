"""`syncd seek`."""

import click

from syncd.api.replicator import Replicator
from syncd.cli.decorators import pipeline_command
from syncd.cli.output import json_option, print_json, print_lines
from syncd.cli.pipeline_selection import PipelineSelection


@pipeline_command()
@click.option("--at", metavar="POSITION", required=True, help="start, end or a position.")
@json_option
def seek(selection: PipelineSelection, at: str, as_json: bool) -> None:
    """Set the cursor, and change no data.

    Seeking backward replays the log from that position. Seeking forward skips the transactions
    in between.

    \b
    Examples:
      syncd seek patches/ --to ./store --at start
      syncd seek patches/ --to ./store --at patch-12
    """
    merged_result = Replicator.from_configured(selection.activate_single_pipeline()).seek(at)
    for result in merged_result.partitions or [merged_result]:
        if as_json:
            print_json({"name": result.name, "was": result.was, "position": result.position})
        else:
            print_lines(
                f"{result.name}: the cursor was at {result.was}, and is now at {result.position}"
            )
