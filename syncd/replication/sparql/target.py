"""Commits batches to a SPARQL store."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, NoReturn

from syncd.errors import OutcomeUnknown, Refused, UsageError
from syncd.position import Position
from syncd.replication.batch import DEFAULT_BATCH_SIZE, Batch, BatchLimits
from syncd.replication.cursor import DEFAULT_STATE_GRAPH, SparqlCursor
from syncd.replication.literals.tracker import LiteralEquality, LiteralTracker
from syncd.replication.sparql.committer import Committer
from syncd.replication.sparql.failure_handler import FailureHandler
from syncd.replication.sparql.form_backfill import FormBackfill
from syncd.replication.sparql.large_transaction import LargeTransactionWriter
from syncd.replication.sparql.row_mapper import MappingSink, RowMapper
from syncd.replication.sparql.write_checks import WriteChecks
from syncd.replication.target import CommitResult, CursorUpdate, EntrySink, PendingCommit, Target
from syncd.state.dead_letters import DeadLetterFile
from syncd.stores.base import BulkLoadStore, Store
from syncd.terms.blank_nodes import DEFAULT_SKOLEM_BASE

if TYPE_CHECKING:
    from syncd.replication.sparql.bulk_load import BulkLoader


@dataclass(frozen=True)
class SparqlOptions:
    """The pipeline settings that a `SparqlTarget` uses."""

    batch_size: int | None = None
    """In rows. `None` starts at the default, and grows as far as the store's dialect allows."""
    skolem_base: str | None = DEFAULT_SKOLEM_BASE
    """`None` writes native blank nodes."""
    default_graph: str | None = None
    split_transactions: bool = False
    literal_equality: LiteralEquality = "term"
    allow_lossy_values: bool = False
    state_graph: str = DEFAULT_STATE_GRAPH


class SparqlTarget:
    """Implements `Target`. In a dry run, `print_update` receives the updates, not the store."""

    def __init__(
        self,
        store: Store,
        cursor: SparqlCursor,
        options: SparqlOptions | None = None,
        dead_letters: DeadLetterFile | None = None,
        print_update: Callable[[str], None] | None = None,
    ) -> None:
        self.store = store
        self.name = store.name
        self.cursor = cursor
        self._options = options = options or SparqlOptions()
        self.state_graph = options.state_graph
        self._row_mapper = RowMapper(
            options.skolem_base, options.state_graph, options.default_graph
        )
        self._literals = LiteralTracker(
            store,
            cursor.form_notes,
            cursor.durable,
            options.literal_equality,
            options.allow_lossy_values,
        )
        self._write_checks = WriteChecks(store, cursor, options.state_graph)
        self.committer = Committer(
            store,
            cursor,
            self._write_checks,
            self._literals,
            native_blank_nodes=options.skolem_base is None,
            print_update=print_update,
        )
        self._form_backfill = FormBackfill(self.committer)
        self._failure_handler = FailureHandler(
            self.committer,
            dead_letters or DeadLetterFile(),
            options.split_transactions,
            max_part_rows=options.batch_size or DEFAULT_BATCH_SIZE,
        )
        self._bulk_loader: BulkLoader | None = None
        self._large_writer: LargeTransactionWriter | None = None
        if cursor.durable and isinstance(store, BulkLoadStore):
            from syncd.replication.sparql import bulk_load  # pyoxigraph is slow to import.

            self._bulk_loader = bulk_load.BulkLoader(store, self.committer)
            self._large_writer = LargeTransactionWriter(
                store, self.committer, self._failure_handler
            )

    @property
    def has_default_graph(self) -> bool:
        """Whether the store has a default graph. It may query the server."""
        return self.store.dialect.has_default_graph

    def exists(self) -> bool:
        """Return false for a directory that holds no store yet."""
        return self.store.exists()

    def create_sink(self) -> EntrySink:
        """Return a sink that gives each entry its rows as the store will hold them."""
        sink = MappingSink(self._row_mapper, self.store)
        return EntrySink(sink, sink.fill_entry)

    def get_batch_limits(self, position: Position | None) -> BatchLimits:
        """Return the dialect's limits, or the bulk loader's for a part of a snapshot."""
        if self._bulk_loader and self._options.batch_size is None:
            return self._bulk_loader.get_batch_limits(position) or self._batch_limits
        return self._batch_limits

    def prepare_batch(self, batch: Batch) -> None:
        """Serialise `batch` as N-Quads or as an update payload, unless it is sent in parts."""
        self._literals.scan_styles(batch)
        if batch.payload is None and self._bulk_loader:
            batch.payload = self._bulk_loader.serialize_batch(batch)
        if batch.payload is None:
            batch.pack_large_transaction()
            if not (self._large_writer and self._large_writer.accepts_batch(batch)):
                batch.payload = self.committer.build_payload(batch.changes)

    def submit_batch(
        self, batch: Batch, update: CursorUpdate, in_background: bool
    ) -> PendingCommit:
        """Send `batch`. Waiting for the result also handles a refusal or a persistent failure."""
        if self._bulk_loader:
            self._bulk_loader.check_same_dump(batch, update)
        template = self.committer.template
        if result := self._write_checks.check_default_graph(batch, update.guard, template):
            return PendingCommit.from_result(result)
        if result := self._form_backfill.run_if_required(update):
            return PendingCommit.from_result(result)
        styles = self._literals.update_styles(batch, update.new.literal_styles)
        update = update._replace(new=replace(update.new, literal_styles=styles))
        try:
            pending_commit = self._send_batch(batch, update, in_background)
        except (Refused, OutcomeUnknown) as error:
            pending_commit = PendingCommit(partial(_raise_error, error))
        return pending_commit._replace(
            wait=partial(self._failure_handler.wait_for_commit, pending_commit, batch, update)
        )

    def write_cursor(self, update: CursorUpdate) -> CommitResult:
        """Commit `update` without data."""
        return self.committer.write_update(update)

    def build_clear_updates(self, graphs: list[str]) -> dict[str, str]:
        """Return the update that empties each of `graphs`. Raise if one would delete more."""
        updates = {graph: self.store.dialect.build_clear_request(graph) for graph in graphs}
        if "" in updates:
            self._write_checks.check_default_graph_clear()
        return updates

    def clear_graph(self, graph: str, clear_update: str) -> None:
        """Send `clear_update`, and delete the notes on the lexical forms in `graph`."""
        self.store.update(clear_update)
        if self.cursor.durable and self.cursor.form_notes:
            self.cursor.form_notes.clear_graph(graph)

    def release_lock(self) -> None:
        """Release an embedded store's lock until the next use."""
        self.store.release_lock()

    def close(self) -> None:
        """Close the store."""
        if self._literals.form_history:
            self._literals.form_history.close()
        self.store.close()

    @cached_property
    def _batch_limits(self) -> BatchLimits:
        dialect, batch_size = self.store.dialect, self._options.batch_size
        return BatchLimits(
            max_rows=DEFAULT_BATCH_SIZE if batch_size is None else batch_size,
            max_size=dialect.batch_size,
            max_grown_rows=dialect.max_catch_up_row_count if batch_size is None else 0,
            merging=dialect.merging,
        )

    def _send_batch(self, batch: Batch, update: CursorUpdate, in_background: bool) -> PendingCommit:
        self.prepare_batch(batch)
        if self._large_writer and batch.payload is None:
            return PendingCommit.from_result(self._large_writer.commit_batch(batch, update))
        plan = self.committer.plan_batch(batch, update)
        if self._bulk_loader and isinstance(batch.payload, bytes):
            return self._bulk_loader.submit_load(batch.payload, update, plan, in_background)
        payload = batch.payload if plan.changes is batch.changes else None
        return self.committer.submit_plan(update, plan, payload, in_background)


def require_sparql_target(target: Target) -> SparqlTarget:
    """Return `target`, or raise `UsageError` if it is not a SPARQL store."""
    if not isinstance(target, SparqlTarget):
        raise UsageError(
            "this operation requires a SPARQL store, but the target is a patch log",
            code="sparql-target-required",
            where=target.name,
        )
    return target


def _raise_error(error: Exception) -> NoReturn:
    raise error
