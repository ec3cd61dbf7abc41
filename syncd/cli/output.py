"""Prints results to stdout, and errors, prompts and log events to stderr."""

import json
import logging
import sys
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, TextIO

import click

from syncd import event_log
from syncd.daemon.error_text import PLACEHOLDER_ARGUMENTS, render_error, render_hint
from syncd.errors import SyncdError, UsageError, escape_control_characters

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def print_lines(*lines: str, file: TextIO | None = None) -> None:
    """Print `lines`, with their control characters escaped."""
    print(*map(escape_control_characters, lines), sep="\n", file=file, flush=True)


def print_json(value: object) -> None:
    """Print `value` as one line of JSON."""
    print(json.dumps(value))


def print_error(error: SyncdError, arguments: str = PLACEHOLDER_ARGUMENTS) -> int:
    """Print `error` for the pipeline that `arguments` selects, and return its exit code."""
    print(f"error: {render_error(error, arguments)}", file=sys.stderr)
    return error.exit_code


def print_pipeline_error(name: str, error: SyncdError, arguments: str, as_json: bool) -> int:
    """Like `print_error`; with `as_json`, also print it as the result of the pipeline `name`."""
    if as_json:
        print_json({"name": name, "error": build_error_json(error, arguments)})
    return print_error(error, arguments)


def build_error_json(error: SyncdError, arguments: str) -> dict[str, Any]:
    """Return the JSON object of `error`, for the pipeline that `arguments` selects."""
    return {
        "code": error.code,
        "what": error.what,
        "where": error.where,
        "hint": render_hint(error, arguments),
        "remedies": [remedy.to_json() for remedy in error.remedies],
        "exit_code": error.exit_code,
    }


def confirm_deletion(option: str, prompt: str) -> None:
    """Prompt before `option` deletes data, and abort unless the user confirms."""
    if not sys.stdin.isatty():
        raise UsageError(
            f"{option} deletes data, and standard input is not a terminal to confirm on",
            code="confirmation-required",
            hint="Add --yes.",
        )
    click.confirm(prompt, abort=True, err=True)


def configure_logging(level: int) -> None:
    """Write log events of at least `level` to stderr."""
    event_log.logger.handlers = [_EventHandler()]
    event_log.logger.setLevel(level)
    event_log.logger.propagate = False


class _EventHandler(logging.Handler):
    """Writes log events to stderr: as text on a terminal, else as JSON."""

    @cached_property
    def _renderer(self) -> Any:
        import structlog  # Slow to import, and most commands log no event.

        if sys.stderr.isatty():
            return structlog.dev.ConsoleRenderer(repr_native_str=True, sort_keys=False)
        return structlog.processors.JSONRenderer()

    def emit(self, record: logging.LogRecord) -> None:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {
            "timestamp": time,
            "level": record.levelname.lower(),
            "event": getattr(record, "event", None)
            or escape_control_characters(record.getMessage()),
            **getattr(record, "fields", {}),
        }
        # A hint's commands are printed on separate lines, so that they can be copied.
        hint = fields.pop("hint", []) if sys.stderr.isatty() else []
        lines = [self._renderer(None, fields["level"], fields)]
        lines += [f"  {escape_control_characters(line)}" for line in hint]
        try:
            sys.stderr.write("\n".join(lines) + "\n")
        except OSError:
            self.handleError(record)
