"""Jena's Thrift schema for patch rows, in the form that Apache Thrift's C codec takes."""

from typing import Any

from thrift.Thrift import TType

MARKERS = ("TX", "TC", "TA", "Z")
"""Indexed by their value in the enum `PatchTxn`."""

MAX_NESTING = 30
"""Thrift stops at 64 levels: four for a row with plain terms, two more for each triple term."""


class Struct:
    """Any of the schema's structs and unions. A field that is not set is `None`."""

    header: Any = None
    add: Any = None
    delete: Any = None
    add_prefix: Any = None
    delete_prefix: Any = None
    marker: Any = None
    s: Any = None
    p: Any = None
    o: Any = None
    g: Any = None
    iri: Any = None
    blank: Any = None
    literal: Any = None
    triple: Any = None
    name: Any = None
    term: Any = None
    text: Any = None
    language: Any = None
    direction: Any = None
    datatype: Any = None
    prefixed_datatype: Any = None


def _define_struct(**fields: tuple[int, int, Any]) -> list[Any]:
    by_id = {
        field_id: (field_id, kind, name, detail, None)
        for name, (field_id, kind, detail) in fields.items()
    }
    return [Struct, tuple(by_id.get(field_id) for field_id in range(max(by_id, default=0) + 1))]


def _define_string_field(field_id: int) -> tuple[int, int, Any]:
    # As bytes, because Thrift would silently replace what is not UTF-8.
    return field_id, TType.STRING, "BINARY"


def _define_struct_field(field_id: int, struct: list[Any]) -> tuple[int, int, Any]:
    return field_id, TType.STRUCT, struct


# A term is recursive, so its specification is completed last.
_TERM: list[Any] = []
_TRIPLE = {
    "s": _define_struct_field(1, _TERM),
    "p": _define_struct_field(2, _TERM),
    "o": _define_struct_field(3, _TERM),
}
_QUAD = _define_struct(**_TRIPLE, g=_define_struct_field(4, _TERM))
_LITERAL = _define_struct(
    text=_define_string_field(1),
    language=_define_string_field(2),
    datatype=_define_string_field(3),
    prefixed_datatype=_define_struct_field(4, _define_struct()),
    direction=_define_string_field(5),
)
_TERM += _define_struct(
    iri=_define_struct_field(1, _define_struct(text=_define_string_field(1))),
    blank=_define_struct_field(2, _define_struct(text=_define_string_field(1))),
    literal=_define_struct_field(3, _LITERAL),
    triple=_define_struct_field(9, _define_struct(**_TRIPLE)),
)

ROW = _define_struct(
    header=_define_struct_field(
        1, _define_struct(name=_define_string_field(1), term=_define_struct_field(2, _TERM))
    ),
    add=_define_struct_field(2, _QUAD),
    delete=_define_struct_field(3, _QUAD),
    add_prefix=_define_struct_field(
        4,
        _define_struct(
            g=_define_struct_field(1, _TERM),
            name=_define_string_field(2),
            text=_define_string_field(3),
        ),
    ),
    delete_prefix=_define_struct_field(
        5, _define_struct(g=_define_struct_field(1, _TERM), name=_define_string_field(2))
    ),
    marker=(6, TType.I32, None),
)
