"""A read-only sequence of rows that takes a small part of the memory of a list."""

import marshal
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import overload

from syncd.terms import Row

BLOCK_ROWS = 2**14
"""marshal needs temporary memory for each object of a block."""


def pack_blocks(rows: Sequence[Row]) -> Iterator[bytes]:
    """Yield `rows` as compressed blocks of `BLOCK_ROWS` rows."""
    for start in range(0, len(rows), BLOCK_ROWS):
        yield zlib.compress(marshal.dumps(list(rows[start : start + BLOCK_ROWS])), 1)


def unpack_block(block: bytes) -> list[Row]:
    """Return the rows of a block from `pack_blocks`."""
    rows: list[Row] = marshal.loads(zlib.decompress(block))
    return rows


class PackedRows(Sequence[Row]):
    """A compressed copy of `rows`. Each index or slice decompresses the blocks that it spans."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._blocks = list(pack_blocks(rows))
        self._row_count = len(rows)
        self._unpack_block = lru_cache(1)(unpack_block)  # For consecutive short slices.

    def __len__(self) -> int:
        return self._row_count

    def __iter__(self) -> Iterator[Row]:
        return chain.from_iterable(map(unpack_block, self._blocks))

    @overload
    def __getitem__(self, index: int) -> Row: ...

    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...

    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        selected = range(self._row_count)[index]
        if isinstance(selected, int):
            return self[selected : selected + 1][0]
        if selected.step != 1:
            return list(self)[index]
        first_block, offset = divmod(selected.start, BLOCK_ROWS)
        blocks = self._blocks[first_block : -(-selected.stop // BLOCK_ROWS)]
        rows = map(self._unpack_block, blocks)
        span = next(rows) if len(blocks) == 1 else [*chain.from_iterable(rows)]
        return span[offset : offset + len(selected)]
