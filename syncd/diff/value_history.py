"""Sorts a log's rows by quad, and by value where the lexical forms of one value may interact."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from syncd.filesystem.external_sort import BATCH_SIZE, ExternalSorter, align_batches, split_batches
from syncd.terms import Row
from syncd.terms.literal_values import LiteralMerging, get_value_key

ValueHistory = Iterator[tuple[str, str, str]]
"""The operation, quad line and label of each row for one graph, subject, predicate and value."""

_TYPED_LITERAL = '"^^<'
_NUMBER_DIGITS = 12
_FILTER_SIZE = 2**23


class RowHistory:
    """Collects rows in `sorter`. Each is read either by its value or by its quad.

    Only a delete makes forms interact, so values are parsed only for a property (a graph, subject
    and predicate) with a delete of a typed literal. A hash collision merely adds a property.
    """

    def __init__(self, sorter: ExternalSorter, merging: LiteralMerging) -> None:
        self._sorter = sorter
        self._merging = merging
        self._row_count = 0
        self._property_filter = bytearray()

    def add_rows(self, rows: list[Row], label: str, may_be_undone: bool = False) -> None:
        """Add the next `rows`. With `may_be_undone`, each add may become a delete."""
        for batch in split_batches(rows, BATCH_SIZE):
            self._add_batch(batch, label, may_be_undone)

    def _add_batch(self, rows: list[Row], label: str, may_be_undone: bool) -> None:
        has_deletes = "D" in [row[0] for row in rows]
        if has_deletes:
            lines = [
                f"{g}\t{s}\t{p}\t{o}\t{number:012x}{label}{op}"
                for number, (op, s, p, o, g) in enumerate(rows, self._row_count)
            ]
        else:  # The order of adds is irrelevant.
            tag = f"{self._row_count:012x}{label}A"
            lines = [f"{g}\t{s}\t{p}\t{o}\t{tag}" for _, s, p, o, g in rows]
        self._row_count += len(rows)
        self._sorter.extend(lines)
        if has_deletes or may_be_undone:
            for line in lines:
                if (may_be_undone or line[-1] == "D") and _TYPED_LITERAL in line:
                    self._property_filter = self._property_filter or bytearray(_FILTER_SIZE)
                    self._property_filter[_hash_property(line)] = 1

    def read_value_histories(self) -> Iterator[ValueHistory]:
        """Yield the history of each value. Each must be consumed before the next is requested."""
        if not (property_filter := self._property_filter):
            return
        with ExternalSorter() as records:
            records.extend(
                self._encode_value_record(line)
                for line in self._sorter
                if _TYPED_LITERAL in line and property_filter[_hash_property(line)]
            )
            fields = (record.rsplit("\t", 3) for record in records)
            for _, group in groupby(fields, itemgetter(0, 1)):
                yield (
                    (tag[-1], f"{property_key}\t{term}", tag[_NUMBER_DIGITS:-1])
                    for property_key, _, tag, term in group
                )

    def read_quad_histories(self) -> Iterator[list[str]]:
        """Yield the other rows as sorted batches of tagged lines, with a quad's rows in one batch.

        A tag ends in the row's label and its operation.
        """
        property_filter = self._property_filter
        for lines, _ in align_batches(self._sorter, (), is_left_tagged=True):
            if property_filter:
                lines = [
                    line
                    for line in lines
                    if not (_TYPED_LITERAL in line and property_filter[_hash_property(line)])
                ]
            yield lines

    def _encode_value_record(self, tagged_line: str) -> str:
        property_key, term, tag = tagged_line.rsplit("\t", 2)
        value_key = get_value_key(term, self._merging).replace("\t", " ")
        return f"{property_key}\t{value_key}\t{tag}\t{term}"


def _hash_property(tagged_line: str) -> int:
    return hash(tagged_line.rsplit("\t", 2)[0]) % _FILTER_SIZE
