"""Computes the rows that transform one set of quads into another."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain

from syncd.diff.canonical_labels import CanonicalComponents, format_component
from syncd.diff.merged_literals import MergedLiteralFinder
from syncd.filesystem.child_process import fill_in_child_process
from syncd.filesystem.external_sort import ExternalSorter, align_batches, align_lines, decode_row
from syncd.terms import Row


class QuadDiff(ExitStack):
    """Compares sets of quad lines, matching blank nodes by structure. Close it after use.

    With `keep_old_labels`, deletes use the original labels of the old blank nodes.
    With `match_by_label`, blank nodes are matched by their labels, which the rows retain.
    `label_salt` is appended to the canonical labels.
    """

    def __init__(
        self, keep_old_labels: bool = False, match_by_label: bool = False, label_salt: str = ""
    ) -> None:
        super().__init__()
        self._label_suffix = label_salt and f"-{label_salt}"
        self._keep_old_labels = keep_old_labels
        self._match_by_label = match_by_label
        self._old_components = self.enter_context(CanonicalComponents(keep_old_labels))
        self._new_components = self.enter_context(CanonicalComponents())
        self._deletes = self.enter_context(ExternalSorter())
        self._adds = self.enter_context(ExternalSorter())
        self.deleted = self.added = self.unchanged = 0
        self.old_count = 0
        """The number of distinct old quads."""

    @property
    def new_count(self) -> int:
        """The number of distinct new quads."""
        return self.added + self.unchanged

    def compare_quads(
        self,
        old: Iterable[str],
        new: Iterable[str],
        is_sorted: bool = False,
        may_fork: bool = False,
    ) -> None:
        """Compare the quad lines `old` and `new`. With `is_sorted`, each is a sorted set.

        With `may_fork`, a child process reads `old`, which must not have opened its input yet.
        """
        if not self._match_by_label:
            old = self._old_components.extract_blank_lines(old)
            new = self._new_components.extract_blank_lines(new)
        if is_sorted:
            self._compare_lines(old, new)
        else:
            self._sort_and_compare_lines(old, new, may_fork)
        self._compare_components()

    def generate_rows(self) -> Iterator[Row]:
        """Return the rows, deletes first, since a store may merge an added and a deleted value.

        The rows of each operation are in the order of their quad lines.
        """
        deletes = (decode_row("D", line) for line in self._deletes)
        return chain(deletes, (decode_row("A", line) for line in self._adds))

    def _sort_and_compare_lines(
        self, old: Iterable[str], new: Iterable[str], may_fork: bool
    ) -> None:
        with ExternalSorter() as old_lines, ExternalSorter() as new_lines:
            sort_old = partial(_sort_lines, old, old_lines, self._old_components)
            sort_new = partial(_sort_lines, new, new_lines, self._new_components)
            if may_fork:
                with fill_in_child_process([old_lines, self._old_components.records], sort_old):
                    sort_new()
            else:
                sort_new()
                sort_old()
            self._compare_lines(old_lines, new_lines)

    def _compare_lines(self, old: Iterable[str], new: Iterable[str]) -> None:
        merged_literals = MergedLiteralFinder(self._restore_line)
        for old_batch, new_batch in align_batches(old, new):
            deleted_lines: set[str] = set()
            if old_batch != new_batch:
                old_lines = set(old_batch)
                deleted_lines = old_lines.difference(new_batch)
                self._delete_lines([line for line in old_batch if line in deleted_lines])
                self._add_lines([line for line in new_batch if line not in old_lines])
            self._count_unchanged(len(old_batch) - len(deleted_lines))
            merged_literals.add_batch(old_batch, deleted_lines)
        merged_literals.finish_property()

    def _compare_components(self) -> None:
        old_suffix = new_suffix = self._label_suffix
        if self._keep_old_labels and not self._old_components.has_canonical_labels(old_suffix):
            # Non-canonical old labels could collide with the canonical labels of a new component.
            new_suffix += f"-{secrets.token_hex(8)}"
        new_components = (component for component, _ in self._new_components)
        for component, original, is_new in align_lines(self._old_components, new_components):
            if original is None:
                self._add_lines(format_component(component, new_suffix))
            elif is_new:
                self._count_unchanged(component.count("\n"))
            elif self._keep_old_labels:
                self._delete_lines(original.split("\n"))
            else:
                self._delete_lines(format_component(component, old_suffix))
        self._old_components.close()
        self._new_components.close()

    def _add_lines(self, lines: list[str]) -> None:
        self.added += len(lines)
        self._adds.extend(lines)

    def _delete_lines(self, lines: list[str]) -> None:
        self.deleted += len(lines)
        self.old_count += len(lines)
        self._deletes.extend(lines)

    def _count_unchanged(self, line_count: int) -> None:
        self.unchanged += line_count
        self.old_count += line_count

    def _restore_line(self, line: str) -> None:
        self.unchanged -= 1
        self._add_lines([line])


def _sort_lines(
    lines: Iterable[str], sorter: ExternalSorter, components: CanonicalComponents
) -> None:
    sorter.extend(lines)
    components.finish_input()
