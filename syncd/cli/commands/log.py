"""`syncd log` and its subcommands."""

import sys
from collections.abc import Callable
from datetime import timedelta
from functools import partial

import click

from syncd.cli.durations import DurationType
from syncd.cli.log_selection import REPLAY_FLAGS, SOURCE_FLAGS, log_command
from syncd.cli.output import confirm_deletion, json_option, print_json, print_lines
from syncd.cli.patch_output import create_patch_writer
from syncd.cli.privileges import drop_privileges
from syncd.config.location_settings import SourceSettings
from syncd.config.log_factory import open_log, open_replay
from syncd.config.settings import PipelineSettings
from syncd.errors import UsageError, escape_control_characters
from syncd.http.client import is_url
from syncd.http.redaction import redact_url
from syncd.log_store.detection import is_log_directory
from syncd.log_store.patch_log import PatchLog
from syncd.operations.formatting import format_count
from syncd.operations.log.listing import TransactionSummary, list_transactions
from syncd.operations.log.replay import NetPatch
from syncd.operations.log.restore import append_to_directory, append_to_server
from syncd.position import Position, format_position
from syncd.server.expiry import apply_retention
from syncd.sources.points import Point, parse_point

_empty_start_option = click.option(
    "--assume-empty-start", is_flag=True, help="The dataset was empty when the log began."
)


@log_command(SOURCE_FLAGS)
@click.option("--since", metavar="POINT", help="Begin after this position, or at this time.")
@click.option("--until", metavar="POINT", help="End at this position or time.")
@json_option
def list_log(
    settings: PipelineSettings, since: str | None, until: str | None, as_json: bool
) -> None:
    """Print each transaction's position, time, and rows added and deleted.

    \b
    Examples:
      syncd log list logs/books --since 2024-03-01
      syncd log list 'patches/*.rdfp' --json
    """
    since_point = parse_point(since, is_end_of_day=False) if since else None
    until_point = parse_point(until) if until else None
    with open_log(settings) as source:
        for summary in list_transactions(source, since_point, until_point):
            if as_json:
                print_json(summary._asdict() | {"time": summary.time and summary.time.isoformat()})
            else:
                print(escape_control_characters(_format_summary(summary)))


@log_command(REPLAY_FLAGS)
@click.option(
    "--at",
    metavar="POINT",
    default="end",
    show_default=True,
    help="The position or time to export.",
)
@_empty_start_option
def export_log(settings: PipelineSettings, at: str, assume_empty_start: bool) -> None:
    """Write the dataset at a point, as N-Quads.

    \b
    Examples:
      syncd log export logs/books --at 2024-03-01T12:00:00Z > noon.nq
    """
    with open_replay(settings, assume_empty_start) as replay:
        sys.stdout.writelines(replay.export_quads(replay.locate_point(parse_point(at))))
    if replay.unmatched_delete_count:
        _print_note(
            f"warning: the log deletes {format_count(replay.unmatched_delete_count, 'quad')} "
            "that it never added. If its data is older than the log, add --snapshot FILE."
        )


@log_command(REPLAY_FLAGS)
@click.option("--from", "old", metavar="POINT", required=True, help="The start position or time.")
@click.option(
    "--to",
    "new",
    metavar="POINT",
    default="end",
    show_default=True,
    help="The end position or time.",
)
@_empty_start_option
def diff_log(settings: PipelineSettings, old: str, new: str, assume_empty_start: bool) -> None:
    """Write the net patch between two points, in either direction.

    \b
    Examples:
      syncd log diff logs/books --from 2024-03-01 --to end
      syncd log diff logs/books --from 42 --to 41 > undo.rdfp
    """
    with open_replay(settings, assume_empty_start) as replay:
        positions = [replay.locate_point(parse_point(text)) for text in (old, new)]
        with replay.compute_patch(*positions) as patch:
            patch.send_to_sink(create_patch_writer("text"))


@log_command(REPLAY_FLAGS)
@click.option("--at", metavar="POINT", required=True, help="The position or time to restore.")
@click.option("--yes", is_flag=True, help="Do not prompt before appending.")
@click.option("--force", is_flag=True, help="Also undo patches that a pipeline wrote.")
@_empty_start_option
@json_option
def restore_log(
    settings: PipelineSettings,
    at: str,
    yes: bool,
    force: bool,
    assume_empty_start: bool,
    as_json: bool,
) -> None:
    """Append the patch that returns the data to a point.

    For files or a Kafka topic, which another program writes, it prints the patch instead.

    \b
    Examples:
      syncd log restore http://localhost:1066/books --at 41
      syncd log restore fuseki/patches/ --at log.0042 > restore.rdfp
    """
    append_patch = _select_appender(settings.source)
    if as_json and not append_patch:
        message = "--json cannot be used with this log, since its patch is printed"
        raise UsageError(message, code="invalid-usage", hint="Omit --json.")
    with open_replay(settings, assume_empty_start) as replay:
        position = replay.locate_point(parse_point(at))
        head = replay.locate_point(Point("end"))
        with replay.compute_patch(head, position) as patch:
            result = {"at": format_position(position), "head": format_position(head)}
            size = f"adds {format_count(patch.added, 'quad')} and deletes {patch.deleted:,}"
            description = f"The patch from {result['head']} back to {result['at']} {size}."
            if not append_patch:
                patch.send_to_sink(create_patch_writer("text"))
                _print_note(description, "The log is unchanged: send the patch to its primary.")
                return
            version = None
            if head and (patch.added or patch.deleted):
                _print_note(description)
                if replay.is_pipeline_target and not force:
                    raise _build_pipeline_target_error(result["at"])
                if not yes:
                    confirm_deletion("restore", "Append the patch?")
                version = append_patch(patch, head)
    if as_json:
        print_json(result | {"added": patch.added, "deleted": patch.deleted, "version": version})
    else:
        print_lines(f"appended version {version}" if version else "nothing to restore")


@click.command()
@click.argument("directory", metavar="LOG")
@click.option("--keep", type=DurationType(), required=True, help="The age of patches to retain.")
@json_option
def compact_log(directory: str, keep: float, as_json: bool) -> None:
    """Fold the older patches of a log directory into its snapshot.

    A replica that has not applied them must be reloaded.

    \b
    Examples:
      syncd log compact logs/books --keep 30d
    """
    if "://" in directory:
        raise UsageError(
            "LOG is a URL, and only a log directory can be compacted",
            code="invalid-usage",
            where=redact_url(directory),
            hint="Run the command on the server's host, or set the server's retention.",
        )
    if not is_log_directory(directory):
        directory = directory.removeprefix("log:")
    drop_privileges(directory, [], uses_system_config=False)
    with PatchLog(directory) as patch_log:
        result = apply_retention(patch_log, timedelta(seconds=min(keep, 2**40)))
    if as_json:
        counts = {"patches": result.patch_count, "quads": result.quad_count}
        print_json({"version": result.version, **counts})
    elif result.patch_count:
        print_lines(
            f"compacted versions {result.version - result.patch_count + 1} to {result.version}; "
            f"the snapshot contains {format_count(result.quad_count, 'quad')}"
        )
    else:
        print_lines("nothing to compact")


log = click.Group(
    "log",
    {
        "list": list_log,
        "export": export_log,
        "diff": diff_log,
        "restore": restore_log,
        "compact": compact_log,
    },
    help="""List, export, compare, restore or compact a patch log.

    \b
    Example:
      syncd log list logs/books --since 2024-03-01
    """,
)


def _select_appender(source: SourceSettings) -> Callable[[NetPatch, Position], int] | None:
    """Return the function that appends to `source`, or `None` if another program writes it."""
    if is_url(source.location):
        return partial(append_to_server, source.location, source.build_connection_options())
    if not is_log_directory(source.location):
        return None

    def append_as_owner(patch: NetPatch, head: Position) -> int:
        drop_privileges(source.location, [], uses_system_config=False)
        return append_to_directory(source.location, patch, head)

    return append_as_owner


def _build_pipeline_target_error(position_name: str) -> UsageError:
    return UsageError(
        f"a pipeline wrote patches after {position_name}, so a restore would make this log and its "
        "replicas differ from that pipeline's source",
        code="restore-pipeline-target",
        hint="Nothing was appended. Restore the source, and the pipeline copies that patch.\n"
        "If this log has replaced its source, add --force.",
    )


def _format_summary(summary: TransactionSummary) -> str:
    time = summary.time.isoformat().replace("+00:00", "Z") if summary.time else "-"
    kind = "" if summary.kind == "transaction" else f"  {summary.kind}"
    return f"{summary.position:<6}  {time}  +{summary.added} -{summary.deleted}{kind}"


def _print_note(*lines: str) -> None:
    print_lines(*lines, file=sys.stderr)
