"""The only module that depends on rdflib's private attributes or on its version."""

import inspect
import traceback
from typing import Any, Self, cast

from rdflib.graph import Graph
from rdflib.term import _ORDERING, Literal, Node, URIRef


class LazyLiteral(Literal):
    """A typed literal whose Python value, which is slow to parse, is computed on first use."""

    __slots__ = ()

    def __new__(cls, lexical: str, datatype: str) -> Self:
        """Create the literal without parsing or normalizing `lexical`."""
        literal = str.__new__(cls, lexical)
        literal._language = None
        literal._datatype = datatype if isinstance(datatype, URIRef) else URIRef(datatype)
        return literal

    def __getattr__(self, name: str) -> Any:
        if name not in ("_value", "_ill_typed"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        parsed = Literal(str(self), datatype=self.datatype, normalize=False)
        self._value, self._ill_typed = parsed.value, parsed.ill_typed
        return getattr(self, name)


def create_string_literal(lexical: str, language: str) -> Literal:
    """Return a plain or language-tagged literal, without validating `language` again."""
    literal = str.__new__(Literal, lexical)
    literal._language, literal._value = language or None, lexical
    literal._datatype = literal._ill_typed = None
    return literal


def register_sort_order(node_class: type[Node], reference: type[Node], offset: int = 0) -> None:
    """Sort `node_class` at `offset` from `reference`. rdflib orders terms by their exact class."""
    _ORDERING[node_class] = _ORDERING[reference] + offset


def get_default_graph(graph: Graph) -> Graph:
    """Return the default graph of a dataset, or `graph` itself if it is a single graph."""
    if not graph.context_aware:
        return graph
    # rdflib 7.3 renamed the attribute, and deprecated the old name.
    name = "default_graph" if hasattr(graph, "default_graph") else "default_context"
    return cast(Graph, getattr(graph, name))


def set_prefix(graph: Graph, prefix: str, iri: str | None) -> None:
    """Bind `prefix` to `iri`, or unbind it if `iri` is `None`. A store has one prefix per IRI."""
    manager = graph.namespace_manager
    # rdflib has no unbind, and rebinding leaves a stale reverse entry in its memory stores.
    tables: dict[str, Any] = {
        name.rpartition("__")[2]: table
        for name, table in vars(graph.store).items()
        if name.endswith(("Memory__namespace", "Memory__prefix"))
    }
    if tables and prefix in tables["namespace"]:
        tables["prefix"].pop(tables["namespace"].pop(prefix), None)
    if iri is not None:
        graph.store.bind(prefix, URIRef(iri), override=True)
    manager.reset()


def is_called_by_parser() -> bool:
    """Return whether one of rdflib's parsers is on the call stack."""
    frames = traceback.walk_stack(inspect.currentframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    return any(module.startswith("rdflib.plugins.parsers.") for module in modules)
