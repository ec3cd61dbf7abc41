"""`--adopt-target`: starts a new relay log from the quads that the target holds."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from urllib.parse import unquote

from syncd import event_log, terms
from syncd.capture.base import BOOKKEEPING_GRAPH, Capture
from syncd.capture.relay_entries import RelayEntries
from syncd.capture.relay_log import RelayLog
from syncd.capture.relay_source import RelaySource
from syncd.capture.replacement import open_difference
from syncd.diff.components import has_blank_node
from syncd.errors import DataError, TryLater
from syncd.filesystem.external_sort import ExternalSorter, decode_row, encode_quad_lines
from syncd.position import Position
from syncd.replication import consistency_checks
from syncd.replication.log_target.storage import read_final_lines
from syncd.replication.log_target.target import PatchLogTarget
from syncd.replication.pipeline import Pipeline
from syncd.replication.target import CursorUpdate
from syncd.stores.quad_scanner import QuadScanner
from syncd.terms import Row
from syncd.transforms.graph_mapping import GraphMapping

_MAX_CURSOR_ATTEMPTS = 20
_BLANK_NODE_FILTER = "FILTER(isBlank(?s) || isBlank(?o))"


@dataclass(frozen=True)
class TargetMapping:
    """How a pipeline maps the source's quads to the target's, which an adoption reverses."""

    graphs: GraphMapping
    state_graph: str
    default_graph: str
    """Term text, or "" if the default graph is not renamed."""
    skolem_base: str | None
    version_graph: str | None = None
    restore_members: Callable[[Iterable[Row], Iterable[Row]], Iterable[Row]] | None = None
    """With versioning: given the target's rows and the source's, returns the former unversioned."""

    def map_graph(self, graph: str) -> str | None:
        """Return the target's graph for the source's `graph`."""
        mapped = self.graphs.map_graph(graph)
        return self.default_graph if mapped == "" else mapped

    def restore_blank_node(self, term: str) -> str:
        """Return `term` with each skolem IRI replaced by its blank node."""
        if terms.is_triple_term(term):
            return (
                f"<<( {' '.join(map(self.restore_blank_node, terms.parse_triple_term(term)))} )>>"
            )
        if self.skolem_base and term.startswith(prefix := f"<{self.skolem_base}"):
            return terms.format_blank_node(unquote(term[len(prefix) : -1]))
        return term


def adopt_target(pipeline: Pipeline, source: RelaySource, mapping: TargetMapping) -> None:
    """Replace the relay log by the target's content, followed by its difference from the source.

    Nothing changes unless the source can be read and `max-shrink` allows that difference.
    """
    if pipeline.target.exists() and (records := pipeline.read_records()):
        changes = consistency_checks.list_changed_settings(
            records[0], pipeline.settings, pipeline.target
        )
        if changes and not pipeline.accept_change:
            raise consistency_checks.build_settings_drift_error(changes)
    pipeline.target.release_lock()
    with (
        source.lock_relay(),
        source.capture_from_start() as current,
        ExternalSorter() as adopted_lines,
        closing(RelayLog(source.relay.directory.with_suffix(".new"))) as relay,
    ):
        if pipeline.target.exists():
            if not source.options.force:
                _check_adoption(pipeline, source, mapping, current)
            _read_target(pipeline, mapping, current, adopted_lines)
        with open_difference(adopted_lines, current, source.capturer) as difference:
            source.create_context(current).check_shrink(difference.old_count, difference.new_count)
            relay.delete_log()
            rows = (decode_row("A", line) for line in adopted_lines)
            relay.append_capture(Capture(rows, is_sorted=True), source.identity)
            # After a snapshot, the version index takes the existing versions from the target.
            relay.compact_versions(1)
            capture = Capture(difference.rows, current.get_checkpoint())
            relay.append_capture(capture, source.identity)
        source.relay.replace_with(relay)
        for state in pipeline.transaction_reader.states:
            state.delete_state()
        _move_cursor(pipeline, RelayEntries(source.relay).get_position(1))
        event_log.warning("target_adopted", quads=difference.old_count)


def _check_adoption(
    pipeline: Pipeline, source: RelaySource, mapping: TargetMapping, current: RelayLog
) -> None:
    """Raise `DataError` if the adoption would leave outdated quads in the target."""
    has_cursor = bool(pipeline.read_records())
    if has_cursor and not any(current.read_lines()):
        raise DataError(
            "the source has no quads, so the target's graphs to adopt cannot be determined",
            code="max-shrink-exceeded",
            where=source.identity.location,
            hint="If the source is incomplete, fetch it again. To accept it, add --force.",
        )
    if has_cursor or not mapping.skolem_base:
        return
    graphs = {
        mapping.map_graph(line.partition("\t")[0])
        for line in current.read_lines()
        if has_blank_node(line)
    }
    store = pipeline.store
    for graph in graphs - {None}:
        name = graph or store.dialect.default_graph_name
        if name and terms.is_blank(name):
            continue
        pattern = f"GRAPH {name} {{ ?s ?p ?o }}" if name else "?s ?p ?o"
        if store.select(f"SELECT ?p WHERE {{ {pattern} {_BLANK_NODE_FILTER} }} LIMIT 1"):
            raise DataError(
                f"the target has blank nodes in {graph or 'the default graph'} that syncd cannot "
                "address, so the source's would be added as duplicates",
                code="unaddressable-blank-nodes",
                where=store.name,
                hint="If they come from an earlier dump, delete them first with the update\n"
                f"DELETE {{ {pattern} }} WHERE {{ {pattern} {_BLANK_NODE_FILTER} }}\n"
                "If they are another writer's, add --force, which also disables max-shrink.",
            )


def _read_target(
    pipeline: Pipeline, mapping: TargetMapping, current: RelayLog, output: ExternalSorter
) -> None:
    """Add to `output` the target's quads in the graphs that the source has or `select` names."""
    graphs = [
        graph for graph, _ in groupby(line.partition("\t")[0] for line in current.read_lines())
    ]
    graphs += mapping.graphs.list_selected_graphs() or ()
    source_graphs = {
        target_graph: graph
        for graph in reversed(graphs)
        if graph != BOOKKEEPING_GRAPH and (target_graph := mapping.map_graph(graph)) is not None
    }
    if mapping.version_graph:
        source_graphs.setdefault(mapping.version_graph, mapping.version_graph)

    def restore_rows(lines: Iterable[str]) -> Iterator[Row]:
        restore = mapping.restore_blank_node
        for line in lines:
            # With skolemisation, a blank node in the target is another writer's.
            if not (mapping.skolem_base and has_blank_node(line)):
                g, s, p, o = line.split("\t")
                if (graph := source_graphs.get(restore(g))) is not None:
                    yield "A", restore(s), p, restore(o), graph

    with ExternalSorter() as stored_lines:
        if isinstance(pipeline.target, PatchLogTarget):
            pipeline.target.storage.check_complete()
            stored_lines.extend(read_final_lines(pipeline.target.storage))
        else:
            is_native = mapping.skolem_base is None
            scanner = QuadScanner(pipeline.store, mapping.state_graph, stored_lines, is_native)
            subjects = (line.split("\t", 2)[1] for line in current.read_lines())
            scanner.scan_graphs(
                None, (subject for subject in subjects if "<_:" not in subject), True
            )
        rows: Iterable[Row] = restore_rows(stored_lines)
        if mapping.restore_members:
            source_rows = (decode_row("A", line) for line in current.read_lines())
            rows = mapping.restore_members(rows, source_rows)
        for row in rows:
            output.extend(encode_quad_lines([row]))


def _move_cursor(pipeline: Pipeline, position: Position | None) -> None:
    """Like a seek, but earlier positions are not comparable with those of the new relay log."""
    for _ in range(_MAX_CURSOR_ATTEMPTS):
        if not (records := pipeline.read_records()):
            pipeline.cursor.create_record(pipeline.build_first_record())
            continue
        record = records[0].copy_with_new_token(
            epoch=max(record.epoch for record in records) + 1,
            position=position,
            writer="",
            origin=None,
            reached=None,
            upgraded_at=None,
        )
        result = pipeline.target.write_cursor(CursorUpdate(records[0], record, records))
        if result.is_applied and len(pipeline.read_records()) == 1:
            return
    raise TryLater(
        f"another writer moved the cursor during each of {_MAX_CURSOR_ATTEMPTS} attempts",
        code="cursor-contention",
        hint="Stop the daemon, then retry.",
    )
