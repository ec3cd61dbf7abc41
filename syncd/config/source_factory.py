"""Opens the patch source that a pipeline's settings specify."""

import os
import sys
from io import BufferedIOBase
from typing import TYPE_CHECKING, cast

from syncd.config.build_options import BuildOptions
from syncd.config.location_settings import SourceSettings
from syncd.config.settings import PipelineSettings, Settings
from syncd.config.source_detection import detect_source_type
from syncd.errors import ConfigError, UsageError
from syncd.filesystem.compression import translate_read_errors
from syncd.log_store.detection import is_log_directory
from syncd.replication.partition_standby import SharedStandby
from syncd.replication.pipeline import Pipeline
from syncd.replication.standby import Standby
from syncd.sources.base import PatchSource
from syncd.sources.files.source import FileSource
from syncd.sources.partitions import SharedSource
from syncd.sources.stream import StreamSource

if TYPE_CHECKING:
    from syncd.capture.relay_source import RelaySource

_SOURCE_SCHEMES = ("http", "https", "kafka")


def is_stream(source: SourceSettings) -> bool:
    """Return whether `source` is standard input or a pipe, which has no cursor."""
    location = source.location
    is_special_file = os.path.exists(location) and not (
        os.path.isfile(location) or os.path.isdir(location)
    )
    return location == "-" or is_special_file


def get_source_scheme(source: SourceSettings) -> str:
    """Return the URL scheme of `source`, or "" for a path. Raise if it is not supported."""
    scheme, separator, _ = source.location.lower().partition("://")
    if separator and scheme not in _SOURCE_SCHEMES:
        raise ConfigError(
            f"the source's URL scheme is not one of {', '.join(sorted(_SOURCE_SCHEMES))}",
            code="unsupported-source",
            where=source.redacted_location,
            hint="Specify a file, a directory, a glob, http://HOST:1066/LOG or "
            "kafka://HOST:9092/TOPIC.",
        )
    return scheme if separator else ""


def open_pipeline_sources(
    settings: Settings, pipeline_settings: PipelineSettings, options: BuildOptions
) -> dict[str, PatchSource]:
    """Like `open_sources`, but a source that is not a patch log is read through a relay log."""
    if not is_stream(pipeline_settings.source):
        state_path = settings.get_state_directory(pipeline_settings)
        source_type = detect_source_type(pipeline_settings, state_path, options)
        if source_type != "log":
            from syncd.config.capture_factory import open_relay_source

            source = open_relay_source(pipeline_settings, source_type, state_path, options)
            return {pipeline_settings.name: source}
    if options.adopt_target:
        raise UsageError(
            "--adopt-target applies to a mirrored source, and this source is a patch log",
            code="invalid-usage",
            where=pipeline_settings.source.redacted_location,
        )
    return open_sources(pipeline_settings, options.following)


def find_relay_source(pipeline: Pipeline) -> "RelaySource | None":
    """Return the source of `pipeline` if it is captured. This imports no capture module."""
    source = getattr(pipeline.source, "inner", pipeline.source)
    return cast("RelaySource", source) if hasattr(source, "capturer") else None


def open_sources(settings: PipelineSettings, following: bool) -> dict[str, PatchSource]:
    """Return one source for each cursor name. With `following`, reads never block."""
    source = settings.source
    if source.location == "-":
        return {settings.name: StreamSource(cast(BufferedIOBase, sys.stdin.buffer))}
    if is_stream(source):
        with translate_read_errors(source.location):
            pipe = open(source.location, "rb")  # noqa: SIM115 - read until the process ends
        return {settings.name: StreamSource(pipe, source.location)}
    scheme = get_source_scheme(source)
    if scheme in ("http", "https"):
        from syncd.sources.delta.source import DeltaSource

        return {settings.name: DeltaSource(source.location, source.build_connection_options())}
    if scheme == "kafka":
        return _open_topic(settings, following)
    if is_log_directory(source.location):
        from syncd.log_store.source import LogDirectorySource

        return {settings.name: LogDirectorySource(source.location)}
    log = FileSource(
        source.location,
        source.order,
        source.settle,
        source.ignore_gaps,
        blocking=not following,
        document_reader=settings.build_document_reader(),
        snapshot_patterns=settings.snapshot.files if settings.snapshot else (),
    )
    return {settings.name: log}


def create_standby(log: PatchSource) -> Standby:
    """Return the failover policy for `log`, a result of `open_sources`."""
    return SharedStandby(log.is_assigned) if isinstance(log, SharedSource) else Standby()


def _open_topic(settings: PipelineSettings, following: bool) -> dict[str, PatchSource]:
    from syncd.config.kafka_settings import (
        build_client_settings,
        get_request_timeout,
        require_kafka_extra,
    )

    source = settings.source
    require_kafka_extra(source.redacted_location)
    if source.partitions and settings.start_at == "end":
        raise ConfigError(
            "start-at cannot be end with partitions: one added later would lose its first records",
            code="invalid-start-at",
            hint="List each partition's next offset, such as 0:41,1:17.",
        )
    from syncd.sources.kafka.consumer_group import ConsumerGroup
    from syncd.sources.kafka.source import KafkaSource, open_partitions
    from syncd.sources.kafka.topic_client import TopicClient

    timeout = get_request_timeout(source)
    topic = TopicClient(
        source.location, build_client_settings(settings), timeout, source.ignore_gaps
    )
    reader = settings.build_document_reader()
    if source.partitions is None:
        return {settings.name: KafkaSource(topic, reader=reader)}
    logs = open_partitions(
        topic, ConsumerGroup(topic, settings.name) if following else None, reader
    )
    return {f"{settings.name}/{partition}": log for partition, log in enumerate(logs)}
