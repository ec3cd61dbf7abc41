"""Records the lexical forms of data that reached the store without being tracked.

That is data which release 0.1.0 applied, or which was bulk-loaded before `start-at` or a seek.
"""

from collections.abc import Iterator
from itertools import islice

from syncd import event_log
from syncd.formats.sparql_update import NetChanges
from syncd.replication import literal_styles as styles
from syncd.replication.cursor_record import CursorRecord
from syncd.replication.literals.tracker import FormHistory
from syncd.replication.sparql.committer import Committer
from syncd.replication.target import CommitOutcome, CommitResult, CursorUpdate
from syncd.terms import Row
from syncd.terms.lexical_forms import FormSet
from syncd.terms.literal_values import LiteralMerging

_VALUES_PER_REQUEST = 200
_FINAL = "final"
_INCOMPLETE = "incomplete"
"""The history was incomplete although `snapshot` was set."""
_WITHOUT_SNAPSHOT = "without-snapshot"
"""The history was incomplete, so the backfill is repeated once `snapshot` is set."""


class FormBackfill:
    """Replays the log up to the cursor, once, and writes the styles and notes that it implies."""

    def __init__(self, committer: Committer) -> None:
        self._committer = committer
        self._tracker = committer.literals

    def run_if_required(self, update: CursorUpdate) -> CommitResult | None:
        """Return `None` if `update` may be sent, or else a result that retries it."""
        record, history = update.guard, self._tracker.form_history
        if not (record.prefilled_graphs and history and self._is_required(record, history)):
            return None
        table = {partition: dict(hashes) for partition, hashes in record.literal_styles.items()}
        for predicate, partition, style in history.list_styles():
            styles.record_style(table, predicate, partition, style)
        writer = update.new.writer
        for changes in self._build_note_changes(history, table):
            new_record = record.copy_with_new_token(writer=writer)
            result = self._committer.write_update(
                CursorUpdate(record, new_record, [record]), self._committer.build_payload(changes)
            )
            if not result.is_applied:
                return CommitResult(CommitOutcome.RETRY, result.records)
            record = new_record
        incomplete_state = _INCOMPLETE if history.has_snapshot else _WITHOUT_SNAPSHOT
        state = _FINAL if history.is_complete else incomplete_state
        new_record = record.copy_with_new_token(
            writer=writer, literal_styles=table, form_backfill=state
        )
        result = self._committer.write_update(CursorUpdate(record, new_record, [record]))
        if result.is_applied:
            event_log.info("lexical_forms_backfilled", is_complete=history.is_complete)
        history.close()
        return CommitResult(CommitOutcome.RETRY, result.records)

    def _is_required(self, record: CursorRecord, history: FormHistory) -> bool:
        if self._tracker.merging is LiteralMerging.NONE:
            return False
        if record.form_backfill:
            return record.form_backfill == _WITHOUT_SNAPSHOT and history.has_snapshot
        origin = record.origin or {}
        is_bulk_loaded = (record.epoch or origin.get("start_at")) and not origin.get("snapshot")
        return bool(record.upgraded_at or is_bulk_loaded)

    def _build_note_changes(
        self, history: FormHistory, table: styles.StyleTable
    ) -> Iterator[NetChanges]:
        if not ((notes := self._tracker.notes) and styles.has_mixed_styles(table)):
            return
        predicates = styles.MixedPredicates(table)
        values = (item for item in history.list_forms() if predicates[item[0].p])
        while form_sets := dict(islice(values, _VALUES_PER_REQUEST)):
            noted, deletes, inserts = notes.read_forms(form_sets), list[Row](), list[Row]()
            for value_id, forms in form_sets.items():
                if not self._tracker.requires_note(table, value_id, forms):
                    forms = FormSet()
                elif not history.is_complete:
                    forms.allow_unknown_forms()
                if (old_forms := noted.get(value_id, FormSet())) != forms:
                    changes = notes.build_changes(value_id, old_forms, forms)
                    deletes += changes.deletes
                    inserts += changes.inserts
            if deletes or inserts:
                yield NetChanges(deletes, inserts)
