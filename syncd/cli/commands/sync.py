"""`syncd sync`."""

import sys
from functools import partial

import click

from syncd.api.replicator import Replicator
from syncd.api.results import SyncResult
from syncd.cli.decorators import pipeline_command
from syncd.cli.output import (
    build_error_json,
    json_option,
    print_error,
    print_json,
    print_lines,
    print_pipeline_error,
)
from syncd.cli.pipeline_selection import PipelineSelection
from syncd.cli.progress import show_progress
from syncd.config.source_factory import is_stream
from syncd.errors import SyncdError, UsageError
from syncd.operations.error_handling import select_exit_code
from syncd.operations.formatting import format_count


@pipeline_command()
@click.option("--dry-run", is_flag=True, help="Print the updates, and write nothing.")
@click.option("--no-cursor", is_flag=True, help="Apply the entire source, and store no position.")
@click.option("--accept-change", is_flag=True, help="Continue although mapping settings changed.")
@click.option("--force", is_flag=True, help="Accept a mirrored source that exceeds max-shrink.")
@click.option("--adopt-target", is_flag=True, help="Use the target's data as the last capture.")
@click.option("--until", metavar="POINT", help="Stop at this position or time.")
@json_option
def sync(
    selection: PipelineSelection,
    dry_run: bool,
    no_cursor: bool,
    accept_change: bool,
    until: str | None,
    force: bool,
    adopt_target: bool,
    as_json: bool,
) -> int:
    """Apply the log up to its head, then exit.

    \b
    Examples:
      syncd sync patches/ --to ./store
      syncd sync patch.log --to http://localhost:3030/ds --json
      syncd sync https://example.org/dump.nq.gz --to ./store
      syncd sync - --to ./store --dry-run < change.rdfp
    """
    if dry_run and as_json:
        raise UsageError("--dry-run and --json are mutually exclusive", code="invalid-usage")
    exit_codes = []
    for configured in selection.activate_pipelines():
        arguments = selection.format_arguments()
        has_cursor = not (dry_run or no_cursor or is_stream(configured.pipeline_settings.source))
        is_limited = bool(until or configured.pipeline_settings.delay)
        terminator = "\n" if configured.pipeline_settings.target.is_patch_log else " ;\n"
        try:
            for result in Replicator.from_configured(configured).sync_partitions(
                no_cursor=no_cursor,
                accept_change=accept_change,
                until=until,
                force=force,
                adopt_target=adopt_target,
                dry_run=partial(print, end=terminator) if dry_run else None,
                progress=show_progress,
            ):
                if as_json:
                    error_json = result.error and build_error_json(result.error, arguments)
                    print_json(result.to_json() | {"error": error_json})
                elif result.batches or not result.error:
                    summary = _format_summary(result, dry_run, has_cursor, is_limited)
                    print_lines(summary, file=sys.stderr if dry_run else None)
                if result.error:
                    exit_codes.append(print_error(result.error, arguments))
        except SyncdError as error:
            exit_codes.append(print_pipeline_error(configured.name, error, arguments, as_json))
    return select_exit_code(exit_codes)


def _format_summary(result: SyncResult, dry_run: bool, has_cursor: bool, is_limited: bool) -> str:
    position = result.position or "start"
    if not result.batches:
        if is_limited:
            return f"{result.name}: nothing to apply within until or delay, at {position}"
        if position == "start":
            return f"{result.name}: the source contains no patch"
        return f"{result.name}: nothing new, at {position}"
    rejection = f"kept in {result.dead_letters}" if result.dead_letters else "rejected"
    parts = [
        f"{'would apply' if dry_run else 'applied'} "
        f"{format_count(result.transactions, 'transaction')} "
        f"(+{result.added:,} -{result.deleted:,}) in {result.seconds:.2f} s",
        result.aborted and f"{result.aborted:,} aborted",
        result.skipped and f"{result.skipped:,} skipped",
        result.state_rows
        and f"{format_count(result.state_rows, 'row')} for the state graph dropped",
        result.lossy_values
        and f"{format_count(result.lossy_values, 'value')} altered by the store",
        result.bad_rows and f"{format_count(result.bad_rows, 'bad row')} {rejection}",
        has_cursor and f"now at {position}",
    ]
    return f"{result.name}: {', '.join(str(part) for part in parts if part)}"
