"""Reduces a log's rows to the rows of its snapshot.

A store that merges lexical forms removes `055` when the log deletes `55`, and another store retains
it. The snapshot must give each the same result as the log, so it retains such a delete: first come
the quads, then those deletes, and then the forms that were added after them.

With `literal-equality: value`, any delete removes the value. If the log last deleted one form and
others remain, the snapshot ends by adding and deleting that form, which changes no other store.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

from syncd.diff.value_history import RowHistory, ValueHistory
from syncd.filesystem.external_sort import ExternalSorter, decode_row, map_last_tags, merge_lines
from syncd.terms import Row
from syncd.terms.literal_values import LiteralMerging


class SnapshotRows:
    """Collects rows in `sorter`, and yields the remaining ones in parts."""

    def __init__(self, sorter: ExternalSorter) -> None:
        self._history = RowHistory(sorter, LiteralMerging.CANONICAL)
        self._transaction_count = 0
        self.has_unmatched_deletes = False
        """Whether a quad's first row is a delete. Known once all parts have been read."""
        self.transient_quad_count = 0
        """The number of quads that the last parts add and then delete."""

    def add_rows(self, rows: list[Row]) -> None:
        """Add the next `rows` of the current transaction."""
        self._history.add_rows(rows, str(self._transaction_count))

    def end_transaction(self) -> None:
        """Begin the next transaction."""
        self._transaction_count += 1

    def split_parts(self, part_size: int) -> Iterator[list[Row]]:
        """Yield at least one part. Each has about `part_size` bytes, and one kind of operation."""
        with (
            ExternalSorter() as adds,
            ExternalSorter() as deletes,
            ExternalSorter() as later_adds,
            ExternalSorter() as transients,
        ):
            adds.extend(
                line
                for history in self._history.read_value_histories()
                for line in self._reduce_value(history, deletes, later_adds, transients)
            )
            other_adds = map(self._reduce_quads, self._history.read_quad_histories())
            # A relay log merges its snapshot by quad line, so the adds are in that order.
            all_adds = merge_lines(adds, chain.from_iterable(other_adds))
            yield from _split_lines("A", all_adds, part_size)
            for operation, sorter in zip(
                "DAAD", (deletes, later_adds, transients, transients), strict=True
            ):
                if sorter:
                    yield from _split_lines(operation, sorter, part_size)

    def _reduce_quads(self, tagged_lines: list[str]) -> list[str]:
        """Return the quad lines whose last row is an add."""
        last_tags = map_last_tags(tagged_lines)
        if "D" not in [line[-1] for line in tagged_lines]:
            return list(last_tags)
        first_tags = map_last_tags(tagged_lines[::-1])
        self.has_unmatched_deletes |= "D" in [tag[-1] for tag in first_tags.values()]
        return [line for line, tag in last_tags.items() if tag[-1] == "A"]

    def _reduce_value(
        self,
        history: ValueHistory,
        deletes: ExternalSorter,
        later_adds: ExternalSorter,
        transients: ExternalSorter,
    ) -> Iterable[str]:
        """Return the quad lines to add first, and put any others in the given sorters."""
        present: dict[str, str] = {}  # Each form in a merging store, with its last transaction.
        added: set[str] = set()  # The forms added since that store last lacked the value.
        removed: set[str] = set()  # The forms that only a merging store has removed.
        known: set[str] = set()
        value_delete = ""
        for operation, line, transaction in history:
            removed.discard(line)
            if operation == "A":
                present[line] = transaction
                added.add(line)
            else:
                self.has_unmatched_deletes |= line not in known
                present.pop(line, None)
                # A transaction's deletes are applied before its adds.
                earlier = {form for form in present if present[form] != transaction}
                if earlier and line not in added:
                    removed, value_delete = removed | earlier, line
                    present = {form: transaction for form in present if form not in earlier}
                    added = set(present)
                elif not present:
                    added.clear()
            known.add(line)
        if present and transaction not in present.values():
            transients.add(line)
            self.transient_quad_count += 1
        if not removed:
            return present
        deletes.add(value_delete)
        later_adds.extend(present)
        return removed


def _split_lines(operation: str, lines: Iterable[str], part_size: int) -> Iterator[list[Row]]:
    rows: list[Row] = []
    size = 0
    for line in lines:
        if size >= part_size:
            yield rows
            rows, size = [], 0
        rows.append(decode_row(operation, line))
        size += len(line)
    yield rows
