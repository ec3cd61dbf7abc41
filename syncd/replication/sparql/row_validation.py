"""Finds the rows that a store rejects, by requests that change nothing."""

from syncd.errors import OutcomeUnknown, Refused, SyncdError
from syncd.formats.sparql_update import compute_net_changes
from syncd.replication.sparql.committer import Committer
from syncd.stores.base import build_store_refusal_error
from syncd.stores.bisection import bisect_on_error
from syncd.stores.update_templates import ConditionalUpdate, build_validation_request
from syncd.terms import Row

_VALIDATION_BATCH_SIZE = 500
_ABSENT_GUARD: Row = ("A", "<urn:syncd:probe>", "<urn:syncd:probe>", '""', "<urn:syncd:probe>")

RejectionTypes = tuple[type[SyncdError], ...]
"""The error types for which a row may be dead-lettered."""

RejectedRow = tuple[Row, str]
"""A row, and the message of the error that it caused."""


class RowValidator:
    """Validates rows locally and, if the store rolls back a failed request, on the store."""

    def __init__(self, committer: Committer) -> None:
        self._committer = committer
        self._store = committer.store

    def find_rejected_rows(
        self, rows: list[Row], rejection_types: RejectionTypes
    ) -> list[RejectedRow]:
        """Return each of `rows` that causes one of `rejection_types`."""
        results: list[RejectedRow | None] = []
        try:
            for start in range(0, len(rows), _VALIDATION_BATCH_SIZE):
                block = rows[start : start + _VALIDATION_BATCH_SIZE]
                results += bisect_on_error(
                    block, self._validate_rows, rejection_types, self._confirm_rejection
                )
        except OutcomeUnknown as error:
            self._committer.failures.record_data_error(error)
            raise
        return [result for result in results if result]

    def send_empty_request(self) -> None:
        """Raise an error about the store if it fails a request that changes nothing."""
        try:
            if self._committer.cursor.reaches_store:
                self._store.update(build_validation_request([]))
        except Refused as refusal:
            raise build_store_refusal_error(refusal, self._store.name) from None

    def _validate_rows(self, rows: list[Row]) -> None:
        template = self._committer.template
        payload = self._committer.build_payload(compute_net_changes(rows))
        if not (self._committer.cursor.reaches_store and self._store.dialect.rolls_back):
            return
        # Stores parse templates and DATA blocks differently, so use the real one if possible.
        if template.fails_if_stale:
            self._store.update(build_validation_request(rows))
        else:
            self._store.update(
                template.build_guarded(ConditionalUpdate(_ABSENT_GUARD, [], payload, []))
            )

    def _confirm_rejection(self, row: Row, error: SyncdError) -> RejectedRow | None:
        try:
            self._committer.build_payload(compute_net_changes([row]))
        except Refused:
            return row, error.what
        self.send_empty_request()  # The store rejected the row, and may reject every request.
        return row, error.what
