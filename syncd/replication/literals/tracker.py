"""Extends a batch so that a value stays until the log has deleted its last lexical form."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal, Protocol

from syncd.errors import Refused, truncate_text
from syncd.filesystem.external_sort import split_batches
from syncd.formats.packed_rows import BLOCK_ROWS
from syncd.formats.sparql_update import NetChanges
from syncd.replication import literal_styles as styles
from syncd.replication.batch import Batch
from syncd.replication.literals.lookups import find_stored_values
from syncd.replication.literals.notes import FormNotes, ValueId
from syncd.replication.prefilled_graphs import is_prefilled
from syncd.replication.value_conflicts import may_have_lexical_variants
from syncd.stores.base import Store
from syncd.terms import Row
from syncd.terms.lexical_forms import UNKNOWN_FORM, FormSet, NetEffect
from syncd.terms.literal_values import LiteralMerging, format_literal, get_value_key, parse_literal
from syncd.terms.style_detection import detect_style

LiteralEquality = Literal["term", "value"]


class FormHistory(Protocol):
    """Reads the log up to the cursor, for forms that cannot be inferred from the store."""

    has_snapshot: bool
    """Whether the `snapshot` setting supplies the data that precedes the log."""
    is_complete: bool
    """Whether the last read covered all of the replica's data."""

    def list_styles(self) -> list[tuple[str, str, str | None]]:
        """Return each distinct predicate, partition and style that the log has added, in order."""

    def list_forms(self) -> Iterator[tuple[ValueId, FormSet]]:
        """Yield each value that the log holds, with its forms."""

    def read_forms(self, noted: Mapping[ValueId, FormSet]) -> dict[ValueId, FormSet]:
        """Return the log's forms of the values in `noted`, or raise `DataError` if unknown."""

    def close(self) -> None:
        """Release the log and any temporary files."""


@dataclass
class WritePlan:
    """What to write for one batch, given the store's state at the batch's start."""

    changes: NetChanges
    """The batch's net effect, with the surviving forms and the changes to notes."""
    note_changes: NetChanges = field(default_factory=lambda: NetChanges([], []))
    early_notes: list[Row] = field(default_factory=list)
    """Those inserts that must not be lost if a delete of the same value is applied."""
    form_sets: dict[ValueId, FormSet] = field(default_factory=dict)


@dataclass
class LiteralTracker:
    """Tracks the lexical forms of values that a store merges.

    Without `is_durable`, changed notes are kept in memory and not in the store.
    """

    store: Store
    notes: FormNotes | None = None
    is_durable: bool = False
    equality: LiteralEquality = "term"
    allow_lossy_values: bool = False
    form_history: FormHistory | None = None
    _unsaved_form_sets: dict[ValueId, FormSet] = field(default_factory=dict)

    @property
    def merging(self) -> LiteralMerging:
        """Which literals have forms to track."""
        return self.store.dialect.merging if self.equality == "term" else LiteralMerging.NONE

    def check_values(self, rows: list[Row]) -> None:
        """Raise `Refused` for a value that the store would alter, unless that is allowed."""
        dialect = self.store.dialect
        for term, loss in () if self.allow_lossy_values else dialect.find_lossy_values(rows):
            raise Refused(
                f"{dialect.title} cannot store the value {truncate_text(term, 160)}: "
                f"it would {loss}; "
                "allow-lossy-values accepts the loss",
                code="lossy-value",
            )

    def scan_styles(self, batch: Batch) -> list[tuple[str, str, str | None]]:
        """Return each distinct predicate, partition and style that `batch` adds, in order."""
        if batch.literal_styles is None:
            merging = self.merging
            objects = (
                (p, o)
                for entry in (batch.entries if merging is not LiteralMerging.NONE else ())
                for op, _, p, o, _ in entry.rows
                if o[-1] == ">" and op == "A" and (o[0] == '"' or o[1] == "<")
            )
            detected = {
                (p, detect_style(o, merging)): None
                for block in split_batches(objects, BLOCK_ROWS)
                for p, o in dict.fromkeys(block)
            }
            batch.literal_styles = [(p, *style) for p, style in detected if style]
        return batch.literal_styles

    def update_styles(self, batch: Batch, old_table: styles.StyleTable) -> styles.StyleTable:
        """Return the table for the cursor record at the end of `batch`."""
        table = {partition: dict(hashes) for partition, hashes in old_table.items()}
        for predicate, partition, style in self.scan_styles(batch):
            styles.record_style(table, predicate, partition, style)
        return table

    def plan_batch(
        self,
        batch: Batch,
        old_table: styles.StyleTable,
        table: styles.StyleTable,
        prefilled_graphs: Collection[str],
        is_history_incomplete: bool,
    ) -> WritePlan:
        """Return the plan. It queries the store only for predicates with mixed styles."""
        if self.allow_lossy_values:
            blocks = split_batches(batch.changes.inserts, BLOCK_ROWS)
            lossy_values = chain.from_iterable(map(self.store.dialect.find_lossy_values, blocks))
            batch.lossy_value_count = sum(1 for _ in lossy_values)
        plan = WritePlan(batch.changes)
        if styles.has_mixed_styles(table) and (histories := self._group_rows(batch, table)):
            self._apply_histories(
                plan, histories, old_table, table, prefilled_graphs, is_history_incomplete
            )
        return plan

    def confirm_plan(self, plan: WritePlan) -> None:
        """Record that the store has applied `plan`."""
        for value_id, forms in () if self.is_durable else plan.form_sets.items():
            if forms.added or self.notes:
                self._unsaved_form_sets[value_id] = forms
            else:
                self._unsaved_form_sets.pop(value_id, None)

    def build_note_deletes(self, rows: list[Row], table: styles.StyleTable) -> list[Row]:
        """Return the rows that delete all notes on the values of `rows`."""
        if not (self.notes and styles.has_mixed_styles(table)):
            return []
        value_ids = {ValueId(s, p, get_value_key(o, self.merging), g) for _, s, p, o, g in rows}
        return [
            row
            for value_id, forms in self.notes.read_forms(value_ids).items()
            for row in self.notes.build_changes(value_id, forms, FormSet()).deletes
        ]

    def has_present_form(self, row: Row) -> bool:
        """Return whether a note shows that the log holds some form of the value of `row`."""
        _, s, p, o, g = row
        if not (self.notes and (value := parse_literal(o, self.merging))):
            return False
        form_sets = self.notes.read_forms([ValueId(s, p, value.key, g)])
        return any(forms.present for forms in form_sets.values())

    def requires_note(self, table: styles.StyleTable, value_id: ValueId, forms: FormSet) -> bool:
        """Return whether `forms` differ from what `table` implies for a value without a note."""
        return bool(forms.deleted) or not self._are_default(table, value_id, forms.added)

    def _group_rows(self, batch: Batch, table: styles.StyleTable) -> dict[ValueId, list[NetEffect]]:
        """Return the transactions' effects on each value of a predicate with mixed styles."""
        merging, predicates = self.merging, styles.MixedPredicates(table)
        histories: defaultdict[ValueId, list[NetEffect]] = defaultdict(list)
        for entry in batch.entries:
            effects: defaultdict[ValueId, NetEffect] = defaultdict(NetEffect)
            for op, s, p, o, g in entry.rows:
                value = (
                    parse_literal(o, merging)
                    if predicates[p] and may_have_lexical_variants(o)
                    else None
                )
                if value and value.partition in predicates[p]:
                    effects[ValueId(s, p, value.key, g)].add_row(op, o)
            for value_id, effect in effects.items():
                histories[value_id].append(effect)
        return histories

    def _apply_histories(
        self,
        plan: WritePlan,
        histories: dict[ValueId, list[NetEffect]],
        old_table: styles.StyleTable,
        table: styles.StyleTable,
        prefilled_graphs: Collection[str],
        is_history_incomplete: bool,
    ) -> None:
        noted = self._read_notes(histories)
        tracked = {
            value_id: history
            for value_id, history in histories.items()
            if value_id in noted
            or not self._are_default(table, value_id, _get_added_forms(history))
        }
        initial_forms = noted | self._infer_unnoted_forms(
            {value_id: tracked[value_id] for value_id in tracked.keys() - noted.keys()},
            old_table,
            prefilled_graphs if self.form_history else (),
            is_history_incomplete,
        )
        initial_forms |= self._resolve_unknown_forms(initial_forms, tracked)
        deletes, inserts = map(list, plan.changes)
        note_deletes, note_inserts = list[Row](), list[Row]()
        plan.note_changes = NetChanges(note_deletes, note_inserts)
        for value_id, history in tracked.items():
            s, p, _, g = value_id
            old = noted.get(value_id, FormSet())
            initial = initial_forms.get(value_id, old)
            forms = FormSet(set(initial.added), set(initial.deleted))
            for effect in history:
                forms.apply_effect(effect)
            deleted_forms = {form for effect in history for form in effect.deletes}
            if deleted_forms:
                deletes += [("D", s, p, form, g) for form in sorted(deleted_forms)]
                inserts += [("A", s, p, form, g) for form in sorted(forms.present)]
            if not self.requires_note(table, value_id, forms):
                forms = FormSet()
            plan.form_sets[value_id] = forms
            if self.notes and self.is_durable:
                changes = self.notes.build_changes(value_id, old, forms)
                note_deletes += changes.deletes
                note_inserts += changes.inserts
                plan.early_notes += changes.inserts if deleted_forms else []
        # Notes are inserted before their data and deleted after it, in case only part is applied.
        plan.changes = NetChanges(
            [*dict.fromkeys(deletes), *note_deletes],
            [*note_inserts, *dict.fromkeys(inserts)],
        )

    def _resolve_unknown_forms(
        self, form_sets: dict[ValueId, FormSet], histories: dict[ValueId, list[NetEffect]]
    ) -> dict[ValueId, FormSet]:
        """Only a delete depends on the earlier forms, so only a delete costs a read of the log."""
        unknown = {
            value_id: forms
            for value_id, forms in form_sets.items()
            if forms.depends_on_unknown_forms(histories[value_id])
        }
        if unknown and self.form_history:
            return self.form_history.read_forms(unknown)
        return {
            value_id: FormSet(forms.added - {UNKNOWN_FORM}, forms.deleted - {UNKNOWN_FORM})
            for value_id, forms in unknown.items()
        }

    def _read_notes(self, histories: dict[ValueId, list[NetEffect]]) -> dict[ValueId, FormSet]:
        form_sets = self.notes.read_forms(histories) if self.notes else {}
        unsaved = self._unsaved_form_sets
        form_sets |= {value_id: unsaved[value_id] for value_id in histories if value_id in unsaved}
        return {value_id: forms for value_id, forms in form_sets.items() if forms.added}

    def _infer_unnoted_forms(
        self,
        histories: dict[ValueId, list[NetEffect]],
        table: styles.StyleTable,
        prefilled_graphs: Collection[str],
        is_history_incomplete: bool,
    ) -> dict[ValueId, FormSet]:
        """A stored value that has no note has the default style, unless it predates the cursor."""
        queried_forms, inferred_forms = {}, {}
        for value_id, history in histories.items():
            added_form = min(_get_added_forms(history))
            value = parse_literal(added_form, self.merging)
            style = value and styles.get_default_style(table, value_id.p, value.partition)
            default_form = style and format_literal(value_id.key, style, self.merging)
            is_deleted_first = history[0].deletes - history[0].added
            if is_prefilled(value_id.g, prefilled_graphs) and not is_deleted_first:
                queried_forms[value_id] = default_form or added_form
                inferred_forms[value_id] = FormSet({UNKNOWN_FORM})
                if is_history_incomplete and (deleted_form := history[0].first_delete):
                    # Deleting and adding a form shows in which form the store had the value.
                    inferred_forms[value_id].added.add(deleted_form)
                    inferred_forms[value_id].allow_unknown_forms()
            elif default_form:
                queried_forms[value_id] = default_form
                inferred_forms[value_id] = FormSet({default_form})
        if not (queried_forms and self.store.exists()):
            return {}
        stored_ids = find_stored_values(self.store, queried_forms)
        return {value_id: inferred_forms[value_id] for value_id in stored_ids}

    def _are_default(self, table: styles.StyleTable, value_id: ValueId, forms: set[str]) -> bool:
        return all(
            form != UNKNOWN_FORM
            and (value := parse_literal(form, self.merging))
            and value.style
            and value.style == styles.get_default_style(table, value_id.p, value.partition)
            for form in forms
        )


def _get_added_forms(history: list[NetEffect]) -> set[str]:
    return {form for effect in history for form in effect.added}
