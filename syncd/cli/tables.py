"""Prints query results as a table."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from syncd import terms
from syncd.errors import escape_control_characters

_MAX_PADDED_WIDTH = 60


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print `rows` without truncating or wrapping cells, so that values can be copied."""
    lines = [[escape_control_characters(cell) for cell in row] for row in (columns, *rows)]
    widths = [
        min(max(map(cell_len, cells)), _MAX_PADDED_WIDTH) for cells in zip(*lines, strict=True)
    ]
    lines.insert(1, ["─" * width for width in widths])
    for line in lines:
        cells = zip(line, widths, strict=True)
        print("  ".join(cell + " " * (width - cell_len(cell)) for cell, width in cells).rstrip())


def abbreviate_term(term: str) -> str:
    """Return `term` without its quotes, angle brackets or datatype."""
    if terms.is_literal(term):
        parts = terms.parse_literal(term)
        return f"{parts.lexical} @{parts.language}" if parts.language else parts.lexical
    return term if terms.is_triple_term(term) else term[1:-1]
