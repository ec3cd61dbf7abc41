"""Builds the relay source for a source that is not a patch log."""

import json
import os
from dataclasses import replace
from functools import partial
from hashlib import blake2b
from pathlib import Path

from syncd import terms
from syncd.capture.adoption import TargetMapping, adopt_target
from syncd.capture.base import Capturer
from syncd.capture.dataset import DatasetOptions, find_merged_graphs
from syncd.capture.endpoint import EmbeddedStoreCapturer, EndpointCapturer
from syncd.capture.file import FileCapturer
from syncd.capture.mapping_history import MappingHistory, map_graphs
from syncd.capture.relay_source import CaptureMode, RelayOptions, RelaySource, TargetAccess
from syncd.capture.url import UrlCapturer
from syncd.config.build_options import BuildOptions
from syncd.config.loader import validate_settings
from syncd.config.location_settings import SourceType
from syncd.config.settings import PipelineSettings
from syncd.config.versioning_settings import VersioningSettings, is_version_creator
from syncd.errors import ConfigError, UsageError
from syncd.filesystem.completion import CompletionCheck
from syncd.http.client import is_url
from syncd.position import Position
from syncd.replication.cursor import DEFAULT_STATE_GRAPH
from syncd.replication.log_target.target import PatchLogTarget
from syncd.replication.pipeline import Pipeline
from syncd.replication.prefilled_graphs import contains_triples, is_prefilled
from syncd.stores.paged_results import wrap_in_graph
from syncd.stores.registry import open_store
from syncd.transforms.graph_mapping import GraphMapping

DEFAULT_REMOTE_POLL_SECONDS = 3600.0
_MAX_HALT_INTERVAL_SECONDS = 900.0


def open_relay_source(
    settings: PipelineSettings, source_type: SourceType, state_path: Path, options: BuildOptions
) -> RelaySource:
    """Return the source, with its relay log in `state_path`. `connect_pipeline` must follow."""
    _validate_settings(settings, source_type)
    if options.adopt_target:
        _validate_adoption(settings, options)
    capturer = create_capturer(settings, source_type, options)
    mode = CaptureMode.NONE
    if options.print_updates or options.no_cursor:
        mode = CaptureMode.TEMPORARY
    elif options.creates_store:
        mode = CaptureMode.DURABLE
    min_interval = halt_interval = 0.0
    if options.following and not settings.source.is_local:
        if not (settings.schedule or settings.is_set("poll")):
            min_interval = DEFAULT_REMOTE_POLL_SECONDS
        interval = (
            _MAX_HALT_INTERVAL_SECONDS if settings.schedule else min_interval or settings.poll
        )
        halt_interval = min(interval, _MAX_HALT_INTERVAL_SECONDS)
    return RelaySource(
        capturer,
        None if options.no_cursor else state_path,
        RelayOptions(
            mode,
            settings.max_shrink,
            options.force,
            options.accept_change,
            min_interval,
            halt_interval,
            # An embedded store would stay locked during downloads, and `delay` stops a read early.
            is_incremental=source_type == "ldes"
            and mode is CaptureMode.DURABLE
            and not (settings.target.directory or settings.delay),
        ),
        capturer.read_applied_rows if isinstance(capturer, FileCapturer) else None,
    )


def create_capturer(
    settings: PipelineSettings, source_type: SourceType, build_options: BuildOptions
) -> Capturer:
    """Return the capturer for `source_type`. When following, it never blocks on a writer."""
    source, options = settings.source, _build_dataset_options(settings, build_options.no_cursor)
    if source_type == "file":
        completion = CompletionCheck(source.settle, blocking=not build_options.following)
        return FileCapturer(source.location, options, settings.build_document_reader(), completion)
    if source_type == "store":
        path = os.path.abspath(source.location)
        return EmbeddedStoreCapturer(open_store(path, create=False), path, options)
    location, connection = source.get_identity(), source.build_connection_options()
    if source_type == "endpoint":
        store = open_store(
            source.location, connection, query_url=source.query_url, dialect=source.dialect
        )
        return EndpointCapturer(store, location, options)
    reader = settings.build_document_reader()
    if source_type == "ldes":
        from syncd.capture.ldes.capturer import LdesCapturer
        from syncd.capture.ldes.stream_state import LdesOptions

        ldes = LdesOptions(source.mode, source.graph_per_entity, tuple(source.allow_origins))
        return LdesCapturer(source.location, location, connection, ldes, reader)
    return UrlCapturer(source.location, location, connection, options, reader, source.settle)


def connect_pipeline(
    source: RelaySource, pipeline: Pipeline, settings: PipelineSettings, options: BuildOptions
) -> None:
    """Give `source` access to the cursor and the target of its `pipeline`."""

    def is_target_empty() -> bool:
        if not pipeline.target.exists():
            return True
        if isinstance(pipeline.target, PatchLogTarget):
            return not pipeline.target.list_prefilled_graphs()
        return not contains_triples(pipeline.store, terms.format_iri(settings.state_graph))

    source.target = TargetAccess(
        partial(_read_cursor_positions, pipeline), is_target_empty, pipeline.target.release_lock
    )
    has_data = partial(_has_data_in_graph, pipeline)
    source.target.has_data_in_graphs = lambda graphs: any(
        map(has_data, map_graphs(pipeline.settings, graphs))
    )
    history = MappingHistory(source.relay.directory.parent)
    source.target.check_mapping = partial(
        history.check_no_abandoned_graphs, pipeline.settings, has_data=has_data
    )
    source.target.record_mapping = partial(history.record_mapping, pipeline.settings)
    if options.adopt_target:
        source.target.adopt = partial(adopt_target, pipeline, source, _map_target(settings))


def build_graph_mapping(settings: PipelineSettings) -> GraphMapping:
    """Return the pipeline's `graphs` setting as a mapping of term text."""
    graphs = settings.graphs
    return GraphMapping(graphs.select, graphs.drop, graphs.rename) if graphs else GraphMapping()


def _has_data_in_graph(pipeline: Pipeline, graph: str) -> bool:
    if isinstance(pipeline.target, PatchLogTarget):
        return is_prefilled(graph, pipeline.target.list_prefilled_graphs())
    store = pipeline.store
    return graph.startswith("<_:") or bool(  # A query cannot name a blank node.
        store.select(f"SELECT ?p WHERE {{ {wrap_in_graph(store, graph, '?s ?p ?o')} }} LIMIT 1")
    )


def _read_cursor_positions(pipeline: Pipeline) -> list[Position | None]:
    records = pipeline.records or (
        pipeline.cursor.read_records() if pipeline.target.exists() else []
    )
    return [record.position for record in records]


def _build_dataset_options(settings: PipelineSettings, no_cursor: bool) -> DatasetOptions:
    # Without a cursor, nothing makes the name unique in the target.
    owner = [settings.name, no_cursor and settings.source.redacted_location]
    state_graphs = (settings.state_graph, DEFAULT_STATE_GRAPH)
    graphs = build_graph_mapping(settings)
    merged_graphs = find_merged_graphs(graphs, _format_default_graph(settings))
    description = [
        merged_graphs,
        settings.graphs and settings.graphs.to_json(),
        settings.build_document_reader().describe_settings(),
        state_graphs,
    ]
    return DatasetOptions(
        tuple(map(terms.format_iri, state_graphs)),
        graphs,
        settings.ignore_bad_tuples,
        blake2b(json.dumps(description, sort_keys=True).encode(), digest_size=8).hexdigest(),
        merged_graphs,
        blake2b(json.dumps(owner).encode(), digest_size=6).hexdigest(),
    )


def _format_default_graph(settings: PipelineSettings) -> str:
    return terms.format_iri(settings.default_graph) if settings.default_graph else ""


def _validate_settings(settings: PipelineSettings, source_type: SourceType) -> None:
    source = settings.source
    needs_path = source_type in ("file", "store")
    problem = ""
    if not (source.is_local if needs_path else is_url(source.location)):
        problem = f"the source type {source_type} needs a {'path' if needs_path else 'URL'}"
    elif settings.snapshot or settings.start_at:
        problem = f"snapshot and start-at apply to patch logs, not to the source type {source_type}"
    elif source_type == "store" and (
        os.path.realpath(source.location) == settings.target.get_identity()
    ):
        problem = "source and target refer to the same store directory"
    elif (
        source_type == "endpoint"
        and source.get_identity() == settings.target.get_identity()
        and not (settings.graphs or settings.default_graph or settings.transformers)
    ):
        problem = "source and target refer to the same endpoint"
    if problem:
        raise ConfigError(problem, code="invalid-setting", where=source.redacted_location)


def _map_target(settings: PipelineSettings) -> TargetMapping:
    mapping = TargetMapping(
        build_graph_mapping(settings),
        terms.format_iri(settings.state_graph),
        _format_default_graph(settings),
        None if settings.target.is_patch_log else settings.get_skolem_base(),
    )
    for block in settings.transformers:
        from syncd.config.version_properties import build_version_properties
        from syncd.transforms.versioning.latest_states import MemberRestorer

        config = validate_settings(VersioningSettings, block.config)
        properties = build_version_properties(config)
        restorer = MemberRestorer(properties, config.version_graph, config.keep_state)
        mapping = replace(
            mapping, version_graph=config.version_graph, restore_members=restorer.restore_members
        )
    return mapping


def _validate_adoption(settings: PipelineSettings, options: BuildOptions) -> None:
    problem = ""
    if options.print_updates or options.no_cursor:
        problem = "cannot be combined with --dry-run or --no-cursor"
    elif not all(is_version_creator(block.name) for block in settings.transformers):
        problem = "cannot reverse a custom transformer"
    if problem:
        raise UsageError(f"--adopt-target {problem}", code="invalid-usage")
