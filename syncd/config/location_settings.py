"""The `source` and `target` sections of a pipeline."""

import os
import re
from dataclasses import field
from typing import Annotated, Literal

from syncd.config.connection_settings import RemoteSettings
from syncd.config.field_types import (
    DurationOrZero,
    OneOrMore,
    Secret,
    Url,
    resolve_path,
)
from syncd.config.sections import add_limits, run_after, run_with_base
from syncd.filesystem import completion
from syncd.http.options import is_url
from syncd.http.redaction import get_public_parameters, redact_url, strip_url_secrets
from syncd.sources.files.filenames import Order
from syncd.stores.dialects import DIALECTS
from syncd.stores.registry import check_directory_name

_URL_WITHOUT_SCHEME = re.compile(r"[^/]*:(?:\d*/|[^/]*@)")
_LOG_PREFIX = "log:"
_KAFKA_PREFIX = "kafka://"


def _is_remote_target(location: str) -> bool:
    return is_url(location) or location.lower().startswith(_KAFKA_PREFIX)


def _validate_dialect(dialect: str) -> str:
    if dialect not in DIALECTS:
        raise ValueError(f"must be one of {', '.join(DIALECTS)}")
    return dialect


def _format_url_identity(url: str, include_query: bool = True) -> str:
    query = "&".join(get_public_parameters(url)) if include_query else ""
    return strip_url_secrets(url).rstrip("/") + (f"?{query}" if query else "")


def _resolve_source_location(location: str, base: str) -> str:
    if location == "-" or "://" in location:
        return location
    if location.startswith(_LOG_PREFIX) and not os.path.exists(resolve_path(location, base)):
        location = location.removeprefix(_LOG_PREFIX) or location
    path = resolve_path(location, base)
    # Errors do not redact paths, and this one may contain a password.
    if _URL_WITHOUT_SCHEME.match(location) and not os.path.exists(path):
        raise ValueError(
            "resembles a URL, but has no valid scheme: begin a URL with http:// or kafka://, "
            "or a path with ./"
        )
    return path


def _resolve_target_location(location: str, base: str) -> str:
    if _is_remote_target(location):
        return location
    if location.lower().startswith(_LOG_PREFIX):
        directory = location[len(_LOG_PREFIX) :]
        if not directory or directory.startswith("//") or "://" in directory:
            raise ValueError("must have a directory after log:, such as log:./orders")
        return _LOG_PREFIX + resolve_path(directory, base)
    check_directory_name(location)
    return resolve_path(location, base)


DialectName = Annotated[str, run_after(_validate_dialect)]
SourceType = Literal["log", "file", "url", "endpoint", "store", "ldes"]


class SourceSettings(RemoteSettings):
    """The `source` section of a pipeline."""

    location: Annotated[str, add_limits(min_length=1), run_with_base(_resolve_source_location)]
    type: SourceType | None = None
    query_url: Url | None = None
    dialect: DialectName | None = None
    mode: Literal["state", "members"] | None = None
    graph_per_entity: bool = False
    allow_origins: Annotated[list[Url], OneOrMore] = field(default_factory=list)
    order: Order = "auto"
    ignore_gaps: bool = False
    settle: DurationOrZero = field(default_factory=lambda: completion.DEFAULT_SETTLE_SECONDS)
    partitions: Literal["independent"] | None = None
    kafka: dict[str, Secret | bool] | None = None
    """Passed to the Kafka client unchanged."""

    @property
    def is_local(self) -> bool:
        """Whether `location` is a path."""
        return self.location != "-" and "://" not in self.location

    @property
    def redacted_location(self) -> str:
        """`location` without secrets."""
        return self.location if self.is_local else strip_url_secrets(self.location)

    def get_identity(self) -> str:
        """Return text that identifies a URL source, and does not change with its credentials."""
        return _format_url_identity(self.location)


class TargetSettings(RemoteSettings):
    """The `target` section of a pipeline."""

    location: Annotated[str, run_with_base(_resolve_target_location)]
    query_url: Url | None = None
    dialect: DialectName | None = None
    kafka: dict[str, Secret | bool] | None = None
    """Passed to the Kafka client unchanged."""

    @property
    def is_patch_log(self) -> bool:
        """Whether the target is a patch log, and not a SPARQL store."""
        return self.location.lower().startswith((_LOG_PREFIX, _KAFKA_PREFIX))

    @property
    def is_kafka_topic(self) -> bool:
        """Whether the target is a Kafka topic."""
        return self.location.lower().startswith(_KAFKA_PREFIX)

    @property
    def directory(self) -> str | None:
        """The path of an embedded store or of a log directory."""
        return None if _is_remote_target(self.location) else self.location.removeprefix(_LOG_PREFIX)

    @property
    def redacted_location(self) -> str:
        """`location` without secrets."""
        return self.location if self.directory else redact_url(self.location)

    def get_identity(self, include_query: bool = True) -> str:
        """Return text that identifies the store, and does not change with its credentials."""
        if self.directory:
            return os.path.realpath(self.directory)
        return _format_url_identity(self.location, include_query)
