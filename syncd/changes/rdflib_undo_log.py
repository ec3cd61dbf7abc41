"""Rollback for rdflib stores, which have no transactions."""

from collections.abc import Iterator
from types import SimpleNamespace

from rdflib import XSD, Graph, Literal
from rdflib.store import Store
from rdflib.term import Node

from syncd.terms.rdflib_internals import get_default_graph

Triple = tuple[Node, Node, Node]

_STRING = XSD.string


class UndoLog:
    """Applies reversible changes to `target`: the store of `graph`, or its unpatched methods."""

    def __init__(self, graph: Graph, target: Store | SimpleNamespace) -> None:
        self._graph = graph
        self._store = graph.store
        self._target = target
        self._entries: list[tuple[bool, Triple, Graph]] = []

    def add_triple(self, triple: Triple, context: Graph) -> None:
        """Add `triple` to `context`, if it is absent."""
        if not self._contains_triple(triple, context):
            self._target.add(triple, context, False)
            self._entries.append((True, triple, context))

    def remove_triple(self, triple: Triple, context: Graph) -> None:
        """Remove `triple` from `context`, if it is present."""
        if self._contains_triple(triple, context):
            self._target.remove(triple, context)
            self._entries.append((False, triple, context))

    def contains_any(self, triple: Triple, context: Graph) -> bool:
        """Return whether `context` contains `triple` or an equivalent one."""
        return any(
            self._contains_triple(variant, context) for variant in list_equivalent_terms(triple)
        )

    def discard_entries(self) -> None:
        """Discard the undo entries."""
        self._entries = []

    def roll_back(self) -> None:
        """Undo all changes since the last commit."""
        extended_contexts = {context for was_added, _, context in self._entries if was_added}
        while self._entries:
            was_added, triple, context = self._entries.pop()
            if was_added:
                self._target.remove(triple, context)
            else:
                self._target.add(triple, context, False)
        if self._graph.context_aware and self._store.graph_aware:
            for context in extended_contexts - {get_default_graph(self._graph)}:
                if not len(context):
                    self._target.remove_graph(context)

    def _contains_triple(self, triple: Triple, context: Graph) -> bool:
        return any(self._store.triples(triple, context))


def list_equivalent_terms(triple: Triple) -> Iterator[Triple]:
    """Yield `triple`, and its variant with or without `xsd:string`, which rdflib distinguishes."""
    yield triple
    s, p, o = triple
    if isinstance(o, Literal) and not o.language and o.datatype in (None, _STRING):
        yield s, p, Literal(str(o), datatype=None if o.datatype else _STRING)
