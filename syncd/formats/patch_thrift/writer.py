"""Writes binary patches: concatenated Thrift rows in the compact protocol."""

from functools import lru_cache

from thrift.protocol.fastbinary import encode_compact

from syncd import terms
from syncd.errors import DataError
from syncd.formats.patch_events import Prefix
from syncd.formats.patch_thrift.schema import MARKERS, MAX_NESTING, ROW, Struct
from syncd.formats.patch_writer import PatchWriter
from syncd.terms import Row


class RDFChangesWriterBinary(PatchWriter):
    """Writes Jena's binary syntax (`.trp`) to a binary stream."""

    def _encode_marker(self, code: str) -> bytes:
        return _encode_row(marker=MARKERS.index(code))

    def _encode_header(self, field: str, value: str) -> bytes:
        return _encode_row(header=_build_struct(name=field, term=_build_term(value)))

    def _encode_prefix(self, prefix: Prefix) -> bytes:
        graph = _build_term(prefix.graph) if prefix.graph else None
        struct = _build_struct(g=graph, name=prefix.name, text=prefix.iri)
        return (
            _encode_row(delete_prefix=struct)
            if prefix.iri is None
            else _encode_row(add_prefix=struct)
        )

    def _encode_rows(self, rows: list[Row]) -> bytes:
        term = lru_cache(maxsize=None)(_build_term)
        quad = Struct()
        rows_by_op = {"A": _build_struct(add=quad), "D": _build_struct(delete=quad)}
        encoded = []
        for op, s, p, o, g in rows:
            quad.s, quad.p, quad.o, quad.g = term(s), term(p), term(o), term(g) if g else None
            encoded.append(encode_compact(rows_by_op[op], ROW))
        return b"".join(encoded)


def _build_term(text: str, depth: int = 0) -> Struct:
    term, inner = Struct(), Struct()
    if terms.is_literal(text):
        inner.text, datatype, language, direction = terms.parse_literal(text)
        inner.datatype = terms.parse_iri(datatype) if datatype else None
        inner.language, inner.direction = language or None, direction or None
        term.literal = inner
    elif terms.is_blank(text):
        inner.text, term.blank = terms.parse_blank_label(text), inner
    elif terms.is_triple_term(text):
        if depth == MAX_NESTING:
            raise DataError(
                f"triple terms nest deeper than the binary syntax's limit of {MAX_NESTING}",
                code="input-limit-exceeded",
                hint="Write the patch as text.",
            )
        inner.s, inner.p, inner.o = (
            _build_term(part, depth + 1) for part in terms.parse_triple_term(text)
        )
        term.triple = inner
    else:
        inner.text, term.iri = terms.parse_iri(text), inner
    return term


def _build_struct(**fields: object) -> Struct:
    struct = Struct()
    vars(struct).update(fields)
    return struct


def _encode_row(**fields: object) -> bytes:
    encoded: bytes = encode_compact(_build_struct(**fields), ROW)
    return encoded
