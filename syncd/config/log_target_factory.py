"""Opens the patch log that a pipeline's `target` names."""

import os
from collections.abc import Callable, Collection
from functools import partial

from syncd.config.kafka_settings import (
    build_client_settings,
    get_request_timeout,
    require_kafka_extra,
)
from syncd.config.settings import PipelineSettings
from syncd.config.versioning_settings import VersioningSettings, is_version_creator
from syncd.errors import ConfigError
from syncd.log_store.source import LogDirectorySource
from syncd.log_store.version_properties import build_property_headers
from syncd.replication.log_target.cursor import LogCursor
from syncd.replication.log_target.directory import DirectoryStorage
from syncd.replication.log_target.identical_copy import WholePatchSource
from syncd.replication.log_target.storage import PatchStorage
from syncd.replication.log_target.target import LogTargetOptions, PatchLogTarget
from syncd.replication.log_target.volatile import VolatileStorage
from syncd.sources.base import PatchSource
from syncd.sources.delta.protocol import parse_uuid
from syncd.sources.delta.source import DeltaSource


def open_storage(
    settings: PipelineSettings,
    may_create: bool = False,
    source: PatchSource | None = None,
) -> PatchStorage:
    """Return the target's log, with no I/O. A new copy of `source` gets that log's UUID."""
    directory = settings.target.directory
    if directory is None:
        return _open_topic(settings)
    if settings.source.is_local and (
        os.path.realpath(settings.source.location) == os.path.realpath(directory)
    ):
        raise _build_same_log_error(settings)
    return DirectoryStorage(directory, may_create, partial(_fetch_copied_log_id, settings, source))


def build_log_target(
    settings: PipelineSettings,
    storage: PatchStorage,
    cursor_name: str,
    source: PatchSource,
    siblings: Collection[str],
    *,
    no_cursor: bool,
    print_patch: Callable[[str], None] | None,
) -> tuple[PatchLogTarget, PatchSource]:
    """Return the target that appends to `storage`, and `source` as the pipeline must read it."""
    is_durable = not (no_cursor or print_patch)
    if not is_durable:
        storage = VolatileStorage(storage, print_patch, loads_state=not no_cursor)
    is_copy = False
    keeps_versions = settings.target.directory and _is_untransformed(settings)
    if keeps_versions and isinstance(source, DeltaSource | LogDirectorySource):
        is_copy, source = True, WholePatchSource(source)
    options = LogTargetOptions(
        settings.batch_size,
        settings.default_graph,
        is_copy,
        checks_labels=settings.global_bnode_identity is None and not source.has_unique_labels,
        siblings=siblings,
        headers=_build_version_headers(settings),
    )
    cursor = LogCursor(storage, cursor_name, is_durable, reaches_store=not print_patch)
    return PatchLogTarget(storage, cursor, options), source


def _open_topic(settings: PipelineSettings) -> PatchStorage:
    target = settings.target
    require_kafka_extra(target.redacted_location)
    if target.location.rstrip("/") == settings.source.location.rstrip("/"):
        raise _build_same_log_error(settings)
    from syncd.replication.log_target.kafka import KafkaStorage
    from syncd.replication.log_target.kafka_producer import DEFAULT_PRODUCER_SETTINGS
    from syncd.sources.kafka.topic_client import TopicClient

    client_settings = DEFAULT_PRODUCER_SETTINGS | build_client_settings(settings, target)
    timeout = get_request_timeout(target)
    return KafkaStorage(TopicClient(target.location, client_settings, timeout), timeout)


def _build_version_headers(settings: PipelineSettings) -> dict[str, str]:
    for block in settings.transformers:
        if is_version_creator(block.name):
            from syncd.config.version_properties import build_version_properties

            config = VersioningSettings.parse(block.config)
            return build_property_headers(build_version_properties(config))
    return {}


def _is_untransformed(settings: PipelineSettings) -> bool:
    has_mapping = settings.default_graph or settings.global_bnode_identity is False
    return not (settings.graphs or settings.transformers or settings.snapshot or has_mapping)


def _fetch_copied_log_id(settings: PipelineSettings, source: PatchSource | None) -> str | None:
    # A copy of a directory gets a new UUID, so that one server can serve both.
    is_whole_log = settings.start_at is None
    if not (isinstance(source, DeltaSource) and _is_untransformed(settings) and is_whole_log):
        return None
    log = source.describe_log()
    return parse_uuid(log.id) if log.oldest_version <= 1 else None


def _build_same_log_error(settings: PipelineSettings) -> ConfigError:
    return ConfigError(
        "the source and the target are the same log, which would grow without bound",
        code="invalid-target",
        where=settings.target.redacted_location,
        hint="Specify another target.",
    )
