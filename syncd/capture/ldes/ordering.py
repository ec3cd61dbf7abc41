"""Compares the values that order a stream's members: times, numbers and strings."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal, InvalidOperation
from typing import Any

from syncd import terms
from syncd.errors import truncate_text

_EPOCH = datetime.fromtimestamp(0, UTC)
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)(?:[T ](\d\d)(:\d\d(?::\d\d)?)(\.\d+)?)?(Z|[+-][\d:]{2,5})?")
_NUMERIC_TYPE = re.compile(
    rf"<{re.escape(terms.XSD)}(?:decimal|double|float|\w*(?i:integer|int|long|short|byte))>"
)
_TIME_TYPES = {f"<{terms.XSD}{name}>" for name in ("dateTime", "dateTimeStamp", "date")}
_DIGITS = re.compile(r"([0-9]{1,100})")

SortKey = tuple[Any, ...]


def parse_timestamp(term: str) -> Decimal:
    """Return the seconds since 1970 of the literal `term`, or raise `ValueError`.

    A time without a zone is in UTC. The datatype is ignored, since many feeds omit it.
    """
    match = _TIME.fullmatch(term[1 : term.rfind('"')].strip())
    if not match:
        raise ValueError(f"{truncate_text(term)} is not an xsd:dateTime")
    date, hours, rest, fraction, zone = match.groups()
    start_of_day = datetime.fromisoformat(f"{date}T00{rest or ':00'}{zone or 'Z'}")
    seconds = (start_of_day - _EPOCH) // timedelta(seconds=1) + 3600 * int(hours or 0)
    return seconds + Decimal(fraction or 0)


def parse_sort_key(term: str, is_timestamp: bool) -> SortKey:
    """Return a key that compares `term` by value. "" is a missing value, which sorts first."""
    if not term:
        return (0,)
    if not terms.is_literal(term):
        return (2, term[1:-1])
    datatype = term[term.rfind('"') + 3 :]
    if datatype in _TIME_TYPES or (is_timestamp and not _NUMERIC_TYPE.fullmatch(datatype)):
        return (1, parse_timestamp(term))
    lexical = terms.parse_literal(term).lexical
    if not _NUMERIC_TYPE.fullmatch(datatype):
        return (2, lexical)
    try:
        if not (number := Decimal(lexical)).is_nan():
            return (1, number)
    except InvalidOperation:
        pass
    raise ValueError(f"{truncate_text(term)} is not a number")


def compute_tie_breaker(member: str) -> SortKey:
    """Return a key for the IRI `member` in which numbers compare by value: v9 before v10."""
    parts = _DIGITS.split(member[:-1])
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], member
