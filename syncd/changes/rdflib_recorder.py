"""Records changes to an rdflib `Dataset` or `Graph`."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any, Self, TypeVar

from rdflib import ConjunctiveGraph, Dataset, Graph, Literal
from rdflib.graph import QuotedGraph

from syncd.changes.base import RDFChanges, abort_after_error
from syncd.changes.queryable import QueryableChanges
from syncd.changes.rdflib_literals import (
    expand_pattern,
    is_normalized_by_rdflib,
    list_original_forms,
    normalize_literal,
)
from syncd.changes.rdflib_undo_log import Triple, UndoLog
from syncd.terms import Row, make_row
from syncd.terms.nodes import from_graph_name, from_node, to_node
from syncd.terms.rdflib_internals import get_default_graph, is_called_by_parser, set_prefix

AnyGraph = TypeVar("AnyGraph", bound=Graph)


@contextmanager
def record(graph: AnyGraph, sink: RDFChanges) -> Iterator[AnyGraph]:
    """Send the changes that the `with` block makes to `graph` to `sink`, as one transaction.

    If the block or the sink raises, the transaction aborts and `graph` is rolled back.
    """
    recorder, prefixes = _Recorder(graph), _read_prefixes(graph)
    sink.txn_begin()
    try:
        with recorder.patch_methods():
            yield graph
        for prefix, iri in _diff_prefixes(prefixes, _read_prefixes(graph)):
            if iri is None:
                sink.delete_prefix(None, prefix)
            else:
                sink.add_prefix(None, prefix, iri)
        sink.rows(recorder.build_rows(sink))
        sink.txn_commit()
    except BaseException:
        recorder.undo_log.roll_back()
        for prefix, iri in _diff_prefixes(_read_prefixes(graph), prefixes):
            set_prefix(graph, prefix, iri)
        abort_after_error(sink)
        raise


class _Recorder:
    """Intercepts the store's mutating methods, which every view and parser calls."""

    _METHODS = ("add", "addN", "remove", "remove_graph", "update")

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._store = graph.store
        self._default_graph = get_default_graph(graph)
        self._original = SimpleNamespace(**{m: getattr(self._store, m) for m in self._METHODS})
        self.undo_log = UndoLog(graph, self._original)
        self.rows: list[Row] = []
        self._normalized_deletes: dict[Row, tuple[Triple, Graph]] = {}
        """The deletes of literals whose original form rdflib may have lost."""

    def build_rows(self, sink: RDFChanges) -> list[Row]:
        """Return `rows`, after a delete of each original form that `sink` turns out to hold."""
        if not (self._normalized_deletes and isinstance(sink, QueryableChanges)):
            return self.rows
        keys = {(s, p, g) for _, s, p, _, g in self._normalized_deletes}
        deletes: set[Row] = set()
        for s, p, term, g in sink.find_quads(keys):
            node = to_node(term) if term[0] == '"' else None
            if isinstance(node, Literal) and node.datatype:
                row = ("D", s, p, from_node(normalize_literal(node)), g)
                if row in self._normalized_deletes:
                    triple, graph = self._normalized_deletes[row]
                    if not self.undo_log.contains_any((*triple[:2], node), graph):
                        deletes.add(("D", s, p, term, g))
        return [*sorted(deletes.difference(self.rows)), *self.rows]

    @contextmanager
    def patch_methods(self) -> Iterator[None]:
        with ExitStack() as stack:
            for name in self._METHODS:
                stack.enter_context(_patch_method(self._store, name, getattr(self, name)))
            if isinstance(self._graph, Dataset):
                update = _UpdateView(self._graph).update
                stack.enter_context(_patch_method(self._graph, "update", update))
            yield

    def add(self, triple: Triple, context: Graph | None, quoted: bool = False) -> None:
        if context is None or context == self._default_graph:
            context = self._default_graph
        if not self._is_recorded(context):
            self._original.add(triple, context, quoted)
            return
        row = self._build_row("A", triple, context)
        is_new = not self.undo_log.contains_any(triple, context)
        self.undo_log.add_triple(triple, context)
        if is_new:
            self.rows.append(row)

    def addN(self, quads: Iterable[Any]) -> None:
        for s, p, o, context in quads:
            self.add((s, p, o), context)

    def remove(self, pattern: Any, context: Graph | None = None) -> None:
        if context == self._default_graph:
            context = self._default_graph
        for expanded in expand_pattern(self._store, pattern, context):
            self._remove_matches(expanded, context)

    def _remove_matches(self, pattern: Any, context: Graph | None) -> None:
        if context is not None:
            contexts = [context]
        elif self._store.context_aware:
            contexts = list({c for _, graphs in self._store.triples(pattern) for c in graphs if c})
        else:
            contexts = [self._default_graph]
        for graph in contexts:
            if not self._is_recorded(graph):
                self._original.remove(pattern, graph)
                continue
            for triple, _ in list(self._store.triples(pattern, graph)):
                # The sink may hold the lexical form that rdflib replaced when it parsed a file.
                original_triples = [(*triple[:2], form) for form in list_original_forms(triple[2])]
                rows = {
                    form: self._build_row("D", form, graph) for form in (triple, *original_triples)
                }
                self.undo_log.remove_triple(triple, graph)
                if is_normalized_by_rdflib(triple[2]):
                    self._normalized_deletes[rows[triple]] = triple, graph
                self.rows += [
                    row for form, row in rows.items() if not self.undo_log.contains_any(form, graph)
                ]

    def remove_graph(self, graph: Graph) -> None:
        # rdflib's quad parsers remove the default graph, which they assume to be empty.
        if is_called_by_parser():
            return
        self.remove((None, None, None), graph)
        self._original.remove_graph(graph)

    def update(self, *_: object, **__: object) -> None:
        # rdflib then runs the update itself, through the methods above.
        raise NotImplementedError

    def _is_recorded(self, context: Graph) -> bool:
        if self._graph.context_aware:
            return not isinstance(context, QuotedGraph)
        return context == self._default_graph or not self._store.context_aware

    def _build_row(self, op: str, triple: Triple, context: Graph) -> Row:
        is_default = context == self._default_graph or not self._graph.context_aware
        s, p, o = map(from_node, triple)
        return make_row(op, s, p, o, "" if is_default else from_graph_name(context))


class _UpdateView(ConjunctiveGraph):
    """A dataset on which rdflib's SPARQL Update finds the default graph.

    On a `Dataset` itself, INSERT DATA fails there, and DELETE DATA or CLEAR DEFAULT affect
    every named graph.
    """

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset.store, identifier=get_default_graph(dataset).identifier)
        self.default_union = dataset.default_union
        self.namespace_manager = dataset.namespace_manager

    def remove(self, triple: Any) -> Self:
        self.store.remove(triple, get_default_graph(self))
        return self


@contextmanager
def _patch_method(owner: object, name: str, method: object) -> Iterator[None]:
    attributes = vars(owner)
    outer_patch = attributes.get(name)
    attributes[name] = method
    try:
        yield
    finally:
        del attributes[name]
        if outer_patch:
            attributes[name] = outer_patch


def _read_prefixes(graph: Graph) -> dict[str, str]:
    return {prefix: str(iri) for prefix, iri in graph.namespaces()}


def _diff_prefixes(old: dict[str, str], new: dict[str, str]) -> list[tuple[str, str | None]]:
    deletions = [(prefix, None) for prefix in old if prefix not in new]
    return [*deletions, *((prefix, iri) for prefix, iri in new.items() if old.get(prefix) != iri)]
