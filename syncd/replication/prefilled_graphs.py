"""Finds the graphs that hold data before a pipeline starts, which its log may not account for."""

from collections.abc import Collection

from syncd import terms
from syncd.replication.cursor_record import ALL_NAMED_GRAPHS
from syncd.stores.base import Store
from syncd.stores.dialects import Dialect

MAX_LISTED_GRAPHS = 20


def list_prefilled_graphs(store: Store, state_graph: str) -> tuple[str, ...]:
    """Return the non-empty graphs as term text, with "" for the default graph.

    "*" stands for all named graphs, if they exceed MAX_LISTED_GRAPHS or cannot be listed.
    """
    state_term, dialect = terms.format_iri(state_graph), store.dialect
    if not (store.exists() and contains_triples(store, state_term)):
        return ()

    def has_triples(graph: str) -> bool:
        pattern = f"GRAPH {graph} {{ ?s ?p ?o }}" if graph else "?s ?p ?o"
        return bool(store.select(f"SELECT ?p WHERE {{ {pattern} }} LIMIT 1"))

    graphs = [ALL_NAMED_GRAPHS]
    if dialect.name in ("oxigraph", "fuseki"):  # These list graph names without a scan.
        rows = store.select(f"SELECT ?g WHERE {{ GRAPH ?g {{ }} }} LIMIT {MAX_LISTED_GRAPHS + 1}")
        graph_names = {row["g"] for row in rows} - {state_term}
        if len(rows) <= MAX_LISTED_GRAPHS and not any("_:" in name[:3] for name in graph_names):
            graphs = sorted(filter(has_triples, graph_names))
    if dialect.has_default_graph and has_triples(dialect.default_graph_name or ""):
        graphs.append("")
    return tuple(graphs)


def is_prefilled(graph: str, prefilled_graphs: Collection[str]) -> bool:
    """Return whether `graph` is among `prefilled_graphs`, a result of `list_prefilled_graphs`."""
    return graph in prefilled_graphs or bool(graph and ALL_NAMED_GRAPHS in prefilled_graphs)


def contains_triples(store: Store, state: str, condition: str = "") -> bool:
    """Return whether a triple outside the graph `state` and system graphs meets `condition`."""
    dialect = store.dialect
    system_graphs = terms.format_literal(f"^({dialect.system_graph_pattern})$")
    graph_filter = (
        ""
        if dialect.system_graph_pattern == Dialect.system_graph_pattern
        else f"FILTER(!REGEX(STR(?g), {system_graphs}))"
    )
    patterns = [f"GRAPH ?g {{ ?s ?p ?o }} FILTER(?g != {state}) {graph_filter}"]
    if dialect.default_graph_name:
        patterns.append(f"GRAPH {dialect.default_graph_name} {{ ?s ?p ?o }}")
    elif dialect.has_default_graph:
        patterns.append("?s ?p ?o")
    return any(
        store.select(f"SELECT ?p WHERE {{ {pattern} {condition} }} LIMIT 1") for pattern in patterns
    )
