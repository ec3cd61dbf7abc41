"""Splits a typed literal into its value and the style in which that value is written.

A key may be shared by literals that one server keeps apart, which costs only notes. It must be
shared by all literals that a server with its `LiteralMerging` stores as one. Keys, partitions and
styles are stored formats.
"""

import math
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from enum import Enum, auto
from typing import NamedTuple

from syncd import terms
from syncd.terms.geometries import (
    GEOMETRY_SUFFIXES,
    WKT_SUFFIX,
    detect_geometry_style,
    format_geometry,
    normalize_geometry,
)
from syncd.terms.xml_literals import XML_SUFFIX, canonicalize_xml_literal


class LiteralMerging(Enum):
    """Which typed literals a store takes for one."""

    NONE = auto()
    WITHIN_DATATYPE = auto()
    """Those of one datatype with the same canonical form."""
    CANONICAL = auto()
    """Also an integer of any size and the same `xsd:integer`."""
    INSTANT = auto()
    """Those of one datatype with the same canonical form, once times are converted to UTC."""
    MAGNITUDE = auto()
    """Also equal numbers and instants, whatever their datatypes."""


VIRTUOSO_DECIMAL_DIGITS = 15
VIRTUOSO_SECOND_DIGITS = 6
BLAZEGRAPH_SECOND_DIGITS = 3
INTEGER_TYPES = frozenset(
    {"integer", "long", "int", "short", "byte"}
    | {f"unsigned{size}" for size in ("Long", "Int", "Short", "Byte")}
    | {f"{sign}Integer" for sign in ("positive", "negative", "nonPositive", "nonNegative")}
)

_XSD_PREFIX = f"^^<{terms.XSD}"
_MAX_LEXICAL_LENGTH = 2000
_MAX_PARTITION_DIGITS = 9
_NUMBER = re.compile(r"([+-]?)(?=\.?\d)(\d*)(\.\d*)?(?:([eE])[+-]?\d+)?", re.ASCII)
_CANONICAL_INTEGER = re.compile(rf'"(0|-?[1-9][0-9]{{0,30}})"{re.escape(_XSD_PREFIX)}integer>')
_TEMPORAL = re.compile(r"([-\d:T]+?)(\.\d+)?(Z|[+-]\d\d:\d\d)?", re.ASCII)
_DURATION = re.compile(
    r"(-?)P(?:(\d+)Y)?(?:(\d+)M)?(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)(\.\d+)?S)?)?",
    re.ASCII,
)
_NUMBER_TYPES = frozenset({*INTEGER_TYPES, "decimal", "double", "float", "boolean"})
_DURATION_TYPES = frozenset({"duration", "dayTimeDuration", "yearMonthDuration"})
_DATE_PADDING = {
    "dateTime": "",
    "dateTimeStamp": "",
    "date": "T00:00:00",
    "gYearMonth": "-01T00:00:00",
    "gYear": "-01-01T00:00:00",
}
_YEARLESS_PADDING = {"gMonthDay": ("0001", ""), "gMonth": ("0001", "-01"), "gDay": ("0001-01", "")}
"""The prefix and the suffix that complete a date in the year 1, as Virtuoso does."""
_TEMPORAL_TYPES = frozenset({*_DATE_PADDING, *_YEARLESS_PADDING, "time"})
_SECOND_DIGITS = {
    LiteralMerging.INSTANT: BLAZEGRAPH_SECOND_DIGITS,
    LiteralMerging.MAGNITUDE: VIRTUOSO_SECOND_DIGITS,
}
_UTC_OFFSETS = ("Z", "+00:00", "-00:00")
_BOOLEAN_VALUES = {"true": "1", "false": "0"}


class LiteralValue(NamedTuple):
    """A literal's value and style. `format_literal` is the inverse of `parse_literal`."""

    key: str
    partition: str
    """A class of keys, such as numbers with two fraction digits, that a formatter writes alike."""
    style: str | None
    """The datatype and the padding. `None` if no style gives this lexical form, as for "+01"."""


def parse_literal(term: str, merging: LiteralMerging) -> LiteralValue | None:
    """Return the value of `term`, or `None` if the store merges it with no other term."""
    if merging is LiteralMerging.NONE or term[-1] != ">":
        return None
    if merging is not LiteralMerging.MAGNITUDE and (match := _CANONICAL_INTEGER.fullmatch(term)):
        return LiteralValue(f"integer {match[1]}", "integer0", "integer")  # The most common case.
    if term[1] == "<" and term[0] == "<":
        subject, predicate, inner = terms.parse_triple_term(term)
        value = parse_literal(inner, merging)
        return value and value._replace(key=f"{subject}\t{predicate}\t{value.key}")
    quoted, _, suffix = term.rpartition('"')
    if not suffix.startswith(_XSD_PREFIX) or len(quoted) > _MAX_LEXICAL_LENGTH:
        return _parse_document(term, suffix) if merging is LiteralMerging.MAGNITUDE else None
    datatype, lexical = suffix[len(_XSD_PREFIX) : -1], quoted[1:]
    trimmed = terms.unescape(lexical).strip(" \t\r\n")
    if datatype in _NUMBER_TYPES:
        value = _parse_number(trimmed, datatype, merging)
    elif datatype in _TEMPORAL_TYPES:
        value = _parse_temporal(trimmed, datatype, merging)
    elif datatype in _DURATION_TYPES:
        value = _parse_duration(trimmed, datatype, merging)
    else:
        return None
    return value._replace(style=None) if value and trimmed != lexical else value


def get_value_key(term: str, merging: LiteralMerging) -> str:
    """Return a key that is equal for all terms that the store may merge with `term`."""
    value = parse_literal(term, merging)
    return value.key if value else term


def find_value_equal_literals(
    retained_literals: list[str], deleted_literals: list[str]
) -> Iterator[str]:
    """Yield each of `retained_literals` that some store merges with one of `deleted_literals`."""
    mergings = (LiteralMerging.CANONICAL, LiteralMerging.MAGNITUDE)
    deleted_keys = {
        get_value_key(term, merging) for term in deleted_literals for merging in mergings
    }
    for term in retained_literals:
        if any(get_value_key(term, merging) in deleted_keys for merging in mergings):
            yield term


def format_literal(key: str, style: str, merging: LiteralMerging) -> str | None:
    """Return the term that has `key` and `style`, or `None` if there is none."""
    if "\t" in key:
        subject, predicate, inner_key = key.split("\t", 2)
        inner = format_literal(inner_key, style, merging)
        return inner and terms.format_triple_term(subject, predicate, inner)
    if style == "xml":
        return key
    datatype, *options = style.split(" ")
    if datatype == "wkt":
        return terms.format_literal(format_geometry(key.removeprefix("wkt "), style)) + WKT_SUFFIX
    fields = key.split(" ")[1:]
    with suppress(ValueError, OverflowError):
        if datatype in _NUMBER_TYPES:
            lexical = _format_number(fields[0], datatype, *options)
            is_bounded = merging is LiteralMerging.MAGNITUDE and datatype in INTEGER_TYPES
            if is_bounded and abs(int(lexical)) >= 2**63:
                return None  # Virtuoso rejects even a query for an integer beyond 64 bits.
        elif datatype in _TEMPORAL_TYPES:
            lexical = _format_temporal(fields, datatype, merging, *options)
        else:
            lexical = _format_duration(fields[0], datatype, *fields[1:])
        term = f'"{lexical}"{_XSD_PREFIX}{datatype}>'
        if (value := parse_literal(term, merging)) and (value.key, value.style) == (key, style):
            return term
    return None


def _parse_document(term: str, suffix: str) -> LiteralValue | None:
    if suffix == XML_SUFFIX:
        canonical = canonicalize_xml_literal(term)
        return LiteralValue(canonical, "xml", "xml" if canonical == term else None)
    if suffix not in GEOMETRY_SUFFIXES:
        return None
    lexical = terms.parse_literal(term).lexical
    normalized = normalize_geometry(lexical)
    style = detect_geometry_style(lexical, normalized) if suffix == WKT_SUFFIX else None
    return LiteralValue(f"wkt {normalized}", "wkt-list" if "," in lexical else "wkt", style)


def _parse_number(lexical: str, datatype: str, merging: LiteralMerging) -> LiteralValue | None:
    by_magnitude = merging is LiteralMerging.MAGNITUDE
    family = datatype
    if by_magnitude:
        family = "number"
    elif datatype in INTEGER_TYPES and merging is LiteralMerging.CANONICAL:
        family = "integer"
    is_binary = datatype in ("double", "float")
    is_word = datatype == "boolean" and lexical in _BOOLEAN_VALUES
    if not (match := _NUMBER.fullmatch(_BOOLEAN_VALUES[lexical] if is_word else lexical)):
        is_merged_nan = by_magnitude and lexical == "NaN"
        if is_binary and (is_merged_nan or lexical in ("INF", "+INF", "-INF")):
            style = None if lexical == "+INF" else datatype
            return LiteralValue(f"{family} {lexical.lstrip('+')}", "infinity", style)
        return None
    sign, whole, fraction, exponent_marker = match.groups("")
    padding = fraction[len(fraction.rstrip("0").rstrip(".")) :]
    if is_binary or exponent_marker:
        number = _round_binary(lexical, datatype, shortest=not by_magnitude)
        if math.isinf(number):
            return LiteralValue(f"{family} {'-INF' if number < 0 else 'INF'}", "infinity", None)
        digits = _format_decimal(Decimal(repr(number)))
    else:
        digits = sign.strip("+") + (whole.lstrip("0") or "0") + fraction.removesuffix(padding)
    if digits == "-0" and (by_magnitude or merging is LiteralMerging.INSTANT or not is_binary):
        digits = "0"
    if by_magnitude and not is_binary and len(fraction) > VIRTUOSO_DECIMAL_DIGITS:
        digits = _round_decimal(digits)
    notation = "word" if is_word else exponent_marker
    is_regular = _format_number(digits, datatype, padding, notation) == lexical
    style = f"{datatype} {padding} {notation}".rstrip() if is_regular else None
    return LiteralValue(f"{family} {digits}", _get_number_partition(family, digits), style)


def _get_number_partition(family: str, digits: str) -> str:
    whole, _, fraction = digits.lstrip("-").partition(".")
    partition = f"{family}{min(len(fraction), _MAX_PARTITION_DIGITS)}"
    if family in ("number", "double", "float"):
        # Java writes 12.0, 1.0E7 and 1.2E7.
        has_exponent = len(whole) > 7 or (whole == "0" and fraction.startswith("000"))
        partition += "e" * has_exponent + "s" * (len((whole + fraction).strip("0")) < 2)
    return partition


def _format_number(digits: str, datatype: str, padding: str = "", notation: str = "") -> str:
    if notation == "word":
        return "true" if digits == "1" else "false"
    if datatype == "float" and "INF" not in digits:
        digits = _format_decimal(Decimal(repr(_round_binary(digits, datatype, shortest=True))))
    if not notation:
        return digits + padding
    mantissa, _, exponent = f"{Decimal(digits).normalize():e}".partition("e")
    return f"{mantissa}{padding}{notation}{exponent.lstrip('+')}"


def _round_binary(lexical: str, datatype: str, shortest: bool) -> float:
    """With `shortest`, a float is returned as the shortest decimal that identifies it."""
    number = float(lexical)
    if datatype != "float":
        return number
    try:
        packed = struct.pack("f", number)
        number = struct.unpack("f", packed)[0]
        candidates = (float(f"{number:.{count}g}") for count in range(6, 10) if shortest)
        return next((short for short in candidates if struct.pack("f", short) == packed), number)
    except OverflowError:
        return math.copysign(math.inf, number)


def _round_decimal(digits: str) -> str:
    """Round half away from zero, as Virtuoso does."""
    whole, _, fraction = digits.lstrip("-").partition(".")
    scaled = (int(whole + fraction.ljust(100, "0")[: VIRTUOSO_DECIMAL_DIGITS + 1]) + 5) // 10
    sign = "-" if scaled and digits[0] == "-" else ""
    return _format_decimal(Decimal(f"{sign}{scaled}e-{VIRTUOSO_DECIMAL_DIGITS}"))


def _format_decimal(number: Decimal) -> str:
    text = f"{number:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _parse_temporal(lexical: str, datatype: str, merging: LiteralMerging) -> LiteralValue | None:
    if not (match := _TEMPORAL.fullmatch(lexical)):
        return None
    local, written_fraction, zone = match.groups("")
    family = (
        "dateTime"
        if (datatype, merging) == ("dateTimeStamp", LiteralMerging.CANONICAL)
        else datatype
    )
    fraction = significant_fraction = written_fraction.rstrip("0").rstrip(".")
    key_zone = "Z" if zone in _UTC_OFFSETS else zone
    is_end_of_day = local.endswith("24:00:00")
    is_yearless = merging is LiteralMerging.MAGNITUDE and datatype in _YEARLESS_PADDING
    if is_yearless:
        prefix, suffix = _YEARLESS_PADDING[datatype]
        local = f"{prefix}-{local.lstrip('-')}{suffix}"
    if is_end_of_day:
        local = _shift_time(local[:-8] + "00:00:00", 24 * 60) or local
    if merging in _SECOND_DIGITS and datatype != "dateTimeStamp":
        fraction = fraction[: _SECOND_DIGITS[merging] + 1].rstrip("0").rstrip(".")
        date_padding = _DATE_PADDING.get("date" if is_yearless else datatype, "")
        local += date_padding
        if len(key_zone) > 1 and (utc := _shift_time(local, -_parse_offset(zone))):
            local, key_zone = utc, "Z"
        if (
            merging is LiteralMerging.INSTANT
        ):  # Blazegraph has no time without a zone, no date with one.
            local, key_zone = local[: len(local) - len(date_padding)], ""
        elif date_padding:
            family = "dateTime"
    partition = f"{family}{min(len(fraction[1:]), _MAX_PARTITION_DIGITS)}{key_zone[:1]}"
    if merging is LiteralMerging.MAGNITUDE and local.endswith((":00:00", ":30:00")):
        partition += "d"  # Only these can equal a date.
    padding = written_fraction[len(significant_fraction) :]
    style = f"{datatype} {padding} {'' if len(key_zone) > 1 else zone}".rstrip()
    is_regular = fraction == significant_fraction and not is_end_of_day
    key = f"{family} {local} {fraction} {key_zone}"
    return LiteralValue(key, partition, style if is_regular else None)


def _format_temporal(
    fields: list[str], datatype: str, merging: LiteralMerging, padding: str = "", zone: str = ""
) -> str:
    local, fraction, key_zone = fields
    if merging in _SECOND_DIGITS and zone and zone not in _UTC_OFFSETS:
        local = _shift_time(local, _parse_offset(zone)) or local
    if merging is LiteralMerging.MAGNITUDE:
        local = local.removesuffix(_DATE_PADDING.get(datatype, ""))
        if datatype in _YEARLESS_PADDING:
            month, day = local[5:7], local[8:10]
            local = "--" + {"gMonth": month, "gDay": f"-{day}"}.get(datatype, f"{month}-{day}")
    return local + fraction + padding + (zone or key_zone)


def _parse_offset(zone: str) -> int:
    return int(zone[0] + "1") * (int(zone[1:3]) * 60 + int(zone[4:]))


def _shift_time(local: str, minutes: int) -> str | None:
    """Add `minutes` to a dateTime or a time. Return `None` outside the years 1 to 9999."""
    prefix = "2000-01-01T" if local[2:3] == ":" else ""
    with suppress(ValueError, OverflowError):
        shifted = datetime.fromisoformat(prefix + local) + timedelta(minutes=minutes)
        return shifted.isoformat()[len(prefix) :]
    return None


def _parse_duration(lexical: str, datatype: str, merging: LiteralMerging) -> LiteralValue | None:
    if not (match := _DURATION.fullmatch(lexical)):
        # Virtuoso returns a duration as a number.
        value = (
            _parse_number(lexical, "double", merging)
            if merging is LiteralMerging.MAGNITUDE
            else None
        )
        return value and value._replace(style=None)
    years, months, days, hours, minutes, seconds = (int(part or 0) for part in match.groups()[1:7])
    months += 12 * years
    if merging is LiteralMerging.MAGNITUDE and datatype == "dayTimeDuration":
        months = 0
    seconds += 60 * (minutes + 60 * (hours + 24 * days))
    digits = f"{seconds}{(match[8] or '').rstrip('0').rstrip('.')}"
    digits = match[1] * bool(months or digits != "0") + digits
    style = datatype if _format_duration(digits, datatype, str(months)) == lexical else None
    if merging is LiteralMerging.MAGNITUDE and not months:  # Virtuoso stores the number of seconds.
        return LiteralValue(f"number {digits}", _get_number_partition("number", digits), style)
    return LiteralValue(f"duration {digits} {months}", "duration", style)


def _format_duration(digits: str, datatype: str, month_digits: str = "0") -> str:
    whole, point, fraction = digits.lstrip("-").partition(".")
    years, months = divmod(int(month_digits), 12)
    minutes, seconds = divmod(int(whole), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    date = "".join(f"{n}{unit}" for n, unit in ((years, "Y"), (months, "M"), (days, "D")) if n)
    time = "".join(f"{n}{unit}" for n, unit in ((hours, "H"), (minutes, "M")) if n)
    time += f"{seconds}{point}{fraction}S" if seconds or fraction else ""
    if not (date or time):
        return "P0M" if datatype == "yearMonthDuration" else "PT0S"
    return f"{'-' * digits.startswith('-')}P{date}{time and 'T'}{time}"
