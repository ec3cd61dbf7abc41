"""The `Store` protocol, and helpers that work on any store."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Protocol, runtime_checkable

from syncd.errors import ConfigError, Refused, RequestTooLargeError
from syncd.formats.sparql_results import parse_bindings
from syncd.stores.dialects import Dialect

JSON_RESULTS = "application/sparql-results+json"


class ResultTruncatedError(RequestTooLargeError):
    """The store returned only part of a query's result."""

    code = "query-result-truncated"

    def __init__(self, store_name: str) -> None:
        hint = "Request fewer rows, or raise the store's result limit."
        super().__init__("the store truncated the result", where=store_name, hint=hint)


class Store(Protocol):
    """A SPARQL store that accepts queries and updates."""

    name: str
    """The store's URL or path, without secrets."""
    is_exclusive: bool
    """Whether only one process at a time can have the store open."""

    @property
    def dialect(self) -> Dialect:
        """The server's dialect. A remote store connects first, if it has not yet."""

    def exists(self) -> bool:
        """Return false for a directory that contains no store yet."""

    def select(self, query: str) -> list[dict[str, str]]:
        """Return every solution, as term text. A truncated result is an error."""

    def query(self, query: str, accept: str, *, inferred: bool = True) -> Iterator[bytes]:
        """Stream the result of `query` in the media type `accept`, with or without inferences."""

    def update(self, update: str) -> None:
        """Send one update request.

        Raises `Refused` or `Unavailable` if it was not applied, `OutcomeUnknown` if
        it may have been, or `ConfigError`.
        """

    def release_lock(self) -> None:
        """Release an exclusive store's lock until the next request."""

    def disconnect(self) -> None:
        """Release locks and close connections. The next use opens them again."""

    def close(self) -> None:
        """Close the store's connections or files."""


@runtime_checkable
class BulkLoadStore(Protocol):
    """The capabilities of a store in this process for writes too large for one transaction."""

    def bulk_load(self, nquads: bytes, precondition: str) -> bool:
        """Load the valid document `nquads` if the ASK query `precondition` is true; return that.

        Earlier updates are durable before the first quad is. A failure is `OutcomeUnknown`.
        """

    def hold_lock(self) -> AbstractContextManager[None]:
        """Keep other processes out between requests, so that they see all of them or none."""


@runtime_checkable
class ConcurrentQueryStore(Protocol):
    """The capability of a store in this process to evaluate queries on several cores."""

    def hold_lock(self) -> AbstractContextManager[None]:
        """Keep other processes out between requests, so that all of them see one state."""

    def query_concurrently(self, queries: list[str], accept: str) -> Iterator[Iterator[bytes]]:
        """Yield the result of each of `queries`, which must be read before the next one."""


def build_store_refusal_error(refusal: Refused, store_name: str) -> ConfigError:
    """Return the error for the `refusal` of a request that had no data from the log."""
    hint = (
        "It refuses even a request with no data; check the dialect, and that the URL is not a "
        "read-only replica's."
    )
    return ConfigError(refusal.what, code="all-updates-rejected", where=store_name, hint=hint)


def stream_bindings(store: Store, query: str) -> Iterator[dict[str, str]]:
    """Yield the solutions of `query` as they arrive, excluding inferred triples."""
    chunks = store.query(store.dialect.protect_query(query), JSON_RESULTS, inferred=False)
    yield from parse_bindings(chunks, store.name)
