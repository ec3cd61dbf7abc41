"""Literals for which a server stores another value. `allow-lossy-values` accepts them.

Each `describe_*_loss` function returns what the server does to a term, or `None` if it keeps
the value.
"""

import re
import struct
from contextlib import suppress

from syncd import terms
from syncd.lazy_patterns import compile_lazily
from syncd.stores.virtuoso_literals import convert_point_to_double_precision, parse_short_point
from syncd.terms.geometries import GEOMETRY_SUFFIXES
from syncd.terms.literal_values import (
    BLAZEGRAPH_SECOND_DIGITS,
    INTEGER_TYPES,
    VIRTUOSO_DECIMAL_DIGITS,
    VIRTUOSO_SECOND_DIGITS,
)
from syncd.terms.xml_literals import XML_SUFFIX, canonicalize_xml_literal

_VIRTUOSO_TOTAL_DIGITS = 40
_NUMBER_TYPES = frozenset({*INTEGER_TYPES, "decimal", "double", "float"})
_XSD_PREFIX = f"^^<{terms.XSD}"
_YEAR, _TIME = r"-?\d{4,}", r"\d\d:\d\d:\d\d(?:\.\d+)?"
_TEMPORAL_PATTERNS = {
    datatype: compile_lazily(rf"{pattern}(Z|[+-]\d\d:\d\d)?")
    for datatype, pattern in {
        "dateTime": rf"{_YEAR}-\d\d-\d\dT{_TIME}",
        "date": rf"{_YEAR}-\d\d-\d\d",
        "gYearMonth": rf"{_YEAR}-\d\d",
        "gYear": _YEAR,
        "time": _TIME,
        "gMonthDay": r"--\d\d-\d\d",
        "gMonth": r"--\d\d",
        "gDay": r"---\d\d",
    }.items()
}
_FRACTION = compile_lazily(r"\.(\d*[1-9])")
_STORED_AS_TEXT_BY_VIRTUOSO = compile_lazily(
    rf"\d{{4}}-\d\d-\d\d[T ]{_TIME}(?:Z|[+-]\d\d:?\d\d)?|--.*"
)
_EMPTY_POINT = compile_lazily(r"\s*POINT\s+EMPTY\s*", re.I)
_XML_ALTERED_BY_VIRTUOSO = compile_lazily(r"&amp;\{|&#x[9AD];")
_ILL_FORMED_NUMBER_LOSS = "replace this ill-formed literal by a number"
_JAVA_ONLY_NUMBER = compile_lazily(r"[+-]NaN|.*\d[dDfF]|.*[^\x00-\x7f].*")
_DAY_TIME_DURATION = compile_lazily(r"-?P(?:\d+D)?(?:T(?:\d+H)?(?:\d+M)?(?:\d+(?:\.\d+)?S)?)?")
_OVERFLOWING_MONTH_DAY = compile_lazily(r"--(?:02-29|02-3[01]|0[469]-31|11-31)")
_BLAZEGRAPH_MAX_YEAR = 292_000_000
"""It stores an instant as a 64-bit count of milliseconds."""
_NEGATIVE_ZERO = compile_lazily(r"-[0.]+(?:[eE].*)?")


def describe_no_loss(term: str) -> str | None:
    """Return `None`, for a server that keeps every value that it accepts."""
    return None


def describe_virtuoso_loss(term: str) -> str | None:
    """Describe how Virtuoso 7.2 would alter `term`."""
    quoted, _, suffix = term.rpartition('"')
    lexical, datatype = quoted[1:].strip(), suffix[:-1].removeprefix(_XSD_PREFIX)
    if datatype == "gMonthDay" and _OVERFLOWING_MONTH_DAY.match(lexical):
        return "store a day of the next month"
    if datatype == "decimal":
        if "e" in lexical.lower() or not lexical.strip("+-."):
            return _ILL_FORMED_NUMBER_LOSS
        fraction_length = _count_fraction_digits(lexical)
        if fraction_length > VIRTUOSO_DECIMAL_DIGITS:
            return f"round it to {VIRTUOSO_DECIMAL_DIGITS} fraction digits"
        whole = lexical.partition(".")[0].lstrip("+-0")
        if fraction_length and len(whole) + fraction_length > _VIRTUOSO_TOTAL_DIGITS:
            return f"round it to at most {_VIRTUOSO_TOTAL_DIGITS} digits"
    elif pattern := _TEMPORAL_PATTERNS.get(datatype):
        if not pattern.fullmatch(lexical):
            is_kept = _STORED_AS_TEXT_BY_VIRTUOSO.fullmatch(lexical)
            return None if is_kept else "replace this ill-formed literal by a date or time"
        if _count_fraction_digits(lexical) > VIRTUOSO_SECOND_DIGITS:
            return "truncate it to microseconds"
        if lexical.startswith("-0"):
            return "return its year with three digits"
    elif datatype == "dayTimeDuration" and not _DAY_TIME_DURATION.fullmatch(lexical):
        return _ILL_FORMED_NUMBER_LOSS
    elif suffix == XML_SUFFIX and "&" in lexical:
        if _XML_ALTERED_BY_VIRTUOSO.search(canonicalize_xml_literal(term)):
            return "unescape its &amp;{ or its references to white space"
    elif suffix in GEOMETRY_SUFFIXES:
        if _EMPTY_POINT.fullmatch(lexical):
            return "store POINT(1e+38 1e+38)"
        if not _fits_single_precision(parse_short_point(convert_point_to_double_precision(term))):
            return "round it to two coordinates in single precision"
    return None


def describe_blazegraph_loss(term: str) -> str | None:
    """Describe how Blazegraph 2.1, which inlines numbers, dates and times, would alter `term`."""
    quoted, _, suffix = term.rpartition('"')
    lexical, datatype = quoted[1:].strip(), suffix[:-1].removeprefix(_XSD_PREFIX)
    if datatype in ("double", "float") and _NEGATIVE_ZERO.fullmatch(lexical):
        return "drop its sign"
    if datatype == "decimal" and "e" in lexical.lower():
        return _ILL_FORMED_NUMBER_LOSS
    if datatype in _NUMBER_TYPES and _JAVA_ONLY_NUMBER.fullmatch(lexical):
        return _ILL_FORMED_NUMBER_LOSS
    if not (pattern := _TEMPORAL_PATTERNS.get(datatype)):
        return None
    if not (match := pattern.fullmatch(lexical)):
        is_parsed = any(other.fullmatch(lexical) for other in _TEMPORAL_PATTERNS.values())
        return "replace this ill-formed literal by a date or time" if is_parsed else None
    if lexical.startswith("-") and "-02-29" in lexical:  # A gMonthDay, or a year before 1.
        return "store a day of the next month"
    if (
        datatype == "dateTime"
        and abs(float(lexical[: lexical.index("-", 1)])) > _BLAZEGRAPH_MAX_YEAR
    ):
        return "store another year"
    if datatype in ("dateTime", "time"):
        if re.search(r"\d\d:\d\d:60", lexical):
            return "replace second 60 by the next minute"
        if _count_fraction_digits(lexical) > BLAZEGRAPH_SECOND_DIGITS:
            return "truncate it to milliseconds"
        return None if match[1] else "add the time zone UTC"
    if match[1]:
        return "drop its time zone"
    return "truncate it to a four-digit year's length" if re.match(r"-?\d{5}", lexical) else None


def _count_fraction_digits(lexical: str) -> int:
    match = _FRACTION.search(lexical)
    return len(match[1]) if match else 0


def _fits_single_precision(coordinates: list[float]) -> bool:
    with suppress(OverflowError):
        rounded = [struct.unpack("f", struct.pack("f", number))[0] for number in coordinates]
        return rounded[:2] == coordinates
    return False
