"""The change history of each quad, as lines whose tags sort in the order of application."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from syncd.changes.transactional import TransactionalChanges
from syncd.filesystem.external_sort import BATCH_SIZE
from syncd.formats.sparql_update import compute_net_changes
from syncd.terms import Row
from syncd.terms.lexical_forms import FormSet, NetEffect


class Change(NamedTuple):
    """One add or delete of a quad."""

    order: int
    """Twice its transaction's number, plus one for an add, since deletes are sent first."""
    log: int
    is_transient: bool
    """A delete of a quad that the same transaction had added."""

    @classmethod
    def from_tag(cls, tag: str) -> "Change":
        """Parse a `tag` that `build_tagged_lines` produced."""
        return cls(int(tag[:10], 16), int(tag[11:], 16), tag[10] == "T")

    @property
    def adds(self) -> bool:
        """Whether the change is an add."""
        return bool(self.order & 1)


class RowCollector(TransactionalChanges):
    """Accumulates the rows of committed transactions."""

    def __init__(self) -> None:
        super().__init__()
        self._committed_rows: list[Row] = []

    def on_commit(self, rows: list[Row]) -> None:
        """Append `rows` to the accumulated rows."""
        self._committed_rows += rows

    def take_rows(self) -> list[Row]:
        """Return the accumulated rows, and clear them."""
        rows, self._committed_rows = self._committed_rows, []
        return rows


def is_addition(tag: str) -> bool:
    """Return whether `tag` denotes an add."""
    return tag[10] == "A"


def build_tagged_lines(rows: list[Row], transaction: int, log: int = 0) -> Iterator[str]:
    """Return a tagged quad line for each net change of `rows`, the transaction's rows."""
    changes: list[tuple[str, Sequence[Row]]] = [("A", rows)]
    if "D" in [row[0] for row in rows]:
        deletes, inserts = compute_net_changes(rows)
        added = {row[1:] for row in rows if row[0] == "A"}
        transient = [row for row in deletes if row[1:] in added]
        changes = [("D", deletes), ("T", transient), ("A", inserts)]
    return chain.from_iterable(
        [f"{g}\t{s}\t{p}\t{o}\t{tag}" for _, s, p, o, g in changed_rows[start : start + BATCH_SIZE]]
        for op, changed_rows in changes
        for tag in [f"{2 * transaction + (op == 'A'):010x}{op}{log:x}"]
        for start in range(0, len(changed_rows), BATCH_SIZE)
    )


def replay_forms(history: dict[str, list[Change]], any_delete_removes: bool) -> set[str]:
    """Return the lexical forms of one value that remain, given the changes to each form."""
    effects: defaultdict[int, NetEffect] = defaultdict(NetEffect)
    for form, changes in history.items():
        for change in changes:
            if change.adds or change.is_transient:
                effects[change.order // 2].add_row("A", form)
            if not change.adds:
                effects[change.order // 2].add_row("D", form)
    forms = FormSet()
    for _, effect in sorted(effects.items()):
        if any_delete_removes and effect.deletes:
            forms = FormSet()
        forms.apply_effect(effect)
    return forms.present
