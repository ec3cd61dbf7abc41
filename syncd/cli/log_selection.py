"""Creates a command whose log is an argument, or the source of a configured pipeline."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from syncd.cli.flags import PIPELINE_FLAGS, Flag, FlagOption, pop_flag_values
from syncd.cli.output import build_error_json, print_json
from syncd.cli.pipeline_selection import PipelineSelection
from syncd.config.loader import DEFAULT_CONFIG
from syncd.config.settings import PipelineSettings
from syncd.errors import SyncdError, UsageError
from syncd.remedies import SeekCursor

_UNUSED_TARGET = "unused"
_LOG_HELP = (
    "LOG is a log directory; a file, directory or glob of patches; or the URL of a log. Without "
    "it, the source of a configured pipeline is used.\n\n"
    "POINT is start, end, a position, or a time such as 2024-03-01T12:00:00Z."
)


def _select_flags(*names: str) -> list[Flag]:
    return [flag for flag in PIPELINE_FLAGS if flag.name in names]


SOURCE_FLAGS = [
    Flag("source/auth/user", "The user name for the log's server.", "USER"),
    Flag("source/auth/password-file", "A file that contains that user's password.", "FILE"),
    Flag("source/auth/token-file", "A file that contains the server's bearer token.", "FILE"),
    Flag("source/tls/ca-file", "The CA that signed the server's certificate.", "FILE"),
    *_select_flags("order", "ignore-gaps", "settle", "base", "context"),
]

REPLAY_FLAGS = [
    Flag("snapshot/files", "A dump of the data at --start-at.", "FILE", str, True, "snapshot"),
    Flag("start-at", "The position of the dump. If omitted, the log's start.", "POSITION"),
    Flag("ignore-bad-tuples", "Omit invalid rows instead of halting."),
    *_select_flags("labels", "literal-equality", "global-bnode-identity"),
    *SOURCE_FLAGS,
]


def log_command(flags: list[Flag]) -> Callable[[Callable[..., None]], click.Command]:
    """Create a command for `LOG`. Its function receives settings whose `source` is that log."""

    def decorate_command(function: Callable[..., None]) -> click.Command:
        @wraps(function)
        def invoke(log: str | None, config: str | None, name: str | None, **values: Any) -> None:
            flag_values = pop_flag_values(flags, values)
            try:
                function(_load_settings(log, config, name, flag_values), **values)
            except SyncdError as error:
                _replace_remedies(error, "--since" if flags is SOURCE_FLAGS else "--start-at")
                if values.get("as_json"):
                    print_json({"error": build_error_json(error, "")})
                raise

        arguments: list[click.Parameter] = [click.Argument(["log"], required=False)]
        command = click.command(params=arguments, epilog=_LOG_HELP)(invoke)
        config_help = f"Read pipelines from a YAML file. [default: {DEFAULT_CONFIG}]"
        command.params += [
            click.Option(["--config"], metavar="FILE", help=config_help),
            click.Option(["--name"], metavar="NAME", help="The pipeline whose source to use."),
            *map(FlagOption, flags),
        ]
        return command

    return decorate_command


def _load_settings(
    log: str | None, config: str | None, name: str | None, flags: dict[Flag, Any]
) -> PipelineSettings:
    if bool(log) == bool(config or name):
        raise UsageError(
            "specify either LOG, or a pipeline with --config or --name",
            code="invalid-usage",
            hint="For example: syncd log list logs/books",
        )
    selection = PipelineSelection(log, _UNUSED_TARGET if log else None, config, name, flags)
    if log:
        return selection.load_settings().pipelines[0]
    return selection.activate_single_pipeline().pipeline_settings


def _replace_remedies(error: SyncdError, start_option: str) -> None:
    """Remove the remedies of `error`, which apply to a pipeline's cursor, and not to a log."""
    seeks = [remedy.position for remedy in error.remedies if isinstance(remedy, SeekCursor)]
    if error.code == "log-beginning-missing":
        error.hint = (
            "Add --snapshot FILE, a dump of the data before its first patch.\n"
            "To omit the earlier data, add --start-at start."
        )
    elif seeks and seeks[0]:
        error.hint = f"To omit the missing patches, add {start_option} {seeks[0]}"
    error.remedies = []
