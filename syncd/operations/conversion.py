"""Converts a patch or a dump to another syntax, incrementally."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import TextIO, cast

from syncd import event_log, terms
from syncd.changes.base import RDFChanges
from syncd.changes.transactional import TransactionalChanges
from syncd.errors import DataError
from syncd.formats.patch_events import Event, ParseFailure
from syncd.formats.registry import build_parse_error
from syncd.formats.sparql_update import RDFChangesWriteUpdate
from syncd.formats.transactions import EndOfInputMode, read_transactions
from syncd.replication.content_scopes import LABELS_KEPT, format_scope_quad
from syncd.replication.sparql.row_mapper import RowMapper
from syncd.terms import Row
from syncd.transforms.base import Transformer

_ROWS_IN_MEMORY = 20_000


@dataclass
class RowMappingOptions:
    """What a pipeline does to rows before they reach the store."""

    skolem_base: str | None
    state_graph: str
    default_graph: str | None = None
    transformers: Sequence[Transformer] = ()
    unrecorded_scope: str = ""
    """The dump's content scope, until the quad that records it has been written."""


def drop_bad_rows(events: Iterable[Event], source: str) -> Iterator[Event]:
    """Yield `events` without their invalid rows, which are logged."""
    for event in events:
        if event[0] == "BAD" and not (failure := event[1]).structural:
            event_log.warning(
                "left_out", source=source, line=failure.line, cause=failure.cause, text=failure.text
            )
        else:
            yield event


def write_update(
    events: Iterable[Event], source: str, output: TextIO, skolem_base: str | None
) -> None:
    """Write the committed transactions. A large one is spooled until its TC."""
    pending_rows: list[Row] = []
    with SpooledTemporaryFile(2**20, "w+", encoding="utf-8", newline="") as spool:
        output_writer = RDFChangesWriteUpdate(output, skolem_base=skolem_base)
        spool_writer = RDFChangesWriteUpdate(cast(TextIO, spool), skolem_base=skolem_base)
        is_spooled = False

        def extract_rows() -> Iterator[Event]:
            nonlocal pending_rows, is_spooled
            for event in events:
                if event[0] == "COMMITTED":
                    output_writer.write_transactions(event[1])
                    continue
                if event[0] == "TRANSACTIONS":
                    output_writer.write_transactions([transaction.rows for transaction in event[1]])
                    continue
                if event[0] == "ROWS":
                    pending_rows += event[1]
                    if len(pending_rows) > _ROWS_IN_MEMORY:
                        spool_writer.on_commit(pending_rows)
                        pending_rows, is_spooled = [], True
                    event = ("ROWS", [], event[2], event[3])
                yield event

        for transaction in read_transactions(extract_rows(), source, EndOfInputMode.QUIET):
            if transaction.structural_error or (transaction.bad_rows and not transaction.aborted):
                raise _build_row_error(
                    transaction.structural_error or transaction.bad_rows[0], source
                )
            if not transaction.aborted:
                if is_spooled:
                    spool.seek(0)
                    shutil.copyfileobj(spool, output)
                output_writer.on_commit(pending_rows)
            if is_spooled:
                spool.seek(0)
                spool.truncate()
            pending_rows, is_spooled = [], False


def write_nquads(
    events: Iterable[Event], source: str, output: TextIO, mapping: RowMappingOptions
) -> None:
    """Write a dump's quads as a snapshot load would store them."""
    chain: RDFChanges = _NQuadsSink(output, mapping)
    for transformer in reversed(mapping.transformers):
        chain = transformer(chain)
    with chain:
        for kind, value, _, _ in events:
            if kind == "BAD":
                raise _build_row_error(value, source)
            if kind == "ROWS":
                chain.txn_begin()
                chain.rows(value)
                chain.txn_commit()


class _NQuadsSink(TransactionalChanges):
    def __init__(self, output: TextIO, mapping: RowMappingOptions) -> None:
        super().__init__()
        self._output = output
        self._mapping = mapping
        self._mapper = RowMapper(mapping.skolem_base, mapping.state_graph, mapping.default_graph)
        self._state_graph = terms.format_iri(mapping.state_graph)
        self._needs_label_marker = mapping.skolem_base is None

    def on_commit(self, rows: list[Row]) -> None:
        if [1 for row in rows if row[0] == "D"]:
            hint = "Load the dump as the pipeline's snapshot instead."
            raise DataError(
                "a transformer deletes quads, which N-Quads cannot represent",
                code="bulk-load-unsupported",
                hint=hint,
            )
        rows, has_blank_nodes, _ = self._mapper.map_rows(rows)
        lines = [f"{s} {p} {o} {g} .\n" if g else f"{s} {p} {o} .\n" for _, s, p, o, g in rows]
        scope = self._mapping.unrecorded_scope
        if scope and has_blank_nodes and any(scope in line for line in lines):
            lines.append(format_scope_quad(scope, self._state_graph))
            self._mapping.unrecorded_scope = ""
        if self._needs_label_marker and has_blank_nodes:
            lines.append(f"{' '.join(LABELS_KEPT)} {self._state_graph} .\n")
            self._needs_label_marker = False
        self._output.write("".join(lines))


def _build_row_error(failure: ParseFailure, source: str) -> DataError:
    advice = "" if failure.structural else " To reject invalid rows, add --ignore-bad-tuples."
    return build_parse_error(failure, source, f"Correct the row.{advice}")
