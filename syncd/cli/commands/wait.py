"""`syncd wait`."""

import time

import click

from syncd.api.replicator import Replicator
from syncd.cli.decorators import pipeline_command
from syncd.cli.durations import DurationType
from syncd.cli.output import json_option, print_json, print_lines, print_pipeline_error
from syncd.cli.pipeline_selection import PipelineSelection
from syncd.errors import SyncdError


@pipeline_command()
@click.option("--at", metavar="POSITION", default="end", help="[default: the current head]")
@click.option(
    "--max-wait", type=DurationType(), help="Exit 75 after this timeout. [default: never]"
)
@json_option
def wait(selection: PipelineSelection, at: str, max_wait: float | None, as_json: bool) -> int:
    """Return once the store has the log's current head.

    It applies nothing itself, so a daemon must be running.

    \b
    Examples:
      syncd wait http://localhost:1066/books --to http://localhost:3030/books --max-wait 30s
      syncd wait --name books --at 42
    """
    configured, start_time = selection.activate_single_pipeline(), time.monotonic()
    try:
        Replicator.from_configured(configured).wait_until_applied(at, timeout=max_wait)
    except SyncdError as error:
        return print_pipeline_error(configured.name, error, selection.format_arguments(), as_json)
    seconds = round(time.monotonic() - start_time, 3)
    if as_json:
        print_json({"name": configured.name, "at": at, "seconds": seconds, "error": None})
    else:
        print_lines(f"{configured.name}: applied up to {'the head' if at == 'end' else at}")
    return 0
