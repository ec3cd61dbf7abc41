"""`syncd reset`."""

from dataclasses import asdict

import click

from syncd.api.arguments import parse_graph_name
from syncd.api.replicator import Replicator
from syncd.cli.decorators import pipeline_command
from syncd.cli.output import confirm_deletion, json_option, print_json, print_lines
from syncd.cli.pipeline_selection import PipelineSelection


@pipeline_command()
@click.option(
    "--clear", metavar="GRAPH", multiple=True, help="Also clear this graph: an IRI, or default."
)
@click.option(
    "--force", is_flag=True, help="The pipeline has written only to the graphs in --clear."
)
@click.option("--yes", is_flag=True, help="Do not prompt before clearing.")
@json_option
def reset(
    selection: PipelineSelection, clear: tuple[str, ...], force: bool, yes: bool, as_json: bool
) -> None:
    """Delete the cursor, the recorded settings and the index.

    The data is retained, and the next sync applies the log from its start.

    \b
    Examples:
      syncd reset patches/ --to ./store
      syncd reset patches/ --to ./store --clear https://example.org/graph
    """
    configured = selection.activate_single_pipeline()
    for name in clear:  # An invalid name is reported before the prompt.
        parse_graph_name(name, configured.pipeline_settings, "--clear")
    if clear and not yes:
        location = configured.pipeline_settings.target.redacted_location
        confirm_deletion("--clear", f"Delete everything in {', '.join(clear)} at {location}?")
    result = Replicator.from_configured(configured).reset(clear=clear, force=force)
    if as_json:
        print_json(asdict(result))
        return
    outcome = "deleted the cursor" if result.had_cursor else "the store has no cursor of this name"
    print_lines(f"{result.name}: {outcome}" + (f"; cleared {', '.join(clear)}" if clear else ""))
