"""`syncd status`."""

from datetime import UTC, datetime
from typing import Any

import click

from syncd.api.replicator import Replicator
from syncd.cli.decorators import pipeline_command
from syncd.cli.output import build_error_json, json_option, print_json, print_lines
from syncd.cli.pipeline_selection import PipelineSelection
from syncd.daemon.error_text import render_error
from syncd.errors import escape_control_characters, truncate_text
from syncd.operations.error_handling import select_exit_code
from syncd.operations.skipped_items import SkippedItems
from syncd.operations.status import Status, is_same_error
from syncd.state.run_report import UNHEALTHY_STATES, PipelineState

_MAX_LISTED_ITEMS = 100


@pipeline_command()
@click.option(
    "--skipped", is_flag=True, help="List skipped transactions, dead letters and ignored files."
)
@click.option(
    "--max-lag",
    metavar="N",
    type=click.IntRange(min=0),
    help="Exit 75 if the lag exceeds this value.",
)
@json_option
def status(selection: PipelineSelection, skipped: bool, max_lag: int | None, as_json: bool) -> int:
    """Show position, head, lag and the last error.

    Exits 0 if healthy; 65 or 78 if halted; 1 if crashed; 75 if something is unreachable,
    stalled or not running.

    \b
    Examples:
      syncd status patches/ --to ./store
      sudo syncd status --json
    """
    exit_codes = []
    for configured in selection.activate_pipelines():
        arguments = selection.format_arguments()
        result = Replicator.from_configured(configured).get_status(max_lag=max_lag, skipped=skipped)
        exit_codes.append(result.exit_code)
        for partition in result.partitions or [result]:
            if as_json:
                print_json(_build_json(partition, arguments))
            else:
                print_lines(*_format_status(partition, arguments))
    return select_exit_code(exit_codes)


def _build_json(result: Status, arguments: str) -> dict[str, Any]:
    last_error = result.last_error
    return {
        "name": result.name,
        "state": result.state,
        "since": result.since and _format_time(result.since.timestamp()),
        "daemon": result.daemon,
        "position": result.position,
        "last_known_position": result.last_known_position,
        "head": result.head,
        "lag": result.lag,
        "lag_unit": result.lag_unit,
        "repairing": result.repairing,
        "problems": [build_error_json(problem, arguments) for problem in result.problems],
        "last_error": last_error
        and build_error_json(last_error.to_error(), arguments)
        | {"time": _format_time(last_error.time)},
        "exit_code": result.exit_code,
        **(result.skipped_items.to_json() if result.skipped_items else {}),
    }


def _format_status(result: Status, arguments: str) -> list[str]:
    position = result.position or ("none" if result.store_was_read else "unknown")
    if result.last_known_position and not result.position:
        position = f"{result.last_known_position} (last known)"
    lines = [f"{result.name}: {_format_state(result)}", f"  position    {position}"]
    if result.lag is not None:
        lag = f"{result.lag:,} {result.lag_unit}" if result.lag else "none"
        lines += [f"  head        {result.head}", f"  lag         {lag}"]
    if result.repairing:
        lines.append("  repairing   the store may contain part of a later transaction")
    for problem in result.problems:
        lines += _format_field("problem", render_error(problem, arguments))
    if result.last_error:
        error = result.last_error.to_error()
        if not any(is_same_error(problem, error) for problem in result.problems):
            # The remedies of a resolved error would mislead.
            is_current = result.state in UNHEALTHY_STATES
            text = (
                render_error(error, arguments)
                if is_current
                else escape_control_characters(error.what)
            )
            lines += _format_field("last error", f"{_format_time(result.last_error.time)} {text}")
    return lines + (_format_skipped_items(result.skipped_items) if result.skipped_items else [])


def _format_state(result: Status) -> str:
    if result.state is PipelineState.STOPPED:
        return "no daemon is running"
    is_failing = result.state is PipelineState.RETRYING and not result.daemon
    text = "failing" if is_failing else result.state.value
    if result.state in UNHEALTHY_STATES:
        text += f" since {_format_time(result.since.timestamp())}" if result.since else ""
        text += "" if result.daemon else "; no daemon is running"
    return text


def _format_field(label: str, text: str) -> list[str]:
    first_line, *other_lines = text.split("\n")
    return [f"  {label:12}{first_line}", *(f"{'':12}{line}" for line in other_lines)]


def _format_skipped_items(items: SkippedItems) -> list[str]:
    sections = {
        "skipped": [
            f"{skip['time']} {'bad rows' if skip['rows_only'] else 'transaction'} after "
            f"{skip['at']}: {skip['cause']}"
            for skip in items.skipped
        ],
        "dead letters": [
            f"{entry['source']}, line {entry['line']}: {entry['cause']}: "
            f"{truncate_text(entry['text'])}"
            for entry in items.dead_letters
        ],
        "ignored files": [f"{file['file']}: {file['why']}" for file in items.ignored_files],
    }
    lines = []
    for title, entries in sections.items():
        lines.append(f"  {title}: {len(entries) or 'none'}")
        if len(entries) > _MAX_LISTED_ITEMS:
            lines.append(f"    (the last {_MAX_LISTED_ITEMS}; --json lists all)")
        lines += [f"    {entry}" for entry in entries[-_MAX_LISTED_ITEMS:]]
    return lines


def _format_time(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="seconds")
