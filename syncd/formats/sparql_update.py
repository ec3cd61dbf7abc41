"""Writes rows as SPARQL Update."""

import re
from array import array
from collections.abc import Iterable, Sequence
from operator import is_not
from typing import NamedTuple, TextIO

from syncd.changes.transactional import TransactionalChanges
from syncd.errors import DataError, truncate_text
from syncd.terms import Row, parse_blank_label
from syncd.terms.blank_nodes import (
    DEFAULT_SKOLEM_BASE,
    Rename,
    build_skolemiser,
    rename_blank_nodes,
)

_ESCAPED_BACKSLASH = re.compile(r"\\\\([uU]?)")
# Some stores expand \uXXXX before parsing without counting backslashes, so after a backslash
# the letter is itself written as an escape.
_AFTER_BACKSLASH = {"": r"\\", "u": r"\\\u0075", "U": r"\\\u0055"}
_OPENINGS = {"D": "DELETE DATA {", "A": "INSERT DATA {"}
_MAX_BLOCK_ROWS = 2**16
"""More rows than this are processed in ways that take less memory."""
_SLOTS_PER_ROW = 16


class NetChanges(NamedTuple):
    """The net effect of some rows: `deletes` are applied first, then `inserts`."""

    deletes: Sequence[Row]
    inserts: Sequence[Row]


def compute_net_changes(rows: Iterable[Row]) -> NetChanges:
    """Return the last operation on each quad in `rows`."""
    rows = list(rows)
    is_large = len(rows) > _MAX_BLOCK_ROWS
    last_rows = _select_last_rows(rows) if is_large else {row[1:]: row for row in rows}.values()
    return NetChanges(
        [row for row in last_rows if row[0] == "D"], [row for row in last_rows if row[0] == "A"]
    )


def _select_last_rows(rows: list[Row]) -> list[Row]:
    """Return the last row of each quad. Only quads that share a hash slot need a dictionary key."""
    slot_count = _SLOTS_PER_ROW * len(rows)
    slots, counts = array("q", (hash(row[1:]) % slot_count for row in rows)), bytearray(slot_count)
    for slot in slots:
        counts[slot] = 2 if counts[slot] else 1
    last_indexes = {rows[index][1:]: index for index, slot in enumerate(slots) if counts[slot] > 1}
    return [
        row
        for index, row in enumerate(rows)
        if counts[slots[index]] == 1 or last_indexes[row[1:]] == index
    ]


def format_quads(rows: Sequence[Row]) -> str:
    """Serialize `rows` for a DATA block or a template, grouped by graph and subject."""
    if len(rows) > _MAX_BLOCK_ROWS:
        starts = range(0, len(rows), _MAX_BLOCK_ROWS)
        return "".join([format_quads(rows[start : start + _MAX_BLOCK_ROWS]) for start in starts])
    graphs: dict[str, list[str]] = {}
    graph = subject = None
    for _, s, p, o, g in rows:
        if g != graph:
            graph, subject = g, None
            write = graphs.setdefault(g, []).append
        if s == subject:
            write(f" ;\n {p} {o}")
        else:
            subject = s
            write(f" .\n{s} {p} {o}")
    blocks = []
    for name, parts in graphs.items():
        parts[0] = parts[0][2:]
        triples = "".join(parts)
        blocks.append(f"\nGRAPH {name} {{{triples} .\n}}" if name else f"{triples} .")
    return protect_backslashes("".join(blocks))


def protect_backslashes(text: str) -> str:
    """Escape a `u` or `U` after an escaped backslash, so that no store decodes it as Unicode."""
    if "\\" not in text:
        return text
    return _ESCAPED_BACKSLASH.sub(lambda match: _AFTER_BACKSLASH[match[1]], text)


def build_data_operations(changes: NetChanges, block_rows: int | None = None) -> list[str]:
    """Return DELETE DATA and INSERT DATA operations with at most `block_rows` rows each."""
    operations = []
    for verb, rows in (("DELETE", changes.deletes), ("INSERT", changes.inserts)):
        size = block_rows or len(rows) or 1
        for start in range(0, len(rows), size):
            block = rows[start : start + size] if block_rows else rows
            operations.append(_format_operation(verb, block))
    return operations


def _format_operation(verb: str, rows: Sequence[Row]) -> str:
    return f"{verb} DATA {{{format_quads(rows)}\n}}"


def build_blank_node_renamer(skolem_base: str | None) -> Rename:
    """Return a skolemiser for `skolem_base`, or for `None` a validator of Jena's `<_:label>`."""
    return _check_native_label if skolem_base is None else build_skolemiser(skolem_base)


def _check_native_label(node: str) -> str:
    if "\\" in node:
        label = truncate_text(parse_blank_label(node))
        raise DataError(
            f"the blank node label {label!r} cannot be written in SPARQL",
            code="blank-node-label-unwritable",
            hint="Skolemised blank nodes, the default, support any label.",
        )
    return node


class RDFChangesWriteUpdate(TransactionalChanges):
    """Writes each committed transaction's net effect as SPARQL Update text."""

    def __init__(self, out: TextIO, *, skolem_base: str | None = DEFAULT_SKOLEM_BASE) -> None:
        super().__init__()
        self._out = out
        self._rename = build_blank_node_renamer(skolem_base)
        self._had_blank_nodes = False

    def on_commit(self, rows: list[Row]) -> None:
        """Write the net effect of `rows`."""
        self.write_transactions([rows])

    def write_transactions(self, transactions: list[list[Row]]) -> None:
        """Write the net effect of each list of rows in `transactions`."""
        # Searching the text for blank nodes is far faster than searching the rows.
        text = "" if self._had_blank_nodes else _format_updates(transactions)
        if self._had_blank_nodes or ("_" in text and "<_:" in text):
            renamed = [rename_blank_nodes(rows, self._rename) for rows in transactions]
            text = _format_updates(renamed)
            self._had_blank_nodes = any(map(is_not, renamed, transactions))
        self._out.write(protect_backslashes(text))

    def finish(self) -> None:
        """Write any implicit transaction, and flush."""
        super().finish()
        self._out.flush()


def _format_updates(transactions: list[list[Row]]) -> str:
    """Return each transaction's DATA operations. Only consecutive rows are grouped, in one pass."""
    parts: list[str] = []
    write = parts.append
    for rows in transactions:
        operation = graph = subject = closing = ""
        first_part_index = len(parts)
        for op, s, p, o, g in rows:
            if op == operation and g == graph:
                write(f" ;\n {p} {o}" if s == subject else f" .\n{s} {p} {o}")
                subject = s
                continue
            if op != operation:
                if operation == "A":  # Only rows whose deletes come first are a net effect.
                    deletes, inserts = compute_net_changes(rows)
                    parts[first_part_index:] = [_format_updates([[*deletes, *inserts]])]
                    break
                closing = f"{closing}\n}} ;\nINSERT DATA {{" if operation else _OPENINGS[op]
            write(f"{closing}\nGRAPH {g} {{\n{s} {p} {o}" if g else f"{closing}\n{s} {p} {o}")
            operation, graph, subject, closing = op, g, s, " .\n}" if g else " ."
        else:
            write(closing and f"{closing}\n}} ;\n")
    return "".join(parts)
