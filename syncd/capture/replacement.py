"""Computes the rows that replace a relay log's content by that of another."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from syncd.capture.base import BOOKKEEPING_GRAPH, Capturer
from syncd.capture.dataset import create_difference, get_label_salt
from syncd.capture.relay_log import RelayLog
from syncd.terms import Row


class Replacement(NamedTuple):
    """The `rows` of a replacement. The counts exclude the bookkeeping graph."""

    rows: Iterable[Row]
    old_count: int
    new_count: int
    change_count: int


@contextmanager
def open_difference(
    old_lines: Iterable[str], new: RelayLog, capturer: Capturer
) -> Iterator[Replacement]:
    """Compare the sorted `old_lines` with the log `new`, which `capturer` has written."""
    prefix = f"{BOOKKEEPING_GRAPH}\t"
    counts = [0, 0]

    def count_lines(lines: Iterable[str], index: int) -> Iterator[str]:
        for line in lines:
            counts[index] += not line.startswith(prefix)
            yield line

    with create_difference(get_label_salt(capturer)) as difference:
        difference.compare_quads(
            count_lines(old_lines, 0), count_lines(new.read_lines(), 1), is_sorted=True
        )
        change_count = sum(row[4] != BOOKKEEPING_GRAPH for row in difference.generate_rows())
        yield Replacement(difference.generate_rows(), counts[0], counts[1], change_count)
