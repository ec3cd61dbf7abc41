"""Queries a store for the typed literals of given subjects and predicates."""

from collections.abc import Collection, Iterator

from syncd import terms
from syncd.filesystem.external_sort import split_batches
from syncd.replication.sparql.row_mapper import RowMapper
from syncd.stores.base import Store
from syncd.stores.paged_results import select_all, wrap_in_graph

_QUERY_BATCH_SIZE = 64


def find_typed_objects(
    store: Store, mapper: RowMapper, keys: Collection[tuple[str, str, str]]
) -> Iterator[tuple[str, str, str, str]]:
    """Yield the stored typed literals of each subject, predicate and graph in `keys`, as quads.

    The keys and the result have the log's terms, which `mapper` translates to the store's.
    """
    patterns = [
        ((s, p, g), wrap_in_graph(store, row[4], f"{row[1]} {p} ?o"))
        for s, p, g in (keys if store.exists() else ())
        for row in mapper.map_rows([("D", s, p, p, g)]).rows
        if "<_:" not in row[1] + row[4]  # A query cannot name a native blank node.
    ]
    for batch in split_batches(patterns, _QUERY_BATCH_SIZE):
        union = " UNION ".join(
            f"{{ {pattern} BIND({index} AS ?index) }}" for index, (_, pattern) in enumerate(batch)
        )
        for solution in select_all(store, union, "?index ?o"):
            s, p, g = batch[int(terms.parse_literal(solution["index"]).lexical)][0]
            if solution["o"][0] == '"' and solution["o"][-1] == ">":
                yield s, p, solution["o"], g
