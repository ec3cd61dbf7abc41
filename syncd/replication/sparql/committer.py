"""Sends conditional updates to a SPARQL store, and confirms each by reading the cursor."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

from syncd.background_request import overlap_request, start_request
from syncd.errors import ConfigError, Refused, SyncdError, TryLater, Unavailable
from syncd.formats.packed_rows import BLOCK_ROWS
from syncd.formats.sparql_update import NetChanges
from syncd.remedies import SetOption
from syncd.replication.batch import Batch
from syncd.replication.cursor import SparqlCursor
from syncd.replication.cursor_record import CursorRecord
from syncd.replication.literal_styles import has_mixed_styles
from syncd.replication.literals.stages import split_into_stages
from syncd.replication.literals.tracker import LiteralTracker, WritePlan
from syncd.replication.sparql.failure_history import FailureHistory
from syncd.replication.sparql.write_checks import WriteChecks
from syncd.replication.target import (
    ChainLink,
    CommitOutcome,
    CommitResult,
    CursorUpdate,
    PendingCommit,
    build_missing_write_error,
)
from syncd.stores.base import Store, build_store_refusal_error
from syncd.stores.update_templates import UpdatePayload, UpdateTemplate

_EMPTY_PAYLOAD = UpdatePayload("", "")


@dataclass(slots=True)
class _Response:
    """The outcome of one request, which may be awaited more than once."""

    wait_for_request: Callable[[], None] | None
    error: SyncdError | None = None

    def wait_for_success(self) -> bool:
        """Return false after `error`. Raise an error after which the cursor must not be read."""
        wait_for_request, self.wait_for_request = self.wait_for_request, None
        try:
            if wait_for_request:
                wait_for_request()
        except SyncdError as error:
            must_wait = isinstance(error, TryLater) and error.retry_after
            if must_wait or isinstance(error, Unavailable | ConfigError):
                raise
            self.error = error
        return self.error is None


@dataclass
class Committer:
    """Writes data and cursor records together. An error means that the guard is still present."""

    store: Store
    cursor: SparqlCursor
    write_checks: WriteChecks
    literals: LiteralTracker
    native_blank_nodes: bool = False
    print_update: Callable[[str], None] | None = None
    failures: FailureHistory = field(default_factory=FailureHistory)

    @cached_property
    def template(self) -> UpdateTemplate:
        """The update template for the store's dialect. It may query the server."""
        dialect = self.store.dialect
        if not self.native_blank_nodes:
            return dialect.template
        if dialect.native_template is None:
            raise ConfigError(
                f"blank-nodes: native requires Fuseki, but the store is {dialect.title}",
                code="native-blank-nodes-unsupported",
                where=self.store.name,
                remedies=[SetOption("blank-nodes", "skolem", purpose="To store them as IRIs")],
            )
        return dialect.native_template

    def build_payload(self, changes: NetChanges) -> UpdatePayload:
        """Serialise `changes`. Raise `Refused` for a row that the store cannot hold."""
        for rows in changes:
            for start in range(0, len(rows), BLOCK_ROWS):  # A check may copy the text of its rows.
                block = list(rows[start : start + BLOCK_ROWS])
                self.store.dialect.check_storable(block)
                self.literals.check_values(block)
        return self.template.build_payload(self.store.dialect.adapt_changes(changes))

    def plan_batch(self, batch: Batch, update: CursorUpdate) -> WritePlan:
        """Return the changes of `batch`, extended by those that its lexical forms require."""
        guard = update.guard
        return self.literals.plan_batch(
            batch,
            guard.literal_styles,
            update.new.literal_styles,
            guard.prefilled_graphs,
            guard.is_form_history_incomplete,
        )

    def submit_plan(
        self,
        update: CursorUpdate,
        plan: WritePlan,
        payload: UpdatePayload | None = None,
        in_background: bool = False,
    ) -> PendingCommit:
        """Send `plan`, in several requests if one would give a wrong result.

        `payload` is `plan.changes`, if it is already serialised.
        """
        dialect = self.store.dialect
        payloads = [payload or self.build_payload(plan.changes)]
        if len(stages := split_into_stages(plan, dialect, dialect.rolls_back)) > 1:
            payloads = [*map(self.build_payload, stages)]
        markers: list[CursorRecord] = []
        for stage_payload in payloads[:-1]:
            marker = update.new.copy_with_new_token()
            stage_update = CursorUpdate(update.guard, marker, markers, is_chained=update.is_chained)
            result = self.write_update(stage_update, stage_payload)
            if not result.is_applied:
                return PendingCommit.from_result(result)
            markers = [marker]
        update = update._replace(superseded=update.superseded + markers)
        pending_commit = self.submit_update(update, payloads[-1], in_background)
        return pending_commit._replace(wait=partial(self._wait_for_plan, pending_commit, plan))

    def write_update(
        self, update: CursorUpdate, payload: UpdatePayload = _EMPTY_PAYLOAD
    ) -> CommitResult:
        """Send one request, and wait for its result."""
        return self.submit_update(update, payload, in_background=False).wait()

    def submit_update(
        self, update: CursorUpdate, payload: UpdatePayload, in_background: bool
    ) -> PendingCommit:
        """Start one request. Waiting for it reads the cursor records."""
        has_data = bool(payload.deletes or payload.inserts)
        if has_data and not self.write_checks.check_guard(update.guard, self.template):
            return PendingCommit.from_result(CommitResult(CommitOutcome.RETRY))
        request = self.cursor.prepare_request(update, payload, self.template)
        response = _Response(start_request(partial(self._send_request, request), in_background))
        link = None
        if self.cursor.durable and self.store.dialect.rolls_back:
            accepts_batch = partial(self._is_independent_of_store, update.new)
            link = ChainLink(update.new, partial(self._wait_for_success, response), accepts_batch)
        return PendingCommit(partial(self._confirm_update, update, has_data, response), link)

    def _wait_for_success(self, response: _Response, on_sent: Callable[[], None]) -> bool:
        if self.store.is_exclusive:  # It executes the request in this thread, under its lock.
            return response.wait_for_success()
        return overlap_request(response.wait_for_success, on_sent)

    def _is_independent_of_store(self, guard: CursorRecord, batch: Batch) -> bool:
        # With mixed styles the plan queries the store, whose reads may lag behind `guard`.
        return isinstance(batch.payload, UpdatePayload) and not has_mixed_styles(
            self.literals.update_styles(batch, guard.literal_styles)
        )

    def _send_request(self, request: str) -> None:
        if request:
            (self.print_update or self.store.update)(request)

    def _confirm_update(
        self, update: CursorUpdate, has_data: bool, response: _Response
    ) -> CommitResult:
        if response.wait_for_success():
            self.cursor.acknowledge_update(update)
        request_error = response.error
        # Neither a 2xx status nor a timeout shows whether the update was applied.
        records = self.cursor.read_records()
        tokens = {record.token for record in records}
        if update.new.token in tokens and tokens.isdisjoint(r.token for r in update.superseded):
            return CommitResult(CommitOutcome.APPLIED, records)
        if update.guard.token not in tokens or (update.is_chained and len(records) > 1):
            return CommitResult(CommitOutcome.RETRY, records)
        if request_error is None:
            raise build_missing_write_error(self.store.name)
        if has_data:
            self.failures.record_data_error(request_error)
        elif isinstance(request_error, Refused):
            raise build_store_refusal_error(request_error, self.store.name)
        raise request_error

    def _wait_for_plan(self, pending_commit: PendingCommit, plan: WritePlan) -> CommitResult:
        result = pending_commit.wait()
        if result.is_applied:
            self.literals.confirm_plan(plan)
        return result
