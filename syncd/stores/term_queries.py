"""Queries that show how a store interprets terms. A term that it rejects counts as absent."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

from syncd import terms
from syncd.errors import Refused
from syncd.filesystem.external_sort import decode_row, split_batches
from syncd.formats.sparql_update import format_quads, protect_backslashes
from syncd.stores.base import ResultTruncatedError, Store, stream_bindings
from syncd.stores.bisection import bisect_on_error
from syncd.stores.failures import QueryTermError
from syncd.stores.virtuoso_literals import convert_point_to_double_precision
from syncd.terms.xml_literals import XML_SUFFIX

_QUERY_BATCH_SIZE = 64
_SENTINEL_INDEX = -1

_Result = TypeVar("_Result")


def find_stored_quads(store: Store, lines: Iterable[str]) -> set[str]:
    """Return those of `lines` that the store matches under its own term equality."""
    return set(_query_in_batches(partial(_query_quads, store), lines))


def find_lexical_forms(store: Store, literals: Iterable[str]) -> dict[str, str]:
    """Map each literal to the term that Virtuoso returns for it.

    Virtuoso needs this because its quad patterns do not match floats and geometries.
    """
    # It fails to evaluate XML that is not ASCII. XML that it does not alter is compared locally.
    literals = (
        term
        for term in literals
        if not term.endswith(XML_SUFFIX) or store.dialect.describe_loss(term)
    )
    return dict(_query_in_batches(partial(_evaluate_literals, store), literals))


def _query_quads(store: Store, lines: list[str]) -> list[str]:
    default_graph = store.dialect.default_graph_name or ""
    rows = (decode_row("A", line) for line in lines)
    patterns = " UNION ".join(
        f"{{{format_quads([(op, s, p, o, g or default_graph)])} BIND({index} AS ?index) }}"
        for index, (op, s, p, o, g) in enumerate(rows)
    )
    query = f"SELECT ?index WHERE {{ {patterns} UNION {{ BIND({_SENTINEL_INDEX} AS ?index) }} }}"
    solutions = stream_bindings(store, query)
    indexes = {int(terms.parse_literal(solution["index"]).lexical) for solution in solutions}
    if _SENTINEL_INDEX not in indexes:
        raise ResultTruncatedError(store.name)
    return [lines[index] for index in indexes - {_SENTINEL_INDEX}]


def _evaluate_literals(store: Store, literals: list[str]) -> list[tuple[str, str]]:
    def format_column(index: int, term: str) -> str:
        lexical, _, datatype = convert_point_to_double_precision(term).rpartition("^^")
        value = f"STR({term})" if term.endswith(XML_SUFFIX) else f"STRDT({lexical}, {datatype})"
        return f"({value} AS ?o{index})"

    columns = " ".join(format_column(index, term) for index, term in enumerate(literals))
    return [
        (term, result + XML_SUFFIX if term.endswith(XML_SUFFIX) else result)
        for solution in stream_bindings(store, protect_backslashes(f"SELECT {columns} WHERE {{ }}"))
        for index, term in enumerate(literals)
        if (result := solution.get(f"o{index}"))
    ]


def _query_in_batches(
    run_query: Callable[[list[str]], list[_Result]], items: Iterable[str]
) -> Iterator[_Result]:
    for batch in split_batches(items, _QUERY_BATCH_SIZE):
        for results in bisect_on_error(batch, run_query, (Refused, QueryTermError), lambda *_: []):
            yield from results
