"""Reads a log's transactions through the transformers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from syncd.changes.base import RDFChanges, RDFChangesBase
from syncd.errors import DataError, InvalidTransactionError, SyncdError, truncate_text
from syncd.position import Position, SortKey, format_position, get_position_key, get_sort_key
from syncd.remedies import SetOption
from syncd.replication.batch import BatchEntry
from syncd.replication.cursor_record import SkipRecord
from syncd.sources.base import LogEntry, PatchSource, reaches_position, read_with_skips
from syncd.state.dead_letters import DeadLetter, DeadLetterFile
from syncd.terms import TermError
from syncd.terms.blank_nodes import build_scoper, rename_blank_nodes
from syncd.transforms.base import Transformer, TransformerState

if TYPE_CHECKING:
    from syncd.replication.provenance.tracker import Provenance
    from syncd.replication.read_limit import ReadLimit


@dataclass
class TransactionReader:
    """Validates the transactions of `log`, and sends them through `transformers`."""

    source: PatchSource
    transformers: Sequence[Transformer] = ()
    states: Sequence[TransformerState] = ()
    ignore_bad_tuples: bool = False
    global_bnode_identity: bool | None = None
    """Whether a label is valid across files. By default it is in patches, but not in documents."""
    dead_letters: DeadLetterFile = field(default_factory=DeadLetterFile)
    provenance: "Provenance | None" = None
    """Required if there are `states`."""
    read_limit: "ReadLimit | None" = None
    """Applies to new transactions, and not to a replay up to a given position."""

    def build_chain(self, sink: RDFChanges) -> RDFChanges:
        """Wrap `sink` in the transformers, and start the resulting chain."""
        for transformer in reversed(self.transformers):
            sink = transformer(sink)
        sink.start()
        return sink

    def replay_transactions(
        self,
        chain: RDFChanges,
        after: Position | None,
        skips: Mapping[str, SkipRecord],
        until: SortKey | None = None,
    ) -> Iterator[BatchEntry]:
        """Send each transaction into `chain`, then yield its entry, which has no rows yet."""
        skipped_positions = {skip.at for skip in skips.values()}
        is_at_start = format_position(after) == "start"
        # A source may hold a lock while it is read, which a stored traceback would retain.
        with closing(read_with_skips(self.source, after, skips)) as source_entries:
            entries: Iterator[LogEntry] = source_entries
            if self.read_limit and until is None:
                entries = self.read_limit.limit_entries(entries, after)
            for entry in entries:
                if entry.position is None:
                    if format_position(after) not in skipped_positions:
                        _validate_entry(entry, self.ignore_bad_tuples)
                    continue
                if is_at_start and self.provenance and entry.position.display_name != "start":
                    self.provenance.log_start.check_first_entry(entry)
                    is_at_start = False
                if until and entry.position.sort_key > until:
                    return
                after = entry.position
                yield self._replay_entry(
                    entry, after, chain, skips.get(after.key) if skips else None
                )
                if after.sort_key == until:
                    return

    def restore_states(
        self,
        position: Position | None,
        skips: Mapping[str, SkipRecord],
        applied: SortKey | None = None,
    ) -> None:
        """Bring the transformers' state to `position`, replaying the log if necessary.

        Transactions up to `applied`, by default up to `position`, get no new time.
        """
        if self.provenance:
            self.provenance.times.discard_unrecorded_times(applied or get_sort_key(position))
        skipped_keys = {key for key, skip in skips.items() if not skip.rows_only}

        def rewind_states(from_start: bool) -> Position | None:
            starts = [
                state.rewind_to_position(position, skipped_keys, from_start)
                for state in self.states
            ]
            if len({*map(get_position_key, starts)}) > 1:
                return rewind_states(from_start=True)
            return starts[0] if starts else position

        if (start := rewind_states(from_start=False)) is not None:
            with suppress(DataError):  # The stored state may belong to another log.
                if self._has_current_times() and self._replay_range(start, position, skips):
                    return
            rewind_states(from_start=True)
        from syncd.replication.provenance.log_start import RESTART_REMEDIES  # Slow to import.

        cause, remedies = "", list(RESTART_REMEDIES)
        try:
            if self._replay_range(None, position, skips):
                return
        except DataError as error:  # Its own remedies would move the cursor, which is valid.
            cause = f" ({error.what})"
            if isinstance(error, InvalidTransactionError) and error.bad_rows:
                purpose = "If this row was rejected before"
                remedies.insert(0, SetOption("ignore-bad-tuples", purpose=purpose))
                cause = f" ({error.what}, at {error.where})"
        raise DataError(
            f"the version index must be rebuilt up to {format_position(position)}, and the log no "
            f"longer contains all transactions before that position{cause}",
            code="index-rebuild-failed",
            hint="Restore the log's earlier transactions, or the state directory.",
            remedies=remedies,
        )

    def _has_current_times(self) -> bool:
        """Return false if a state used a time that the store lacks, as after a restored backup."""
        return all(
            self.provenance and self.provenance.times.find_time(position) == milliseconds
            for state in self.states
            for position, milliseconds in state.get_last_times()
        )

    def _replay_range(
        self, start: Position | None, end: Position | None, skips: Mapping[str, SkipRecord]
    ) -> bool:
        """Replay a range only to update the transformers. Return whether it reached `end`."""
        if end is None or get_position_key(start) == end.key:
            return True
        chain = self.build_chain(RDFChangesBase())
        for entry in self.replay_transactions(chain, start, skips, end.sort_key):
            start = entry.position
        chain.finish()
        return reaches_position(self.source, start, end)

    def _replay_entry(
        self, entry: LogEntry, end: Position, chain: RDFChanges, skip: SkipRecord | None
    ) -> BatchEntry:
        transaction = entry.transaction
        batch_entry = BatchEntry(
            [],
            end,
            entry.source,
            transaction.line,
            transaction.headers,
            is_transaction=entry.is_transaction,
            is_document=entry.is_document,
            may_reject_rows=self.ignore_bad_tuples or bool(skip),
            is_aborted=transaction.aborted,
            skip=skip,
        )
        is_skipped = bool(skip and not skip.rows_only)
        if not is_skipped and (transaction.structural_error or transaction.bad_rows):
            _validate_entry(entry, batch_entry.may_reject_rows or transaction.aborted)
            if not transaction.aborted:
                letters = [
                    DeadLetter("reader", entry.source, row.line, row.cause, row.text)
                    for row in transaction.bad_rows
                ]
                self.dead_letters.append_letters(end.key, letters)
                batch_entry.bad_row_count = len(letters)
        for state in self.states:
            assert self.provenance
            state.begin_transaction(end, self.provenance.create_context(entry, end))
        if not (is_skipped or transaction.aborted):
            self._scope_blank_nodes(entry)
            try:
                transaction.send_to_sink(chain, release_rows=True)
            except Exception as error:
                chain.txn_abort()
                if isinstance(error, DataError):
                    raise build_transaction_error(error, batch_entry) from error
                if isinstance(error, TermError):
                    raise InvalidTransactionError(str(error), where=batch_entry.location) from error
                raise
        for state in self.states:
            state.end_transaction()
        return batch_entry

    def _scope_blank_nodes(self, entry: LogEntry) -> None:
        is_global = self.global_bnode_identity
        if entry.is_document if is_global is None else not is_global:
            transaction = entry.transaction
            transaction.rows = rename_blank_nodes(transaction.rows, build_scoper(entry.scope))


def build_transaction_error(
    cause: SyncdError, entry: BatchEntry, bad_rows: bool = False
) -> InvalidTransactionError:
    """Return the error that halts the pipeline at `entry`, with the code of `cause`."""
    return InvalidTransactionError(
        cause.what,
        code=cause.code,
        where=entry.location,
        hint=cause.hint,
        remedies=cause.remedies,
        bad_rows=bad_rows,
    )


def _validate_entry(entry: LogEntry, ignore_bad_rows: bool) -> None:
    transaction = entry.transaction
    failures = [transaction.structural_error, *([] if ignore_bad_rows else transaction.bad_rows)]
    if failure := min(filter(None, failures), key=lambda failure: failure.line, default=None):
        text = next((row.text for row in transaction.bad_rows if row.line == failure.line), "")
        raise InvalidTransactionError(
            failure.cause,
            code=failure.code,
            where=f"{entry.source}, line {failure.line}" + (text and f": {truncate_text(text)}"),
            bad_rows=transaction.structural_error is None,
        )
