"""Large sets of quads, as sorted lines on disk.

A quad's line is graph, subject, predicate and object separated by tabs. Term text contains no
control character, so lines sort as those tuples do, and more fields can follow after a tab.
"""

import marshal
import os
import tempfile
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby, islice, repeat
from operator import itemgetter
from typing import IO, Self, TypeVar

from syncd.filesystem.compression import zstd
from syncd.filesystem.temporary_files import discard_temporary_file, translate_write_errors
from syncd.terms import Row

RUN_SIZE = 16 * 2**20
"""Bytes of lines that are sorted in memory at a time."""
BATCH_SIZE = 256
"""Lines that are processed together, so that the loop over them runs in C."""
_MAX_BATCH_CHARACTERS = 2**20
_BLOCK_SIZE = 2**16
_LINE_OVERHEAD = 64

Run = list[tuple[int, int]]
"""The size and the offset of each block of a sorted run."""
_Item = TypeVar("_Item")


def encode_quad_lines(rows: Iterable[Row]) -> list[str]:
    """Return the quad line of each of `rows`."""
    return [f"{g}\t{s}\t{p}\t{o}" for _, s, p, o, g in rows]


def decode_row(op: str, line: str) -> Row:
    """Return the row that applies `op` to the quad line `line`."""
    g, s, p, o = line.split("\t")
    return (op, s, p, o, g)


def get_property_prefix(line: str) -> str:
    """Return the quad line `line` up to its object."""
    return line[: line.rindex("\t") + 1]


def select_property_lines(sorted_lines: list[str], prefix: str) -> list[str]:
    """Return those of `sorted_lines` that begin with `prefix`, which ends in a tab."""
    start = bisect_left(sorted_lines, prefix)
    return sorted_lines[start : bisect_left(sorted_lines, f"{prefix[:-1]}\n", start)]


def split_batches(items: Iterable[_Item], size: int) -> Iterator[list[_Item]]:
    """Yield `items` in lists of at most `size`."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def split_line_batches(lines: Iterable[str]) -> Iterator[list[str]]:
    """Yield `lines` in lists of at most BATCH_SIZE, and in shorter ones after long lines."""
    remaining, line_count = iter(lines), 1
    while batch := list(islice(remaining, line_count)):
        fitting_count = len(batch) * _MAX_BATCH_CHARACTERS // (sum(map(len, batch)) + 1) + 1
        line_count = min(fitting_count, 16 * line_count, BATCH_SIZE)
        yield batch


class ExternalSorter:
    """A sorted set of lines that spills to disk. It can be iterated repeatedly."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._size = 0
        self._file: IO[bytes] | None = None
        self._runs: list[Run] = []

    def add(self, line: str) -> None:
        """Add `line` to the set."""
        self._lines.append(line)
        self._size += len(line) + _LINE_OVERHEAD
        if self._size > RUN_SIZE:
            self._spill_run()

    def extend(self, lines: Iterable[str]) -> None:
        """Add each of `lines` to the set."""
        for batch in [lines] if isinstance(lines, list) else split_line_batches(lines):
            self._lines += batch
            self._size += sum(map(len, batch)) + _LINE_OVERHEAD * len(batch)
            if self._size > RUN_SIZE:
                self._spill_run()

    def __bool__(self) -> bool:
        return bool(self._lines or self._runs)

    def release_memory(self) -> None:
        """Write the remaining lines to disk, unless the whole set fits in memory."""
        if self._runs and self._lines:
            self._spill_run()

    def __iter__(self) -> Iterator[str]:
        self.release_memory()
        runs = [map(self._read_block, run) for run in self._runs]
        merged = _merge_runs(runs) if runs else sorted(self._lines)
        return map(itemgetter(0), groupby(merged))

    def open_file(self) -> IO[bytes]:
        """Return the temporary file, which a process that is forked later shares."""
        with translate_write_errors():
            # The file is anonymous, so it is deleted even if the process is killed.
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        return self._file

    def export_runs(self) -> list[Run]:
        """Write all lines to the file, and return their locations."""
        if self._lines:
            self._spill_run()
        return self._runs

    def import_runs(self, runs: list[Run]) -> None:
        """Add the `runs` that a forked process has exported."""
        self._runs += runs
        self.open_file().seek(0, os.SEEK_END)

    def close(self) -> None:
        """Discard the lines and delete the temporary file."""
        if self._file:
            discard_temporary_file(self._file)
        self._lines, self._size, self._file, self._runs = [], 0, None, []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _spill_run(self) -> None:
        self._lines.sort()
        run, compressor = [], zstd.ZstdCompressor(1)
        file = self.open_file()
        with translate_write_errors():
            for block in split_batches(
                self._lines, len(self._lines) * _BLOCK_SIZE // self._size + 1
            ):
                start = file.tell()
                content = compressor.compress(marshal.dumps(block, 2), compressor.FLUSH_FRAME)
                run.append((file.write(content), start))
            file.flush()
        self._runs.append(run)
        self._lines, self._size = [], 0

    def _read_block(self, extent: tuple[int, int]) -> list[str]:
        assert self._file
        block: list[str] = marshal.loads(zstd.decompress(os.pread(self._file.fileno(), *extent)))
        return block


def merge_lines(*sorted_inputs: Iterable[str]) -> Iterator[str]:
    """Return the lines of all `sorted_inputs`, in order."""
    return _merge_runs([split_line_batches(lines) for lines in sorted_inputs])


def _merge_runs(runs: Sequence[Iterator[list[str]]]) -> Iterator[str]:
    # list.sort merges sorted slices several times as fast as heapq.merge.
    batches = (sorted(chain.from_iterable(slices)) for slices in _align_runs(runs))
    return chain.from_iterable(batches)


def _align_runs(
    runs: Sequence[Iterator[list[str]]], get_key: Callable[[str], str] = str
) -> Iterator[list[list[str]]]:
    """Yield one slice of each of the sorted `runs`, for consecutive ranges of lines.

    A range ends before `get_key` of a line of the first run, or before a line of another run.
    """
    buffers: list[list[str]] = [[] for _ in runs]
    block_lengths = [1] * len(runs)
    open_indexes = set(range(len(runs)))
    bounds = [""] * len(runs)
    bound = ""
    while True:
        for index in [*open_indexes]:
            # Refilling early makes each range about half a block of every run.
            if bounds[index] == bound or 2 * len(buffers[index]) < block_lengths[index]:
                if block := next(runs[index], None):
                    buffers[index] += block
                    block_lengths[index] = len(block)
                    bounds[index] = block[-1] if index else get_key(block[-1])
                else:
                    open_indexes.remove(index)
        if not open_indexes:
            yield buffers
            return
        bound = min([bounds[index] for index in open_indexes])
        slices = []
        for buffer in buffers:
            end = bisect_left(buffer, bound)
            slices.append(buffer[:end])
            del buffer[:end]
        yield slices


def align_batches(
    left: Iterable[str], right: Iterable[str], is_left_tagged: bool = False
) -> Iterator[tuple[list[str], list[str]]]:
    """Split the sorted `left` and `right` into pairs of batches that cover the same range.

    With `is_left_tagged`, all tags of a line are in one batch, whose pair would have that line.
    """
    runs = [split_line_batches(left), split_line_batches(right)]
    for left_batch, right_batch in _align_runs(runs, _remove_tag if is_left_tagged else str):
        if left_batch or right_batch:
            yield left_batch, right_batch


def _remove_tag(tagged_line: str) -> str:
    return tagged_line.rpartition("\t")[0]


def align_lines(
    left: Iterable[tuple[str, str]], right: Iterable[str]
) -> Iterator[tuple[str, str | None, bool]]:
    """Merge-join the sorted (line, tag) pairs `left` with the sorted lines `right`.

    Yields each line, its tag in `left` or `None`, and whether it is in `right`.
    """
    right_lines = iter(right)
    right_line = next(right_lines, None)
    for line, tag in left:
        while right_line is not None and right_line < line:
            yield right_line, None, True
            right_line = next(right_lines, None)
        if right_line == line:
            yield line, tag, True
            right_line = next(right_lines, None)
        else:
            yield line, tag, False
    while right_line is not None:
        yield right_line, None, True
        right_line = next(right_lines, None)


def map_last_tags(tagged_lines: list[str]) -> dict[str, str]:
    """Map each quad line of the sorted `tagged_lines` to its last tag, in order."""
    return dict(map(str.rsplit, tagged_lines, repeat("\t"), repeat(1)))


def select_last_tags(tagged_lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Return each quad line of the sorted `tagged_lines` once, with its last tag."""
    batches = align_batches(tagged_lines, (), is_left_tagged=True)
    return chain.from_iterable(map_last_tags(batch).items() for batch, _ in batches)
