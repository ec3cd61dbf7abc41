"""Isolates the cause of a failed commit: the store, the batch size, a transaction or a row."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from syncd.errors import (
    InvalidTransactionError,
    OutcomeUnknown,
    Refused,
    RequestTooLargeError,
    SyncdError,
)
from syncd.filesystem.external_sort import split_batches
from syncd.formats.sparql_update import compute_net_changes
from syncd.position import get_position_key
from syncd.remedies import SetOption
from syncd.replication.batch import Batch, BatchEntry
from syncd.replication.literals.stages import split_into_stages
from syncd.replication.row_lines import MAX_SEARCHED_ROWS, find_row_lines
from syncd.replication.sparql.committer import Committer
from syncd.replication.sparql.row_validation import RejectedRow, RejectionTypes, RowValidator
from syncd.replication.target import CommitOutcome, CommitResult, CursorUpdate, PendingCommit
from syncd.replication.transaction_reader import build_transaction_error
from syncd.state.dead_letters import DeadLetter, DeadLetterFile, format_row
from syncd.stores.bisection import bisect_on_error
from syncd.stores.failures import ConstraintViolation, StoreFailure, UnrecognisedFailure
from syncd.terms import Row

_SPLIT_TRANSACTIONS = SetOption(
    "split-transactions", purpose="To send it in several requests, which is not atomic"
)


class FailureHandler:
    """Turns a refusal or a persistent failure into a `CommitResult` or a specific error."""

    def __init__(
        self,
        committer: Committer,
        dead_letters: DeadLetterFile,
        split_transactions: bool,
        max_part_rows: int,
    ) -> None:
        self._committer = committer
        self._store = committer.store
        self._cursor = committer.cursor
        self._failures = committer.failures
        self._validator = RowValidator(committer)
        self._dead_letters = dead_letters
        self._split_transactions = split_transactions
        self._max_part_rows = max_part_rows

    def wait_for_commit(
        self, pending_commit: PendingCommit, batch: Batch, update: CursorUpdate
    ) -> CommitResult:
        """Return the result of `pending_commit`, or of handling its error."""
        try:
            try:
                try:
                    return pending_commit.wait()
                except Refused as refusal:
                    return self._handle_refusal(batch, update, refusal)
            except OutcomeUnknown as failure:
                if not self._record_failure(batch, failure):
                    raise
                return self._handle_persistent_failure(batch, update, failure)
        except InvalidTransactionError:
            # The transaction is the cause only if it fails before and after a successful write.
            if self._cursor.durable and not self._failures.was_probed(batch.entries[0]):
                return self._probe_store(batch.entries[0], update)
            raise
        finally:
            self._failures.clear_data_error()

    def _handle_refusal(self, batch: Batch, update: CursorUpdate, refusal: Refused) -> CommitResult:
        is_too_large = isinstance(refusal, RequestTooLargeError)
        if len(batch.entries) > 1:
            outcome = CommitOutcome.TOO_LARGE if is_too_large else CommitOutcome.SPLIT
            return CommitResult(outcome, split_at=len(batch.entries) // 2)
        (entry,) = batch.entries
        if self._failures.is_data_error(refusal):
            self._validator.send_empty_request()
        if is_too_large:
            # Notes on lexical forms count too, since they are sent with the data.
            row_count = sum(map(len, self._committer.plan_batch(batch, update).changes))
            if row_count > 1 and self._split_transactions:
                part_rows = min(self._max_part_rows, row_count - 1)
                return self.commit_in_parts(batch, update, part_rows, (Refused,))
            if row_count > 1:
                error = build_transaction_error(refusal, entry)
                error.remedies.append(_SPLIT_TRANSACTIONS)
                raise error
        if isinstance(refusal, ConstraintViolation) and sum(map(len, batch.changes)) > 1:
            # Bisection would reject valid rows, since half a transaction may violate a shape.
            rows = [row for row in batch.changes.inserts if row[1:4] in refusal.triples]
            if not (rows and entry.may_reject_rows):
                raise build_transaction_error(refusal, entry, bad_rows=bool(rows))
            self._dead_letter_rows(entry, [(row, refusal.what) for row in rows])
            return CommitResult(CommitOutcome.ROWS_REJECTED)
        if entry.may_reject_rows and (result := self._reject_rows(batch, update, (Refused,))):
            return result
        error = build_transaction_error(refusal, entry, bad_rows=not entry.may_reject_rows)
        if self._failures.was_probed(entry) and (line := self._find_rejected_line(batch)):
            error.where = f"{error.where}; the first rejected row is on line {line}"
        raise error

    def _find_rejected_line(self, batch: Batch) -> int | None:
        """Bisection takes up to two requests for each row, so a large transaction is exempt."""
        if sum(map(len, batch.changes)) <= MAX_SEARCHED_ROWS:
            rows = [*batch.changes.deletes, *batch.changes.inserts]
            with suppress(SyncdError):
                rejected_rows = self._validator.find_rejected_rows(rows, (Refused,))
                row_lines = find_row_lines(batch.entries[0], [row for row, _ in rejected_rows])
                return min(row_lines.values(), default=None)
        return None

    def _record_failure(self, batch: Batch, failure: OutcomeUnknown) -> bool:
        """Return whether `failure` is persistent, and may be caused by `batch`."""
        if not self._failures.is_data_error(failure) or isinstance(failure, StoreFailure):
            return False
        if self._cursor.durable:
            return self._failures.record_failure(batch)
        # Without a guard, a request may be repeated only if the store has responded to it.
        return isinstance(failure, UnrecognisedFailure)

    def _handle_persistent_failure(
        self, batch: Batch, update: CursorUpdate, failure: OutcomeUnknown
    ) -> CommitResult:
        self._validator.send_empty_request()
        if len(batch.entries) > 1:
            return CommitResult(CommitOutcome.SPLIT, split_at=len(batch.entries) // 2)
        (entry,) = batch.entries
        if not self._failures.was_probed(entry):
            return self._probe_store(entry, update)
        # `ignore-bad-tuples` is not sufficient here: it takes `skip --rows` for this transaction.
        if (
            entry.skip
            and isinstance(failure, UnrecognisedFailure)
            and (result := self._reject_rows(batch, update, (Refused, UnrecognisedFailure)))
        ):
            return result
        raise InvalidTransactionError(
            f"the transaction fails in the store on every attempt: {failure.what}",
            code="transaction-fails-persistently",
            where=entry.location,
            hint="A request with no data succeeds. If the store's log shows another cause, such "
            "as a lack of disk space or memory, correct that instead of the log.",
            bad_rows=not (self._store.dialect.rolls_back or entry.skip),
        )

    def _probe_store(self, entry: BatchEntry, update: CursorUpdate) -> CommitResult:
        """Raise unless the store can replace the cursor record, which is a real write."""
        if not self._cursor.durable:
            self._failures.record_probe(entry)
            return CommitResult(CommitOutcome.RETRY)
        record = update.guard.copy_with_new_token(writer=update.new.writer)
        result = self._committer.write_update(CursorUpdate(update.guard, record, [update.guard]))
        if result.is_applied:
            self._failures.record_probe(entry)
        return CommitResult(CommitOutcome.RETRY, result.records)

    def _reject_rows(
        self, batch: Batch, update: CursorUpdate, rejection_types: RejectionTypes
    ) -> CommitResult | None:
        """Dead-letter the rows that fail. Return `None` if they cannot be identified."""
        rows = [*batch.changes.deletes, *batch.changes.inserts]
        if rejected_rows := self._validator.find_rejected_rows(rows, rejection_types):
            self._dead_letter_rows(batch.entries[0], rejected_rows)
            return CommitResult(CommitOutcome.ROWS_REJECTED)
        # Without rollback, the refused request has already applied part of the transaction.
        if self._split_transactions or not self._store.dialect.rolls_back or len(rows) == 1:
            return self.commit_in_parts(batch, update, self._max_part_rows, rejection_types)
        return None

    def commit_in_parts(
        self, batch: Batch, update: CursorUpdate, part_rows: int, rejection_types: RejectionTypes
    ) -> CommitResult:
        """Commit one transaction in requests of at most `part_rows` rows.

        The old record stays until the end, so after a crash the whole transaction is replayed.
        Each part replaces a marker record, which confirms the part and reveals a delayed one.
        """
        committer, (entry,) = self._committer, batch.entries
        plan = committer.plan_batch(batch, update)
        markers = [update.new, update.new.copy_with_new_token()]

        def send_part(rows: list[Row]) -> CommitResult | None:
            markers.append(update.new.copy_with_new_token())
            try:
                payload = committer.build_payload(compute_net_changes(rows))
                part_update = CursorUpdate(update.guard, markers[-1], markers[:-1])
                result = committer.write_update(part_update, payload)
            except rejection_types as error:
                must_split = isinstance(error, RequestTooLargeError) and len(rows) > 1
                if entry.may_reject_rows or must_split:
                    raise
                raise build_transaction_error(error, entry, bad_rows=True) from None
            del markers[:-1]
            return result

        def reject_row(row: Row, error: SyncdError) -> None:
            self._validator.send_empty_request()
            self._dead_letter_rows(entry, [(row, error.what)])

        def send_parts() -> Iterator[CommitResult | None]:
            yield committer.write_update(CursorUpdate(update.guard, markers[-1], []))
            for stage in split_into_stages(plan, self._store.dialect, is_atomic=False):
                for part in split_batches(chain(*stage), part_rows):
                    yield from bisect_on_error(part, send_part, rejection_types, reject_row)

        for result in send_parts():
            if result and not result.is_applied:
                return result
        committer.literals.confirm_plan(plan)
        record = update.new.copy_with_new_token()
        return committer.write_update(
            update._replace(new=record, superseded=update.superseded + markers)
        )

    def _dead_letter_rows(self, entry: BatchEntry, rejected_rows: list[RejectedRow]) -> None:
        row_lines = find_row_lines(entry, [row for row, _ in rejected_rows])
        letters = [
            DeadLetter(
                "store", entry.source, row_lines.get(row, entry.line), cause, format_row(row)
            )
            for row, cause in rejected_rows
        ]
        self._dead_letters.append_letters(get_position_key(entry.position), letters)
        quads = {row[1:] for row, _ in rejected_rows}
        entry.rows = [row for row in entry.rows if row[1:] not in quads]
        entry.bad_row_count += len(rejected_rows)
