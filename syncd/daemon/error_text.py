"""Renders an error for an operator, with each remedy as a command or a configuration key."""

import shlex

from syncd.errors import SyncdError, escape_control_characters
from syncd.remedies import (
    Remedy,
    ResetPipeline,
    RunCommand,
    SeekCursor,
    SetOption,
    SkipTransaction,
)

PLACEHOLDER_ARGUMENTS = "SOURCE --to TARGET"
"""Stands for the arguments that select a pipeline, where they are not known."""


def render_error(error: SyncdError, arguments: str = PLACEHOLDER_ARGUMENTS) -> str:
    """Return the message, location and remedies of `error`, one on each line."""
    lines = [f"{error.what} [{error.code}]"]
    if error.where:
        lines.append(f"  at: {error.where}")
    lines += [f"  {line}" for line in render_hint(error, arguments).split("\n") if line]
    return "\n".join(map(escape_control_characters, lines))


def render_hint(error: SyncdError, arguments: str) -> str:
    """Return the advice and remedies of `error`, for the pipeline that `arguments` selects."""
    hint = error.hint.replace(PLACEHOLDER_ARGUMENTS, arguments)
    remedies = [render_remedy(remedy, arguments) for remedy in error.remedies]
    return "\n".join(filter(None, [hint, *remedies]))


def render_remedy(remedy: Remedy, arguments: str) -> str:
    """Return `remedy` as one line, for the pipeline that `arguments` selects."""
    # With a configuration file, a flag would apply to one run only.
    if isinstance(remedy, SetOption) and arguments.startswith(("--config ", "--name ")):
        value = str(remedy.value).lower() if isinstance(remedy.value, bool) else remedy.value
        action = f"in the configuration, set {remedy.key}: {value}"
    else:
        command, *options = _build_command(remedy)
        action = f"syncd {command} {arguments} {shlex.join(options)}".rstrip()
    return escape_control_characters(f"{remedy.purpose}: {action}")


def _build_command(remedy: Remedy) -> list[str]:
    match remedy:
        case SkipTransaction(position, rows_only):
            return ["skip", "--at", position, *(["--rows"] if rows_only else [])]
        case SeekCursor(position):
            return ["seek", "--at", position or "POSITION"]
        case ResetPipeline(clear_graphs):
            return ["reset", *(["--clear", "GRAPH"] if clear_graphs else [])]
        case SetOption(key, bool(enabled)):
            return ["sync", f"--{'' if enabled else 'no-'}{key.rpartition('.')[2]}"]
        case SetOption(key, str(value)):
            return ["sync", f"--{key.rpartition('.')[2]}", value]
        case RunCommand(command, extra_arguments):
            return [command, *extra_arguments]
    raise TypeError(f"cannot render a remedy of type {type(remedy).__name__}")
