"""`PackedRows` agrees with a list."""

import random

import pytest

from syncd.formats import packed_rows
from syncd.formats.packed_rows import PackedRows


@pytest.mark.parametrize("row_count", [0, 1, 4, 8, 11])
def test_iteration_indexes_and_slices_equal_those_of_a_list(row_count, monkeypatch):
    monkeypatch.setattr(packed_rows, "BLOCK_ROWS", 4)
    rows = [("A", "<urn:s>", "<urn:p>", f'"é{number}"', "") for number in range(row_count)]
    packed, rng = PackedRows(rows), random.Random(1)
    assert (len(packed), list(packed)) == (row_count, rows)
    assert [packed[index] for index in range(-row_count, row_count)] == rows * 2
    for _ in range(500):
        index = slice(*rng.choices([None, *range(-13, 14)], k=2), rng.choice([None, None, 2, -1]))
        assert packed[index] == rows[index]
    with pytest.raises(IndexError):
        packed[row_count]
