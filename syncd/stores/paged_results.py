"""Reads every solution of a SPARQL pattern, also from a store that limits result sizes."""

from collections.abc import Iterator
from tempfile import TemporaryFile

from pyoxigraph import Literal, QueryResultsFormat, QuerySolutions, parse_query_results

from syncd import terms
from syncd.errors import RequestTooLargeError
from syncd.stores.base import JSON_RESULTS, Store

_PAGE_SIZE = 5000

Solution = dict[str, str]


def wrap_in_graph(store: Store, graph: str, pattern: str) -> str:
    """Return `pattern` restricted to `graph`, which is "" for the default graph."""
    graph = graph or store.dialect.default_graph_name or ""
    return f"GRAPH {graph} {{ {pattern} }}" if graph else f"{{ {pattern} }}"


def select_all(store: Store, pattern: str, variables: str) -> list[Solution]:
    """Return the solutions of `pattern`, in pages if the store truncates the result."""
    try:
        return store.select(f"SELECT {variables} WHERE {{ {pattern} }}")
    except RequestTooLargeError:
        return list(_select_pages(store, pattern, variables))


def stream_solutions(store: Store, pattern: str, variables: str) -> Iterator[Solution]:
    """Yield the solutions of `pattern` in constant memory. A solution may be yielded twice."""
    try:
        with TemporaryFile() as spool:
            spool.writelines(store.query(f"SELECT {variables} WHERE {{ {pattern} }}", JSON_RESULTS))
            spool.seek(0)
            solutions = parse_query_results(spool, QueryResultsFormat.JSON)
            assert isinstance(solutions, QuerySolutions)
            names = [variable.value for variable in solutions.variables]
            for solution in solutions:
                pairs = zip(names, solution, strict=True)
                yield {name: _format_term(term) for name, term in pairs if term is not None}
    except (RequestTooLargeError, SyntaxError):  # The parser rejects IRIs that some stores accept.
        yield from _select_pages(store, pattern, variables)


def _format_term(term: object) -> str:
    if isinstance(term, Literal):
        return terms.format_literal(term.value, terms.format_unchecked_iri(term.datatype.value))
    return str(term)


def _select_pages(store: Store, pattern: str, variables: str) -> Iterator[Solution]:
    # Virtuoso refuses an OFFSET beyond 10,000 unless ORDER BY is in a subquery.
    query = (
        f"SELECT * WHERE {{ {{ SELECT {variables} WHERE {{ {pattern} }} ORDER BY {variables} }} }}"
    )
    offset, page_size = 0, _PAGE_SIZE
    while True:
        try:
            page = store.select(f"{query} LIMIT {page_size} OFFSET {offset}")
        except RequestTooLargeError:
            if page_size == 1:
                raise
            page_size //= 2
            continue
        if not page:
            return
        yield from page
        offset += len(page)
