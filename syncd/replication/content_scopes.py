"""Records which blank node scope `convert --format nquads` gave to a dump.

A snapshot is scoped by its first block. `convert` cannot see the other files that a store will
hold, so it scopes a longer dump by all of its content, and writes that scope to the state graph.
A later replay of the dump, as by `verify`, then gives its nodes the same labels.
"""

from syncd import terms
from syncd.sources.snapshot.dump_reader import compute_content_scope
from syncd.stores.base import Store

LABELS_KEPT = ("<urn:syncd:dump>", "<urn:syncd:labels>", '"kept"')
"""In the state graph, it records that Jena's loader preserves the dump's blank node labels."""

_SUBJECT_AND_PREDICATE = "<urn:syncd:dump> <urn:syncd:scope>"


def format_scope_quad(scope: str, state_graph: str) -> str:
    """Return the N-Quads line that records `scope`. `state_graph` is term text."""
    return f"{_SUBJECT_AND_PREDICATE} {terms.format_literal(scope)} {state_graph} .\n"


def select_stored_scope(store: Store, state_graph: str, path: str, default_scope: str) -> str:
    """Return the content scope of the file `path` if `store` records it, else `default_scope`."""
    pattern = f"GRAPH {terms.format_iri(state_graph)} {{ {_SUBJECT_AND_PREDICATE} ?scope }}"
    rows = store.select(f"SELECT ?scope WHERE {{ {pattern} }}") if store.exists() else []
    if not rows:
        return default_scope
    scope = compute_content_scope(path)
    return scope if {"scope": terms.format_literal(scope)} in rows else default_scope
