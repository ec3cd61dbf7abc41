"""Checks a store that is declared to hold the data from before `start-at`."""

from syncd import terms
from syncd.errors import ConfigError
from syncd.position import Position
from syncd.remedies import SeekCursor, SetOption
from syncd.replication.content_scopes import LABELS_KEPT
from syncd.replication.prefilled_graphs import contains_triples
from syncd.stores.base import Store

_BLANK_NODE_FILTER = "FILTER(isBlank(?s) || isBlank(?o))"
_JENA_LABEL = "<http://jena.apache.org/ARQ/function#bnode>(IF(isBlank(?s), ?s, ?o))"
_PRESERVED_LABEL_FILTER = f'{_BLANK_NODE_FILTER} FILTER(!REGEX({_JENA_LABEL}, "^[0-9a-f]{{32}}$"))'


def check_prefilled_store(
    store: Store, state_graph: str, native: bool, start: Position | None
) -> None:
    """Raise `ConfigError` if `store` is empty, or has blank nodes that a log cannot address."""
    state = terms.format_iri(state_graph)
    if (
        start
        and start.sort_key > (0, 0)
        and not (store.exists() and contains_triples(store, state))
    ):
        raise ConfigError(
            f"the store is empty, so starting at {start.display_name} would omit all earlier data",
            where=store.name,
            code="start-at-empty-store",
            remedies=[
                SetOption("snapshot", "FILE", purpose="To load a dump taken at that position"),
                SeekCursor(purpose="To replicate only the later changes"),
            ],
        )
    blank_graph_query = "SELECT ?g WHERE { GRAPH ?g { } FILTER(isBlank(?g)) } LIMIT 1"
    if not (
        store.exists()
        and (contains_triples(store, state, _BLANK_NODE_FILTER) or store.select(blank_graph_query))
    ):
        return
    # Jena's loader replaces each label by a hash, unless it is written as `convert` writes it.
    marker_query = f"SELECT ?o WHERE {{ GRAPH {state} {{ {LABELS_KEPT[0]} {LABELS_KEPT[1]} ?o }} }}"
    if not (
        native
        and (store.select(marker_query) or contains_triples(store, state, _PRESERVED_LABEL_FILTER))
    ):
        raise ConfigError(
            "the store contains blank nodes that the log could not address",
            where=store.name,
            code="unaddressable-blank-nodes",
            hint="Load the store from the output of: syncd convert DUMP --format nquads",
            remedies=[SeekCursor(purpose="If the log never changes those nodes")],
        )
