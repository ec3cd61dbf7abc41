"""The table of commands, and the error handling that they share."""

import io
import logging
import os
import pkgutil
import sys

import click

from syncd import __version__
from syncd.cli.output import configure_logging, print_error
from syncd.errors import SyncdError
from syncd.operations.error_handling import wrap_unexpected_error

COMMANDS = {
    "sync": "Apply the log up to its head, then exit.",
    "run": "Follow the log until stopped.",
    "status": "Show position, head, lag and the last error.",
    "wait": "Return once the store has the log's current head.",
    "check": "Test the settings, the log and the store; change no data.",
    "verify": "Compare the store with its log or mirrored source.",
    "skip": "Skip the transaction that halts a pipeline.",
    "seek": "Set the cursor, and change no data.",
    "reset": "Delete the cursor, the recorded settings and the index.",
    "query": "Run a SPARQL query.",
    "history": "List a member's versions, with what changed in each.",
    "convert": "Print a patch or an RDF file in another syntax.",
    "diff": "Write the patch that turns one RDF file into another.",
    "serve": "Serve the patch logs in DIRECTORY, in RDF Delta's protocol.",
    "log": "List, export, compare, restore or compact a patch log.",
}
"""The summary of each command, in the order of `--help`, which thus imports none of them."""

_INTERRUPTED_EXIT_CODE = 130


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        reference = f"syncd.cli.commands.{cmd_name}:{cmd_name}"
        return pkgutil.resolve_name(reference) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="syncd %(version)s", help="Show the version.")
def root_command() -> None:
    """Keep a SPARQL store equal to an RDF dump, endpoint, patch log or LDES.

    \b
    Examples:
      syncd sync patches/ --to ./store
      syncd sync dump.ttl.gz --to http://localhost:3030/ds
      syncd run --config syncd.yaml
      syncd query ./store 'SELECT * { ?s ?p ?o } LIMIT 10'

    \b
    Exit codes: 0 success, 1 internal error or discrepancies, 2 usage,
    65 invalid data, 75 temporary failure, 78 invalid configuration.
    """
    configure_logging(logging.WARNING)


def run_command(arguments: list[str]) -> int:
    """Run the command line `arguments`, print any error, and return the exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # RDF is UTF-8 in any locale.
    try:
        try:
            with root_command.make_context("syncd", list(arguments)) as context:
                root_command.invoke(context)
        finally:
            _flush_output()
    except click.exceptions.Exit as exit_request:
        return exit_request.exit_code
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        print("Aborted.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED_EXIT_CODE
    except BrokenPipeError:
        return 1
    except SyncdError as error:
        return print_error(error)
    except Exception as exception:
        return print_error(wrap_unexpected_error(exception))
    return 0


def _flush_output() -> None:
    try:
        print(end="", flush=True)
    except OSError:
        # Python would flush again at exit, and report the error a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise
