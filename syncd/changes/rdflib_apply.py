"""Sinks that change an rdflib `Dataset` or `Graph`."""

from collections.abc import Collection, Iterator

from rdflib import Dataset, Graph
from rdflib.term import Node

from syncd.changes.queryable import QueryableChanges
from syncd.changes.rdflib_literals import NormalizedTripleFinder
from syncd.changes.rdflib_undo_log import (
    UndoLog,
    list_equivalent_terms,
)
from syncd.changes.transactional import Transactional
from syncd.errors import DataError, UsageError, truncate_text
from syncd.terms import Row
from syncd.terms.nodes import from_node, to_node
from syncd.terms.rdflib_internals import get_default_graph, set_prefix


class RDFChangesApplyGraph(Transactional, QueryableChanges):
    """Applies changes to one graph immediately, and rolls them back on abort.

    A row that names a graph is an error. Prefixes take effect at the commit.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        self._undo_log = UndoLog(graph, graph.store)
        self._prefixes: list[tuple[str, str | None]] = []

    def on_rows(self, rows: list[Row]) -> None:
        """Apply `rows` to the graph, recording how to undo them."""
        self._changed |= bool(rows)
        undo_log = self._undo_log
        contexts = {g: self._get_context(g) for g in {row[4] for row in rows}}
        finder = NormalizedTripleFinder()
        for op, s, p, o, g in rows:
            triple = to_node(s), to_node(p), to_node(o)
            if op == "A":
                undo_log.add_triple(triple, contexts[g])
            else:
                for stored_triple in (
                    *list_equivalent_terms(triple),
                    *finder.find_triples(triple, contexts[g]),
                ):
                    undo_log.remove_triple(stored_triple, contexts[g])

    def find_quads(
        self, keys: Collection[tuple[str, str, str]]
    ) -> Iterator[tuple[str, str, str, str]]:
        """Yield each quad whose subject, predicate and graph are among `keys`."""
        for s, p, g in keys:
            for node in self._get_context(g).objects(to_node(s), to_node(p)):
                yield s, p, from_node(node), g

    def add_prefix(self, g: Node | None, prefix: str, iri: str) -> None:
        """Defer the prefix declaration until the commit."""
        self._changed = True
        self._prefixes.append((prefix, iri))

    def delete_prefix(self, g: Node | None, prefix: str) -> None:
        """Defer the prefix deletion until the commit."""
        self._changed = True
        self._prefixes.append((prefix, None))

    def _get_context(self, name: str) -> Graph:
        if name:
            raise DataError(
                f"a row names the graph {truncate_text(name)}, and the target is a single graph",
                code="named-graph-unsupported",
                hint="Use RDFChangesApply on a Dataset, or choose a graph with RDFChangesGraphs.",
            )
        return get_default_graph(self.graph)

    def _commit_transaction(self) -> None:
        self._undo_log.discard_entries()
        prefixes, self._prefixes = self._prefixes, []
        for prefix, iri in prefixes:
            set_prefix(self.graph, prefix, iri)

    def _roll_back_transaction(self) -> None:
        self._prefixes = []
        self._undo_log.roll_back()


class RDFChangesApply(RDFChangesApplyGraph):
    """Applies changes to a dataset, whose graphs share one set of prefixes."""

    def __init__(self, dataset: Dataset) -> None:
        if not dataset.context_aware:
            raise UsageError(
                "RDFChangesApply requires a Dataset, but the argument dataset is a "
                f"{type(dataset).__name__} that is not context-aware",
                code="dataset-required",
                hint="For a Graph, use RDFChangesApplyGraph.",
            )
        super().__init__(dataset)
        self.dataset = dataset

    def _get_context(self, name: str) -> Graph:
        return self.dataset.get_context(to_node(name)) if name else get_default_graph(self.dataset)  # type: ignore[arg-type]
