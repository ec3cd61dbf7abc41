"""Decorators that create a command with the arguments that select a pipeline or a store.

Apply one in place of `click.command`, above the command's own `click.option` decorators.
"""

import logging
import os
import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from syncd.cli.flags import PIPELINE_FLAGS, TARGET_FLAGS, Flag, FlagOption, pop_flag_values
from syncd.cli.output import configure_logging, print_error
from syncd.cli.pipeline_selection import PipelineSelection
from syncd.config.loader import DEFAULT_CONFIG
from syncd.errors import SyncdError, UsageError
from syncd.terms import SCHEME

Callback = Callable[..., int | None]
"""A command's function. It may return an exit code."""

_SOURCE_HELP = (
    "SOURCE is a file, directory, glob or embedded store; - for standard input; or the URL of a "
    "log, an RDF document, a SPARQL endpoint or an LDES."
)
_TARGET_HELP = (
    "A SPARQL endpoint's URL, a directory for the embedded store, log:DIRECTORY, or "
    "kafka://HOST:PORT/TOPIC."
)


def pipeline_command(*extra_flags: Flag) -> Callable[[Callback], click.Command]:
    """Create a command for `SOURCE --to TARGET`. Its function receives a `PipelineSelection`."""

    def decorate_command(function: Callback) -> click.Command:
        flags = [*extra_flags, *PIPELINE_FLAGS]

        @wraps(function)
        def invoke(sources: tuple[str, ...], to: str | None, **values: Any) -> None:
            if len(sources) > 1:
                raise UsageError(
                    f"a pipeline has one source, but {len(sources)} were specified",
                    code="invalid-usage",
                    hint="Put --to before the target, and quote a glob: 'patches/*.rdfp'",
                )
            _invoke_function(function, sources[0] if sources else None, to, flags, values)

        arguments = [
            click.Argument(["sources"], metavar="[SOURCE]", nargs=-1),
            click.Option(["--to"], metavar="TARGET", help=_TARGET_HELP),
        ]
        return _build_command(invoke, arguments, flags, _SOURCE_HELP)

    return decorate_command


def store_command(
    metavar: str, help_text: str, *, optional: bool = False
) -> Callable[[Callback], click.Command]:
    """Create a command for `TARGET ARGUMENT`, or for `ARGUMENT` with a configuration file.

    Its function receives a `PipelineSelection` and `argument`. If `optional` is true, the argument
    is an IRI, or `None` if omitted.
    """

    def decorate_command(function: Callback) -> click.Command:
        @wraps(function)
        def invoke(first: str | None, second: str | None, **values: Any) -> None:
            if first is None and not optional:
                raise click.UsageError(f"{metavar} is missing")
            values["argument"], target = (first, None) if second is None else (second, first)
            if optional and first and second is None and _is_target(first, values["config"]):
                values["argument"], target = None, first
            _invoke_function(function, None, target, TARGET_FLAGS, values)

        arguments: list[click.Parameter] = [
            click.Argument(["first"], metavar="TARGET", required=False),
            click.Argument(["second"], metavar=metavar, required=False),
        ]
        epilog = f"TARGET: {_TARGET_HELP}\n\n{metavar}: {help_text}"
        return _build_command(invoke, arguments, TARGET_FLAGS, epilog)

    return decorate_command


def _is_target(argument: str, config: str | None) -> bool:
    """Return whether the only positional `argument` is a TARGET, not an IRI."""
    is_absolute_iri = re.match(f"<?{SCHEME}:", argument)
    return config is None and not (is_absolute_iri and os.path.exists(DEFAULT_CONFIG))


def _build_command(
    callback: Callback, arguments: list[click.Parameter], flags: list[Flag], epilog: str
) -> click.Command:
    command = click.command(params=arguments, epilog=epilog)(callback)
    config_help = f"Read pipelines from a YAML file. [default: {DEFAULT_CONFIG}]"
    name_help = "The pipeline's name. With a configuration file, it selects a pipeline."
    command.params += [
        click.Option(["--config"], metavar="FILE", help=config_help),
        click.Option(["--name"], metavar="NAME", help=name_help),
        *map(FlagOption, flags),
        click.Option(["--verbose", "-v"], is_flag=True, help="Log each batch."),
    ]
    return command


def _invoke_function(
    function: Callback,
    source: str | None,
    target: str | None,
    flags: list[Flag],
    values: dict[str, Any],
) -> None:
    if values.pop("verbose"):
        configure_logging(logging.INFO)
    config, name = values.pop("config"), values.pop("name")
    selection = PipelineSelection(source, target, config, name, pop_flag_values(flags, values))
    try:
        exit_code = function(selection, **values)
    except SyncdError as error:
        exit_code = print_error(error, selection.format_arguments())
    raise click.exceptions.Exit(exit_code or 0)
