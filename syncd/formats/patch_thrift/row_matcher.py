"""Matches the common rows of a binary patch by regular expression, which creates no structs.

A string in the compact protocol is a varint length and the bytes. The patterns delimit it by the
NUL that ends its struct instead, so each conversion verifies the length. Whatever does not match or
convert is left to Thrift's decoder.
"""

import re
from collections.abc import Callable
from contextlib import suppress

from syncd import terms
from syncd.formats.patch_events import Kind
from syncd.terms import Row

_CACHE_SIZE = 2**20
# The field headers that select a variant of the row and term unions.
_ADD = b"\x2c"
_IRI, _LITERAL = 0x1C, 0x3C

_NODE = rb"([\x1c\x2c]\x18[^\0]++)\0\0"
_DATA_ROW = re.compile(
    rb"([\x2c\x3c])\x1c%b\x1c(\x1c\x18[^\0]++)\0\0\x1c([\x1c\x2c\x3c]\x18(?s:.)[^\0]*+)\0\0"
    rb"(?:\x1c%b|)\0\0|(?s:.++)" % (_NODE, _NODE)
)
_CONTROL_ROW = re.compile(
    rb"e([\0\x02])\0|\x1c\x18(?:\x02id|(\x04)prev)\x1c(\x1c\x18[^\0]++)\0\0\0\0"
)


class TermCache(dict[bytes, str]):
    """Memoizes `convert`, up to a limit on the total size."""

    def __init__(self, convert: Callable[[bytes], str]) -> None:
        self._convert = convert
        self._size = 0

    def __missing__(self, raw: bytes) -> str:
        term = self._convert(raw)
        self._size += len(raw)
        if self._size > _CACHE_SIZE:
            self.clear()
            self._size = len(raw)
        self[raw] = term
        return term


class RowMatcher:
    """Converts valid rows that have no triple term, base direction or NUL character."""

    def __init__(self) -> None:
        self._nodes = TermCache(_convert_node)
        self._graphs = TermCache(_convert_graph)
        self._suffixes = TermCache(_convert_literal_suffix)

    def match_data_rows(self, data: bytes, index: int) -> tuple[list[Row], int]:
        """Return the consecutive data rows from `index` on, and the index after them."""
        nodes, graphs, suffixes = self._nodes, self._graphs, self._suffixes
        format_literal = terms.format_literal
        rows: list[Row] = []
        with suppress(ValueError, IndexError):
            for match in _DATA_ROW.finditer(data, index):
                op, s, p, o, g = match.groups(b"")
                if not op:
                    break
                if o[0] == _LITERAL:
                    lexical, suffix = _split_string(o, 2)
                    value = format_literal(lexical) + suffixes[suffix]
                else:
                    value = nodes[o]
                rows.append(("A" if op == _ADD else "D", nodes[s], nodes[p], value, graphs[g]))
                index = match.end()
        return rows, index

    def match_control_row(self, data: bytes, index: int) -> tuple[Kind, object, int] | None:
        """Return the kind, value and end of a TX, a TC, or an `id` or `prev` header at `index`."""
        if not (match := _CONTROL_ROW.match(data, index)):
            return None
        marker, is_previous, value = match.groups()
        if marker:
            return "TX" if marker == b"\0" else "TC", None, match.end()
        try:
            return "H", ("prev" if is_previous else "id", self._nodes[value]), match.end()
        except (ValueError, IndexError):
            return None


def _split_string(raw: bytes, index: int) -> tuple[str, bytes]:
    """Return the string whose length is at `raw[index]`, and the bytes after it."""
    length = raw[index]
    if length > 0x7F:
        length, shift = length & 0x7F, 0
        while raw[index] > 0x7F and shift < 28:
            index, shift = index + 1, shift + 7
            length |= (raw[index] & 0x7F) << shift
    end = index + 1 + length
    if end > len(raw):
        raise ValueError("the string contains a NUL character")
    return raw[index + 1 : end].decode(), raw[end:]


def _convert_node(raw: bytes) -> str:
    text, rest = _split_string(raw, 2)
    if rest:
        raise ValueError("the struct has more than one field")
    return terms.format_iri(text) if raw[0] == _IRI else terms.format_blank_node(text)


def _convert_graph(raw: bytes) -> str:
    graph = _convert_node(raw) if raw else ""
    if graph == terms.UNION_GRAPH:
        raise ValueError("the union graph is read-only")
    return "" if graph in terms.DEFAULT_GRAPHS else graph


def _convert_literal_suffix(raw: bytes) -> str:
    """Return the term text for a literal's language field (2) or datatype field (3)."""
    if not raw:
        return ""
    text, rest = _split_string(raw, 1)
    if rest or raw[0] not in b"\x18\x28":
        raise ValueError("the literal has other fields")
    if raw[0] == 0x18:
        return terms.format_literal("", language=text)[2:]
    return terms.format_literal("", terms.format_iri(text))[2:]
