"""Keeps a stream's context in the index, and halts where continuing would give wrong data."""

from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from syncd import event_log
from syncd.capture.base import RECAPTURE
from syncd.capture.ldes.index import StreamIndex
from syncd.capture.ldes.retention import Retention
from syncd.capture.ldes.stream_context import ORDER_PATH_NAMES, StreamContext
from syncd.errors import ConfigError, DataError, truncate_text
from syncd.http.redaction import redact_url

_MAX_SYNC_TIME_AGE_SECONDS = 3600.0
_PARTIAL_FEED_HINT = (
    "The feed does not keep each entity's latest version, so reading it again also deletes the "
    "entities that have not changed since then."
)

Mode = Literal["state", "members"]


class LdesOptions(NamedTuple):
    """The settings of an LDES source."""

    mode: Mode | None = None
    """By default "state" if the members are versions."""
    graph_per_entity: bool = False
    allow_origins: tuple[str, ...] = ()


def check_setting(index: StreamIndex, key: str, value: object, location: str) -> None:
    """Store `value` for the setting `key`, or raise if the relay log was captured with another."""
    stored = _get_fixed_property(index, key)
    if stored not in (None, value):
        raise ConfigError(
            f"{key} is {value!r}, but the feed has been captured with {stored!r}",
            code="ldes-settings-changed",
            where=location,
            hint="Restore the setting.",
            remedies=[RECAPTURE],
        )
    index.set_property(key, value)


def check_stream(index: StreamIndex, stream: str, location: str) -> None:
    """Raise if members of another stream than `stream` have been captured."""
    stored = _get_fixed_property(index, "discovery")
    if stored and stored[0] != stream:
        raise DataError(
            f"the URL resolves to the stream {redact_url(stream[1:-1])}, but the captured "
            f"members belong to the stream {redact_url(stored[0][1:-1])}",
            code="ldes-context-changed",
            where=location,
            remedies=[RECAPTURE],
        )


def resolve_mode(
    index: StreamIndex, context: StreamContext, options: LdesOptions, location: str
) -> Mode:
    """Return the mode in which the stream is captured. It never changes after the first member."""
    default_mode: Mode = "state" if context.has_ordered_versions else "members"
    mode: Mode = options.mode or _get_fixed_property(index, "mode") or default_mode
    is_new_default = not options.mode and mode != index.get_property("mode")
    if is_new_default and mode == "members" and "versionOf" in context.paths:
        event_log.warning("ldes_versions_unordered", source=location)
    check_setting(index, "mode", mode, location)
    if mode == "members":
        return mode
    paths = [context.paths.get(name) for name in ("versionOf", *ORDER_PATH_NAMES)]
    if _get_fixed_property(index, "version_paths") not in (None, paths):
        raise DataError(
            "the stream's ldes:versionOfPath and order paths are "
            f"{truncate_text(str(paths), 300)}, but the captured members use "
            f"{truncate_text(str(_get_fixed_property(index, 'version_paths')), 300)}",
            code="ldes-context-changed",
            where=location,
            remedies=[RECAPTURE],
        )
    if not context.has_ordered_versions:
        raise ConfigError(
            "mode is state, but the stream does not declare both ldes:versionOfPath and "
            "a timestamp or sequence path",
            code="ldes-not-versioned",
            where=location,
            hint="Omit mode, or set it to members.",
        )
    index.set_property("version_paths", paths)
    return mode


def check_retention(index: StreamIndex, retention: Retention, now: float, location: str) -> None:
    """Raise if a member that was published after the last complete run may have expired."""
    sync_time = index.get_property("sync_time")
    # Until the first run completes, the unread members are as old as the feed, not as `sync_time`.
    first_run = _get_fixed_property(index, "first_run")
    starting_from = retention.starting_from or 0
    if sync_time is None or (index.get_property("first_run") and not first_run):
        index.set_property("sync_time", now)
        index.set_property("first_run", {"starting_from": starting_from})
        return
    horizon = min(retention.compute_horizon(now), now)
    if first_run and starting_from > first_run["starting_from"]:
        cause = "the feed has not yet been read completely"
    elif sync_time < horizon:
        cause = f"the feed was last read completely at {_format_time(sync_time)}"
    else:
        return
    raise DataError(
        f"{cause}, but it retains changes only since {_format_time(horizon)}, "
        "so earlier members, including deletes, may have expired",
        code="ldes-retention-exceeded",
        where=location,
        hint="" if retention.keeps_latest_versions else _PARTIAL_FEED_HINT,
        remedies=[RECAPTURE],
    )


def warn_if_partial(index: StreamIndex, retention: Retention, location: str) -> None:
    """Warn a new consumer of a feed that may no longer have a version of every entity."""
    if index.get_property("first_run") and not retention.keeps_latest_versions:
        event_log.warning("ldes_state_partial", source=location)


def record_sync_time(
    index: StreamIndex, retention: Retention, start_time: float, has_new_members: bool
) -> None:
    """Record a complete run. An idle feed gets a patch for this only at intervals."""
    index.set_property("first_run", None)
    retained_seconds = start_time - retention.compute_horizon(start_time)
    max_age = min(retained_seconds / 10, _MAX_SYNC_TIME_AGE_SECONDS)
    if has_new_members or start_time - index.get_property("sync_time") > max_age:
        index.set_property("sync_time", start_time)


def _get_fixed_property(index: StreamIndex, name: str) -> Any:
    """A property may change freely until the first member is stored."""
    return index.get_property(name) if index.query("SELECT 1 FROM members LIMIT 1") else None


def _format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
