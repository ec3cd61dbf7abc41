"""Finds the terms that a store would silently drop or corrupt, so that they are never sent.

Each function describes the first such term in `rows`, or returns `None`.
"""

import re
from decimal import Decimal

from syncd import terms
from syncd.errors import truncate_text
from syncd.lazy_patterns import compile_lazily
from syncd.terms import Row
from syncd.terms.literal_values import INTEGER_TYPES

_MAX_VIRTUOSO_IRI_BYTES = 1880
_INTEGER = compile_lazily(r"\s*[+-]?\d+\s*")
_FLOATING_POINT = compile_lazily(r"\s*(?:[+-]?INF\s*|NaN\s*|(?![+-]?(?i:inf|nan))\S.*)", re.S)
_YEAR_FIRST = compile_lazily(r"\s*-?\d{4}.*", re.S)
_LEXICAL_PATTERNS = {
    **dict.fromkeys(INTEGER_TYPES, _INTEGER),
    **dict.fromkeys(("decimal", "time"), re.compile(r"\s*\S.*", re.S)),
    **dict.fromkeys(("double", "float"), _FLOATING_POINT),
    **dict.fromkeys(("date", "dateTime", "gYear", "gYearMonth"), _YEAR_FIRST),
    **dict.fromkeys(("duration", "dayTimeDuration"), re.compile(r"-?P\d+[YMD].*|-?PT.+")),
    "yearMonthDuration": re.compile(r"-?P(?=\d)(?:\d+Y)?(?:\d+M)?"),
}
_VIRTUOSO_PATTERNS = {
    f"^^<{terms.XSD}{name}>": pattern for name, pattern in _LEXICAL_PATTERNS.items()
}
"""Virtuoso coerces a literal that does not match: "1.5" as an integer is 1, "" is 0."""
_UNSIGNED_INT_SUFFIX = f"^^<{terms.XSD}unsignedInt>"
_UNBOUNDED_INTEGER_SUFFIXES = {
    f"^^<{terms.XSD}{name}>" for name in INTEGER_TYPES if name.lower().endswith("integer")
}
_LANG_STRING = f"^^<{terms.RDF}langString>"


def find_invalid_triple(rows: list[Row]) -> str | None:
    """Find a triple that is not valid RDF, which a SPARQL template would ignore."""
    candidates = [row for row in rows if row[1][1] == "<" or "<<( <<(" in row[3]]
    if any(op == "A" and _has_triple_subject(s, o) for op, s, _, o, _ in candidates):
        return "a triple term as a subject"
    return None


def find_unsupported_rdf4j_term(rows: list[Row]) -> str | None:
    """Find a term that RDF4J would change."""
    if any(row[3].endswith(_LANG_STRING) for row in rows):
        return "an rdf:langString with no language, which it would convert to a plain string"
    return find_invalid_triple(rows)


def find_unsupported_virtuoso_term(rows: list[Row]) -> str | None:
    """Find a term that Virtuoso would coerce, truncate or overflow."""
    for row in rows:
        lexical, _, suffix = row[3].rpartition('"')
        if (pattern := _VIRTUOSO_PATTERNS.get(suffix)) and not pattern.fullmatch(lexical, 1):
            return f"the ill-formed literal {truncate_text(row[3], 120)}, which it would coerce"
        if len(lexical) > 10 and _overflows_virtuoso_integer(lexical[1:], suffix):
            return f"the integer {truncate_text(row[3], 120)}, which would overflow"
    safe_length = _MAX_VIRTUOSO_IRI_BYTES // 4
    candidates = [
        term for row in rows for term in row if len(term) > safe_length or "<nodeID:" in term
    ]
    for term in filter(terms.is_iri, candidates):
        if term.startswith("<nodeID://"):
            return "a nodeID:// IRI, which it would convert to a blank node"
        if len(term.encode()) - 2 > _MAX_VIRTUOSO_IRI_BYTES:
            return f"an IRI of more than {_MAX_VIRTUOSO_IRI_BYTES:,} bytes, which it would truncate"
    return find_invalid_triple(rows)


def _overflows_virtuoso_integer(lexical: str, suffix: str) -> bool:
    if suffix == _UNSIGNED_INT_SUFFIX:  # It is stored as a signed 32-bit integer.
        return 2**31 <= Decimal(lexical) < 2**32
    return suffix in _UNBOUNDED_INTEGER_SUFFIXES and not -(2**63) <= Decimal(lexical) < 2**63


def _has_triple_subject(s: str, o: str) -> bool:
    if terms.is_triple_term(s):
        return True
    return terms.is_triple_term(o) and _has_triple_subject(*terms.parse_triple_term(o)[::2])
