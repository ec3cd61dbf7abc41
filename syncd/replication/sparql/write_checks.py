"""Runs each store experiment once, before the first write that relies on its result."""

from collections.abc import Callable
from dataclasses import dataclass

from syncd.errors import ConfigError, OutcomeUnknown, Refused
from syncd.http.options import is_url
from syncd.remedies import RunCommand
from syncd.replication.batch import Batch
from syncd.replication.cursor import StoreCursor
from syncd.replication.cursor_record import CursorRecord
from syncd.replication.sparql.row_mapper import SET_DEFAULT_GRAPH
from syncd.replication.target import CommitOutcome, CommitResult, Cursor, build_missing_write_error
from syncd.stores.base import Store, build_store_refusal_error
from syncd.stores.experiments import Experiments, ProbeNotStoredError
from syncd.stores.fence_graphs import drop_fence_graphs
from syncd.stores.update_templates import UpdateTemplate
from syncd.stores.write_check import run_experiments


@dataclass
class WriteChecks:
    """Caches the results of the experiments on one store."""

    store: Store
    cursor: Cursor
    state_graph: str
    default_graph_is_union: bool | None = None
    """`None` until the experiment has run."""
    _is_guard_verified: bool = False

    def check_guard(self, guard: CursorRecord, template: UpdateTemplate) -> bool:
        """Raise `ConfigError` if the store ignores a stale guard. Return false if `guard` is."""
        if self._is_guard_verified or not (self.cursor.durable and self._is_remote):
            return True
        try:
            if self._run_experiment(Experiments.verify_stale_guard, guard, template) is None:
                return False
        except Refused as refusal:
            raise build_store_refusal_error(refusal, self.store.name) from None
        drop_fence_graphs(self.store)
        self._is_guard_verified = True
        return True

    def check_default_graph(
        self, batch: Batch, guard: CursorRecord, template: UpdateTemplate
    ) -> CommitResult | None:
        """Raise `ConfigError` at the first default-graph row if that graph is the union.

        Return a result if `batch` must be retried, or split so that earlier entries are applied.
        """
        dialect, entries = self.store.dialect, batch.entries
        if self.default_graph_is_union is False or not dialect.may_have_union_default_graph:
            return None
        indexes = (i for i, entry in enumerate(entries) if not all(row[4] for row in entry.rows))
        if (index := next(indexes, None)) is None:
            return None
        if self.default_graph_is_union is None and self._is_remote:
            try:
                self.default_graph_is_union = self._run_experiment(
                    Experiments.detect_union_default_graph, guard, template
                )
            except Refused:  # A store without named graphs has no union.
                self.default_graph_is_union = False
            if self.default_graph_is_union is None:
                return CommitResult(CommitOutcome.RETRY)
        if not self.default_graph_is_union:
            return None
        if index and self.cursor.reaches_store:
            return CommitResult(CommitOutcome.SPLIT, split_at=index)
        raise ConfigError(
            "these changes use the default graph, which in this store is the union of its named "
            "graphs, so a delete could remove their triples too",
            code="default-graph-is-union",
            where=entries[index].location or self.store.name,
            remedies=[SET_DEFAULT_GRAPH],
        )

    def check_default_graph_clear(self) -> None:
        """Raise `ConfigError` if an unknown server's `CLEAR DEFAULT` could empty named graphs."""
        if self.store.dialect.name != "generic" or not isinstance(self.cursor, StoreCursor):
            return
        if run_experiments(self.store, self.state_graph, self.cursor.name, native=False):
            raise ConfigError(
                "the default graph of this store is the union of its named graphs, so clearing "
                "it could empty them too; nothing was changed",
                code="clear-union-graph",
                where=self.store.name,
                remedies=[
                    RunCommand("reset", ("--clear", "IRI"), purpose="Specify each graph by IRI")
                ],
            )

    @property
    def _is_remote(self) -> bool:
        return self.cursor.reaches_store and is_url(self.store.name)

    def _run_experiment(
        self,
        experiment: Callable[[Experiments], bool | None],
        guard: CursorRecord,
        template: UpdateTemplate,
    ) -> bool | None:
        """Return the experiment's result, or `None` if another writer has replaced `guard`."""
        cursor = self.cursor
        name, row = "", None
        if isinstance(cursor, StoreCursor):
            name, row = cursor.name, cursor.build_record_row(guard)
        try:
            return bool(experiment(Experiments(self.store, template, self.state_graph, name, row)))
        except (ProbeNotStoredError, OutcomeUnknown) as error:
            if all(record.token != guard.token for record in cursor.read_records()):
                return None
            if isinstance(error, OutcomeUnknown):
                raise
        raise build_missing_write_error(self.store.name)
