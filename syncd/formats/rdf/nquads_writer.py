"""Writes quads as N-Quads."""

import re

from syncd.terms import parse_blank_label
from syncd.terms.blank_nodes import rename_in_term

_VALID_LABEL = re.compile(r"(?!x-)\w(?:[\w.-]*[\w-])?", re.ASCII)


def format_nquads_line(s: str, p: str, o: str, g: str) -> str:
    """Return the N-Quads line for the terms `s`, `p`, `o` and `g`."""
    line = f"{s} {p} {o} {g} .\n" if g else f"{s} {p} {o} .\n"
    if "<_:" not in line:
        return line
    return (
        f"{' '.join(rename_in_term(term, _format_blank_node) for term in (s, p, o, g) if term)} .\n"
    )


def _format_blank_node(node: str) -> str:
    """Return `node` in N-Quads syntax, hex-encoding a label that N-Quads does not allow."""
    label = parse_blank_label(node)
    return f"_:{label}" if _VALID_LABEL.fullmatch(label) else f"_:x-{label.encode().hex()}"
