"""Runs a user's SPARQL query with SPARQLWrapper, over a store's own connection."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from SPARQLWrapper import CONSTRUCT, CSV, DESCRIBE, SELECT, QueryResult, SPARQLWrapper

from syncd.errors import Refused, Unavailable
from syncd.stores.base import JSON_RESULTS, Store

_FIRST_KEYWORD = re.compile(
    r"(?:\s|#[^\r\n]*+|(?:PREFIX|BASE)\b(?:[^<#]|#[^\r\n]*+)*+<[^>]*+>|VERSION\s*\S+"
    r"""|DEFINE\s++\S++\s++(?:"[^"]*+"|'[^']*+'|\S++))*+([a-z]*)""",
    re.IGNORECASE,
)
_SYNTAX_HINT = """Specify SELECT, ASK, CONSTRUCT or DESCRIBE, with each PREFIX that it uses.
To read the query from a file, specify - as the query and redirect standard input: - < FILE"""


class QueryResponse:
    """A store's streamed response, with the methods that `QueryResult` calls."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        first_chunk = next((chunk for chunk in chunks if chunk.strip()), b"")
        self.is_json = first_chunk.lstrip().startswith(b"{")
        self.chunks = chain([first_chunk], chunks)

    def info(self) -> dict[str, str]:
        """Return the headers that determine the conversion."""
        return {"content-type": JSON_RESULTS} if self.is_json else {}

    def read(self) -> bytes:
        """Return the rest of the body."""
        return b"".join(self.chunks)


class StoreQuery(SPARQLWrapper):
    """A `SPARQLWrapper` that queries `store`, and refuses updates.

    The base class's transport has no connection pool or TLS settings, and sends credentials to
    the target of a redirect.
    """

    def __init__(self, store: Store, query_text: str, return_format: str) -> None:
        super().__init__(store.name, returnFormat=return_format)
        self._store = store
        self.setQuery(query_text)

    def send_query(self) -> QueryResponse:
        """Send the query, and return the response before its body is read."""
        if self.isSparqlUpdateRequest():  # Virtuoso would execute it.
            raise Refused(
                f"refused the query: it is an update ({self.queryType})",
                code="query-is-update",
                hint=_SYNTAX_HINT,
            )
        try:
            return QueryResponse(self._store.query(self.queryString, self._getAcceptHeader()))
        except Refused as error:
            error.hint = error.hint or _SYNTAX_HINT
            raise

    def convert_response(self, response: QueryResponse) -> dict[str, Any]:
        """Parse a `response` in the SPARQL JSON results format."""
        result: Any = QueryResult((response, "json"))  # type: ignore[arg-type]
        try:
            return dict(result.convert())
        except ValueError:
            raise Unavailable(
                "the response is not a complete SPARQL JSON result",
                code="query-result-incomplete",
                where=self._store.name,
            ) from None

    def _parseQueryType(self, query: str) -> str | None:
        # The base class searches the whole text, literals included, in quadratic time.
        match = _FIRST_KEYWORD.match(query)
        keyword = match[1].upper() if match else ""
        keyword = "DELETE" if keyword in ("WITH", "MODIFY") else keyword
        return super()._parseQueryType(keyword) if self.pattern.fullmatch(keyword) else SELECT

    def _getAcceptHeader(self) -> str:
        if self.queryType in (CONSTRUCT, DESCRIBE):  # SPARQLWrapper has no N-Triples format.
            return "application/n-triples, text/plain;q=0.5"
        # CSV cannot represent the result of an ASK.
        fallback = f", {JSON_RESULTS};q=0.95" if self.returnFormat == CSV else ""
        return super()._getAcceptHeader() + fallback
