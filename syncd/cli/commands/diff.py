"""`syncd diff`."""

from typing import Any

import click

from syncd.cli.flags import DOCUMENT_FLAGS, FlagOption, pop_flag_values
from syncd.cli.output import print_lines
from syncd.cli.patch_output import create_patch_writer
from syncd.diff.shrink_limit import DEFAULT_MAX_SHRINK_PERCENT, parse_percentage
from syncd.errors import UsageError
from syncd.operations.create_patch import append_difference, send_difference
from syncd.operations.formatting import format_count
from syncd.sources.documents import DEFAULT_READER, DocumentReader


@click.command()
@click.argument("old")
@click.argument("new")
@click.option("--append", is_flag=True, help="OLD is a log directory: append the patch to it.")
@click.option("--force", is_flag=True, help="With --append, accept an empty or much smaller NEW.")
@click.option(
    "--max-shrink",
    metavar="PERCENT",
    default=f"{DEFAULT_MAX_SHRINK_PERCENT:g}%",
    show_default=True,
    help="With --append, refuse a NEW that is smaller by more than this.",
)
@click.option(
    "--format",
    "syntax",
    type=click.Choice(["text", "binary"]),
    default="text",
    show_default=True,
    help="The patch's syntax.",
)
@click.option(
    "--transaction-size",
    metavar="ROWS",
    type=click.IntRange(min=1),
    help="Write transactions of at most this size, instead of a single one.",
)
def diff(
    old: str,
    new: str,
    append: bool,
    force: bool,
    max_shrink: str,
    syntax: str,
    transaction_size: int | None,
    **flag_values: Any,
) -> None:
    """Write the patch that turns one RDF file into another.

    \b
    Examples:
      syncd diff monday.ttl tuesday.ttl > change.rdfp
      syncd diff /dev/null first.nq.gz > first.rdfp
      syncd diff --append patches/ tonight.nq.gz
    """
    reader = _build_reader(flag_values)
    if not append:
        writer = create_patch_writer(syntax)
        send_difference(old, new, writer, transaction_size, reader, may_fork=True)
        return
    if syntax != "text":
        raise UsageError(
            f"--format is {syntax}, but --append writes text patches only",
            code="invalid-usage",
            hint="Omit --format.",
        )
    try:
        max_shrink_percent = parse_percentage(max_shrink)
    except ValueError as error:
        message = f"--max-shrink is {max_shrink!r}, but {error}"
        raise UsageError(message, code="invalid-usage") from None
    result, last_file = append_difference(
        old, new, reader, None if force else max_shrink_percent, transaction_size
    )
    outcome = f"+{result.added:,} -{result.deleted:,}, up to {last_file}"
    outcome = outcome if result.added or result.deleted else "nothing changed"
    print_lines(
        f"{outcome}; the log contains {format_count(result.added + result.unchanged, 'quad')}"
    )


diff.params += map(FlagOption, DOCUMENT_FLAGS)


def _build_reader(flag_values: dict[str, Any]) -> DocumentReader:
    flags = pop_flag_values(DOCUMENT_FLAGS, flag_values)
    if not flags:  # The settings model is slow to import.
        return DEFAULT_READER
    from syncd.config.documents import DocumentSettings
    from syncd.config.loader import validate_settings

    fields = {flag.name: value for flag, value in flags.items()}
    return validate_settings(DocumentSettings, fields).build_document_reader()
