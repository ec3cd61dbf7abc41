"""Builds pipelines from settings."""

import os
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from syncd.config.build_options import BuildOptions as BuildOptions
from syncd.config.settings import PipelineSettings, Settings
from syncd.config.source_factory import (
    create_standby,
    find_relay_source,
    is_stream,
    open_pipeline_sources,
)
from syncd.config.state_ownership import adopt_state_directory
from syncd.config.store_factory import open_target
from syncd.config.transformer_factory import Transformers, build_transformers
from syncd.errors import ConfigError, UsageError
from syncd.filesystem.completion import CompletionCheck
from syncd.http.options import is_url
from syncd.position import Position
from syncd.remedies import SetOption
from syncd.replication.cursor import MemoryCursor, SparqlCursor, StoreCursor
from syncd.replication.manifest_pages import ManifestPages
from syncd.replication.pipeline import Pipeline
from syncd.replication.prefilled_graphs import list_prefilled_graphs
from syncd.replication.sparql.cursor_marker import CursorMarker
from syncd.replication.sparql.cursorless import ClaimingMemoryCursor, get_claim_name
from syncd.replication.sparql.target import SparqlOptions, SparqlTarget
from syncd.replication.target import Target
from syncd.replication.transaction_reader import TransactionReader
from syncd.sources.base import PatchSource
from syncd.sources.files.source import FileSource
from syncd.sources.snapshot.source import SnapshotSource
from syncd.state.dead_letters import DeadLetterFile
from syncd.state.directory_migration import create_state_directory
from syncd.stores.base import Store
from syncd.verify.form_history import ReplayedFormHistory

if TYPE_CHECKING:
    from syncd.replication.log_target.target import PatchLogTarget
    from syncd.sources.snapshot.dump_reader import DumpReader

DEAD_LETTERS = "dead-letters.jsonl"
CHECKSUM_CACHE = "checksums.bin"


def build_pipelines(
    settings: Settings, pipeline_settings: PipelineSettings, build_options: BuildOptions
) -> list[Pipeline]:
    """Build one pipeline for each partition. They share a store, and the caller closes each."""
    if is_stream(pipeline_settings.source) and not build_options.no_cursor:
        raise UsageError(
            "a stream can be read only once, so it has no cursor",
            code="stream-has-no-cursor",
            where=pipeline_settings.source.redacted_location,
            hint="Only the sync command reads a stream. Specify a file or a directory.",
        )
    if pipeline_settings.snapshot and pipeline_settings.source.partitions:
        raise ConfigError(
            "snapshot cannot be combined with partitions: each partition would load it, and "
            "undo the others' deletes",
            code="snapshot-with-partitions",
            hint="Convert the dump to nquads and bulk-load it, then set start-at.",
        )
    if not build_options.is_read_only:
        _adopt_state_directory(settings, pipeline_settings, pipeline_settings.name)
    logs = open_pipeline_sources(settings, pipeline_settings, build_options)
    store = None
    if not pipeline_settings.target.is_patch_log:
        store = open_target(pipeline_settings.target, build_options.may_create_target)
    return [
        _build_pipeline(settings, pipeline_settings, build_options, name, log, store, logs.keys())
        for name, log in logs.items()
    ]


def _adopt_state_directory(settings: Settings, pipeline: PipelineSettings, name: str) -> None:
    if not pipeline.target.is_patch_log:  # 0.1.0 had no such target.
        adopt_state_directory(settings, pipeline, name, partial(open_target, pipeline.target))


def _build_pipeline(
    settings: Settings,
    pipeline_settings: PipelineSettings,
    build_options: BuildOptions,
    name: str,
    log: PatchSource,
    store: Store | None,
    siblings: Collection[str],
) -> Pipeline:
    read_only = build_options.is_read_only
    if not read_only:
        _adopt_state_directory(settings, pipeline_settings, name)
    state_path = settings.get_state_directory(pipeline_settings, name)
    if not (read_only or build_options.no_cursor):
        with suppress(OSError):  # Whatever needs the directory reports the error.
            create_state_directory(state_path)
    transformers = build_transformers(pipeline_settings, state_path, read_only)
    if transformers.states and build_options.no_cursor and not read_only:
        raise ConfigError(
            "versioning requires a cursor, but --no-cursor is set or the source is a stream: "
            "one run could alter the versions of another",
            code="versioning-needs-cursor",
            hint="Keep the patches in a file or a directory, and omit --no-cursor.",
        )
    dead_letters = DeadLetterFile(None if read_only else state_path / DEAD_LETTERS)
    target: Target
    if store:
        if hasattr(log, "capturer"):  # A captured difference has no size limit.
            pipeline_settings = pipeline_settings.replace_values(split_transactions=True)
        target = _build_sparql_target(store, name, pipeline_settings, build_options, dead_letters)
    else:
        from syncd.config.log_target_factory import build_log_target, open_storage

        target, log = build_log_target(
            pipeline_settings,
            open_storage(pipeline_settings, build_options.may_create_target, log),
            name,
            log,
            siblings,
            no_cursor=build_options.no_cursor,
            print_patch=build_options.print_updates,
        )

    def load_cursor() -> tuple[Position | None, dict[str, Any] | None]:
        records = pipeline.records or (pipeline.cursor.read_records() if target.exists() else [])
        return (records[0].position, records[0].origin) if records else (None, None)

    # Also without a snapshot setting, since the cursor may have started from a snapshot.
    snapshot_source = SnapshotSource(
        log,
        _build_dump_reader(pipeline_settings, store, build_options),
        pipeline_settings.start_at,
        load_cursor,
        partial(_validate_start, pipeline_settings, transformers, store),
        settles_parts=bool(transformers.states),
        # A run without a cursor applies single patches, and a partition holds part of a chain.
        requires_beginning=not (build_options.no_cursor or pipeline_settings.source.partitions),
    )
    transaction_reader = TransactionReader(
        snapshot_source,
        transformers.wrappers,
        transformers.states,
        pipeline_settings.ignore_bad_tuples,
        pipeline_settings.global_bnode_identity,
        dead_letters,
    )
    if build_options.until or pipeline_settings.delay:
        from syncd.replication.read_limit import ReadLimit

        transaction_reader.read_limit = ReadLimit(
            snapshot_source, build_options.until, pipeline_settings.delay
        )
    if transformers.states:
        from syncd.config.provenance_factory import build_provenance

        transaction_reader.provenance = build_provenance(
            pipeline_settings,
            transformers,
            snapshot_source,
            target,
            state_path,
            build_options.accept_change,
        )
    if (
        pipeline_settings.start_at
    ):  # The store's data is declared to be this log's, however it was loaded.
        siblings = [*siblings, get_claim_name(pipeline_settings.get_skolem_base() or "native")]
    pipeline = Pipeline(
        name,
        transaction_reader,
        target,
        _describe_mapping_settings(pipeline_settings, transformers),
        build_options.accept_change,
        standby=create_standby(log) if build_options.following else None,
        siblings=siblings,
        has_explicit_name=build_options.no_cursor
        or pipeline_settings.given_name is not None
        or len(settings.pipelines) > 1,
        build_origin=snapshot_source.build_first_origin,
    )
    if store and pipeline.cursor.durable:
        if is_url(pipeline_settings.target.location) and not read_only:
            pipeline.cursor_marker = CursorMarker(state_path, store, pipeline_settings.state_graph)
        pipeline.list_prefilled_graphs = partial(
            list_prefilled_graphs, store, pipeline_settings.state_graph
        )
        pipeline.committer.literals.form_history = ReplayedFormHistory(
            partial(_build_replay_pipeline, settings, pipeline_settings, name, store),
            DeadLetterFile(state_path / DEAD_LETTERS),
            has_snapshot=pipeline_settings.snapshot is not None,
        )
    if not store and pipeline.cursor.durable:
        pipeline.list_prefilled_graphs = cast("PatchLogTarget", target).list_prefilled_graphs
    if isinstance(log, FileSource):
        log.file_index.selector.state_directory = os.path.abspath(state_path.parent)
    if isinstance(log, FileSource) and not build_options.no_cursor:
        log.cache.set_path(state_path / CHECKSUM_CACHE, read_only)
        pipeline.manifest = ManifestPages(log, target)
    if relay_source := find_relay_source(pipeline):
        from syncd.config.capture_factory import connect_pipeline

        connect_pipeline(relay_source, pipeline, pipeline_settings, build_options)
    return pipeline


def _build_replay_pipeline(
    settings: Settings, pipeline_settings: PipelineSettings, name: str, store: Store
) -> Pipeline:
    """Return a read-only pipeline with its own source, which shares `store`."""
    options = BuildOptions(read_only=True)
    logs = open_pipeline_sources(settings, pipeline_settings, options)
    return _build_pipeline(settings, pipeline_settings, options, name, logs[name], store, logs)


def _build_sparql_target(
    store: Store,
    name: str,
    pipeline_settings: PipelineSettings,
    build_options: BuildOptions,
    dead_letters: DeadLetterFile,
) -> SparqlTarget:
    options = SparqlOptions(
        batch_size=pipeline_settings.batch_size if pipeline_settings.is_set("batch_size") else None,
        skolem_base=pipeline_settings.get_skolem_base(),
        default_graph=pipeline_settings.default_graph,
        split_transactions=pipeline_settings.split_transactions,
        literal_equality=pipeline_settings.literal_equality,
        allow_lossy_values=pipeline_settings.allow_lossy_values,
        state_graph=pipeline_settings.state_graph,
    )
    cursor = _create_cursor(store, name, pipeline_settings, build_options)
    return SparqlTarget(store, cursor, options, dead_letters, build_options.print_updates)


def _build_dump_reader(
    settings: PipelineSettings, store: Store | None, build_options: BuildOptions
) -> "DumpReader | None":
    if settings.snapshot is None:
        return None
    from syncd.replication.content_scopes import select_stored_scope
    from syncd.sources.snapshot.dump_reader import DumpReader

    return DumpReader(
        settings.snapshot.files,
        settings.snapshot.labels,
        settings.build_document_reader(),
        partial(select_stored_scope, store, settings.state_graph)
        if store
        else lambda path, default_scope: default_scope,
        CompletionCheck(settings.source.settle, blocking=not build_options.following),
    )


def _validate_start(
    pipeline_settings: PipelineSettings,
    transformers: Transformers,
    store: Store | None,
    start: Position | None,
) -> None:
    if start and transformers.states:
        raise ConfigError(
            "versioning requires each member's full state, which start-at without snapshot "
            "does not provide",
            code="versioning-needs-snapshot",
            remedies=[SetOption("snapshot", "FILE", purpose="To load the dump of that position")],
        )
    if store:
        from syncd.replication.sparql.prefilled_store import check_prefilled_store

        is_native = pipeline_settings.blank_nodes == "native"
        check_prefilled_store(store, pipeline_settings.state_graph, is_native, start)


def _create_cursor(
    store: Store, name: str, pipeline_settings: PipelineSettings, build_options: BuildOptions
) -> SparqlCursor:
    stored = StoreCursor(store, name, pipeline_settings.state_graph)
    if build_options.print_updates:
        seed = stored if store.exists() and not build_options.no_cursor else None
        return MemoryCursor(seed, reaches_store=False)
    if build_options.no_cursor:
        base = pipeline_settings.get_skolem_base() or "native"
        return ClaimingMemoryCursor(store, name, pipeline_settings.state_graph, base)
    return stored


def _describe_mapping_settings(
    pipeline_settings: PipelineSettings, transformers: Transformers
) -> dict[str, Any]:
    """Return the mapping settings, as each cursor record stores them."""
    is_global, graphs = pipeline_settings.global_bnode_identity, pipeline_settings.graphs
    recorded = {
        "blank-nodes": pipeline_settings.get_skolem_base() or "native",
        "patch-labels": "per file" if is_global is False else None,
        "plain-labels": "global" if is_global else None,
        "literal-equality": "value" if pipeline_settings.literal_equality == "value" else None,
        "default-graph": pipeline_settings.default_graph,
        "graphs": graphs and graphs.to_json(),
        "transformers": transformers.descriptions,
        **pipeline_settings.build_document_reader().describe_settings(),
    }
    return {key: value for key, value in recorded.items() if value}
