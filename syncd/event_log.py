"""Structured log events. structlog binds their fields and passes them to the logger `syncd`."""

import logging
from collections.abc import Mapping, MutableMapping
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from structlog.stdlib import BoundLogger

logger = logging.getLogger("syncd")

# structlog.contextvars would add syncd's fields to the events of an embedding application.
_context: ContextVar[Mapping[str, object]] = ContextVar("syncd_log_context")


def bind_context(**fields: object) -> None:
    """Add `fields` to every later event of the current thread or task."""
    _context.set({**_context.get({}), **fields})


def emit(level: int, event: str, **fields: object) -> None:
    """Log `event` at `level`, with the bound context and `fields`."""
    if logger.isEnabledFor(level):
        _get_bound_logger().bind(**_context.get({})).log(level, event, **fields)


def info(event: str, **fields: object) -> None:
    """Log `event` with `fields` at level INFO."""
    emit(logging.INFO, event, **fields)


def warning(event: str, **fields: object) -> None:
    """Log `event` with `fields` at level WARNING."""
    emit(logging.WARNING, event, **fields)


def error(event: str, **fields: object) -> None:
    """Log `event` with `fields` at level ERROR."""
    emit(logging.ERROR, event, **fields)


@cache
def _get_bound_logger() -> "BoundLogger":
    """Return a logger that neither reads nor changes structlog's global configuration."""
    from structlog.stdlib import BoundLogger  # Slow to import, and most commands log nothing.

    return BoundLogger(logger, processors=[_render_logging_arguments], context={})


def _render_logging_arguments(
    _logger: object, _method_name: str, event_dict: MutableMapping[str, Any]
) -> tuple[Any, ...]:
    """Return the arguments for a `LogRecord` that has the attributes `event` and `fields`."""
    event = event_dict.pop("event")
    return ("%s %s", event, event_dict), {"extra": {"event": event, "fields": event_dict}}
