"""`RDFChangesSparql`: sends transactions to a SPARQL store."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Self

from syncd.changes.queryable import QueryableChanges
from syncd.changes.transactional import TransactionalChanges
from syncd.errors import ConfigError, InvalidTransactionError, OutcomeUnknown, Refused
from syncd.http.options import is_url
from syncd.replication.batch import BatchEntry
from syncd.replication.batch_queue import BatchQueue
from syncd.replication.cursor import DEFAULT_STATE_GRAPH, MemoryCursor
from syncd.replication.cursor_record import CursorRecord
from syncd.replication.literals.tracker import LiteralEquality
from syncd.replication.sparql.connection_arguments import build_connection_options
from syncd.replication.sparql.object_lookup import find_typed_objects
from syncd.replication.sparql.row_mapper import RowMapper
from syncd.replication.sparql.target import SparqlOptions, SparqlTarget
from syncd.replication.target import CursorUpdate
from syncd.stores.base import Store
from syncd.stores.registry import open_store, resolve_store
from syncd.terms import Row
from syncd.terms.blank_nodes import DEFAULT_SKOLEM_BASE

if TYPE_CHECKING:
    from SPARQLWrapper import SPARQLWrapper


class RDFChangesSparql(TransactionalChanges, QueryableChanges):
    """Sends each transaction's net effect as one SPARQL UPDATE request.

    `target` is an endpoint's URL, a directory for the embedded store, or a `SPARQLWrapper`.
    `txn_commit` returns once the store has confirmed. It raises `Refused` or `Unavailable` if
    the transaction was not applied, and `OutcomeUnknown` if it may have been.

    With a `batch_size`, transactions are buffered until they have that many rows, or until
    `flush` or `finish`. In a `with` block, only the end of the block counts as `finish`, which
    also closes the connections. If a batch fails, all unconfirmed transactions are discarded.

    `skolem_base=None` writes native blank nodes, on Fuseki. `literal_equality` and
    `allow_lossy_values` are the pipeline settings of those names.

    For a URL, `auth` is `(user, password)` or a mapping with `user` and `password`, with
    `token`, or with `token_url`, `client_id` and `client_secret`. `tls` is a mapping with
    `ca_file`, `cert_file` and `key_file`. `timeout` is in seconds.
    """

    def __init__(
        self,
        target: str | os.PathLike[str] | SPARQLWrapper | Store,
        *,
        batch_size: int = 1,
        skolem_base: str | None = DEFAULT_SKOLEM_BASE,
        default_graph: str | None = None,
        split_transactions: bool = False,
        literal_equality: LiteralEquality = "term",
        allow_lossy_values: bool = False,
        state_graph: str = DEFAULT_STATE_GRAPH,
        auth: tuple[str, str] | Mapping[str, str] | None = None,
        tls: Mapping[str, str | os.PathLike[str]] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> None:
        super().__init__()
        if isinstance(target, str) and is_url(target):
            store = open_store(target, build_connection_options(auth, tls, headers, timeout))
        elif (auth, tls, headers, timeout) == (None, None, None, None):
            store = resolve_store(target)
        else:
            raise ConfigError(
                "auth, tls, headers and timeout require a URL as target, but target is a "
                f"{type(target).__name__} that is not an HTTP(S) URL",
                code="invalid-connection-argument",
            )
        options = SparqlOptions(
            batch_size=batch_size,
            skolem_base=skolem_base,
            default_graph=default_graph,
            split_transactions=split_transactions,
            literal_equality=literal_equality,
            allow_lossy_values=allow_lossy_values,
            state_graph=state_graph,
        )
        self._store = store
        self._cursor = MemoryCursor()
        self._target = SparqlTarget(store, self._cursor, options)
        self._sink = self._target.create_sink()
        self._row_mapper = RowMapper(skolem_base, state_graph, default_graph)
        self._queue = BatchQueue()
        self._buffered_transactions: list[list[Row]] = []
        self._context_depth = 0

    def __enter__(self) -> Self:
        self._context_depth += 1
        return super().__enter__()

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._context_depth -= 1
        super().__exit__(error_type)

    def on_commit(self, rows: list[Row]) -> None:
        """Buffer the transaction, and send each batch that is full."""
        self._sink.changes.rows(rows)
        self._sink.changes.txn_commit()
        self._sink.fill_entry(entry := BatchEntry([]))
        self._queue.add_entry(entry, self._target.get_batch_limits(None))
        if self._queue:  # At most this transaction remains buffered once those batches are sent.
            self._buffered_transactions.clear()
        self._buffered_transactions.append(rows)
        self._send_batches()

    def find_quads(
        self, keys: Collection[tuple[str, str, str]]
    ) -> Iterator[tuple[str, str, str, str]]:
        """Yield the buffered adds of `keys`, and their stored quads with typed literals."""
        for rows in self._buffered_transactions:
            yield from ((s, p, o, g) for op, s, p, o, g in rows if op == "A" and (s, p, g) in keys)
        yield from find_typed_objects(self._store, self._row_mapper, keys)

    def flush(self) -> None:
        """Send the buffered transactions."""
        self._queue.close_batch()
        self._buffered_transactions.clear()
        self._send_batches()

    def finish(self) -> None:
        """Outside a `with` block, flush and disconnect. A later transaction reconnects."""
        try:
            super().finish()
        finally:
            if not self._context_depth:
                try:
                    self.flush()
                finally:
                    self._store.disconnect()

    def _send_batches(self) -> None:
        try:
            while self._queue:
                # The records exist only in memory. They carry the literal styles between batches.
                styles = next((record.literal_styles for record in self._cursor.read_records()), {})
                self._cursor.create_record(
                    guard := CursorRecord(0, None, {}, literal_styles=styles)
                )
                batch = self._queue[0]
                update = CursorUpdate(guard, guard.copy_with_new_token(), [guard])
                result = self._target.submit_batch(batch, update, in_background=False).wait()
                self._queue.apply_result(batch, result)
        except InvalidTransactionError as error:
            self._queue.clear()
            location = self._store.name
            if self._store.dialect.rolls_back and len(self._cursor.read_records()) == 1:
                raise Refused(error.what, code=error.code, where=location) from None
            hint = "Part of the transaction may have been applied."
            raise OutcomeUnknown(error.what, code=error.code, where=location, hint=hint) from None
        except BaseException:
            self._queue.clear()
            raise
