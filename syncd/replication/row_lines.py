"""Finds the line of a row that the store rejected. Parsed rows do not carry line numbers."""

from collections.abc import Collection
from contextlib import suppress

from syncd.filesystem.compression import COMPRESSION_SUFFIXES
from syncd.formats.patch_text.reader import read_text
from syncd.replication.batch import BatchEntry
from syncd.terms import Row

MAX_SEARCHED_ROWS = 1000
"""A larger transaction is not searched, since each rejected row may cost a search."""
_READ_SIZE_PER_LINE = 2**12


def find_row_lines(entry: BatchEntry, rows: Collection[Row]) -> dict[Row, int]:
    """Return the line of each of `rows` that `entry` has verbatim in an uncompressed text patch."""
    position = entry.position
    is_file = position and position.resume_state.get("kind") == "files"
    if (
        not (position and is_file)
        or entry.is_document
        or entry.source.endswith(COMPRESSION_SUFFIXES)
    ):
        return {}
    end_offset, end_line = position.sort_key[1], position.resume_state["line"]
    if end_line - entry.line > MAX_SEARCHED_ROWS:
        return {}
    size = min(end_offset, (end_line - entry.line + 1) * _READ_SIZE_PER_LINE)
    content = b""
    with suppress(OSError), open(entry.source, "rb") as file:
        file.seek(end_offset - size)
        content = file.read(size)
    # The graph may have been renamed, so it only decides between rows that are otherwise equal.
    rows_by_triple: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        rows_by_triple.setdefault(row[:4], []).append(row)
    row_lines: dict[Row, int] = {}
    lines = reversed(content.rstrip().split(b"\n"))
    for line_number, line in zip(range(end_line, entry.line - 1, -1), lines, strict=False):
        for kind, parsed_rows, _, _ in read_text(iter([line + b"\n"]), 0, 1):
            for parsed_row in parsed_rows if kind == "ROWS" else ():
                for row in rows_by_triple.get(parsed_row[:4], ()):
                    if row == parsed_row or row not in row_lines:
                        row_lines[row] = line_number
    return row_lines
