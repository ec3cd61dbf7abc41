"""Writes RDF Patch text."""

import re

from syncd import terms
from syncd.formats.patch_events import Prefix
from syncd.formats.patch_writer import PatchWriter
from syncd.terms import Row

_WORD = re.compile(r"(?!true|false)[A-Za-z]+")


class RDFChangesWriterText(PatchWriter):
    """Writes one row a line to a text stream, which should be UTF-8."""

    def _encode_marker(self, code: str) -> str:
        return f"{code} .\n"

    def _encode_header(self, field: str, value: str) -> str:
        return f"H {field if _WORD.fullmatch(field) else terms.format_literal(field)} {value} .\n"

    def _encode_prefix(self, prefix: Prefix) -> str:
        name, graph = terms.format_literal(prefix.name), prefix.graph and f" {prefix.graph}"
        if prefix.iri is None:
            return f"PD {name}{graph} .\n"
        return f"PA {name} {terms.format_literal(prefix.iri)}{graph} .\n"

    def _encode_rows(self, rows: list[Row]) -> str:
        return "".join(
            [
                f"{op} {s} {p} {o} {g} .\n" if g else f"{op} {s} {p} {o} .\n"
                for op, s, p, o, g in rows
            ]
        )
