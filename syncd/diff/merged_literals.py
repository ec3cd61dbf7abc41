"""Finds the retained literals that a store may delete with an equal value, as 1.5 with 1.50."""

from collections.abc import Callable

from syncd.filesystem.external_sort import get_property_prefix, select_property_lines
from syncd.terms.literal_values import find_value_equal_literals


class MergedLiteralFinder:
    """Reads the sorted old lines of a difference, and calls `restore_line` for each such quad."""

    def __init__(self, restore_line: Callable[[str], None]) -> None:
        self._restore_line = restore_line
        self._prefix = ""
        self._retained: list[str] = []
        self._deleted: list[str] = []

    def add_batch(self, old_lines: list[str], deleted_lines: set[str]) -> None:
        """Read the next `old_lines`, of which `deleted_lines` is a subset."""
        if not old_lines:
            return
        # The first and the last property may have deletes in another batch.
        lines = [old_lines[0], old_lines[-1], *[line for line in deleted_lines if '"^^<' in line]]
        for prefix in sorted({*map(get_property_prefix, lines)}):
            if prefix != self._prefix:
                self.finish_property()
                self._prefix = prefix
            for line in select_property_lines(old_lines, prefix):
                if '"^^<' in line:
                    literals = self._deleted if line in deleted_lines else self._retained
                    literals.append(line[len(prefix) :])

    def finish_property(self) -> None:
        """Report the literals of the current property. Call this after the last batch."""
        if self._retained and self._deleted:
            for literal in find_value_equal_literals(self._retained, self._deleted):
                self._restore_line(self._prefix + literal)
        self._retained, self._deleted = [], []
