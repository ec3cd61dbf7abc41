"""Detects a literal's partition and style, parsing only one sample of each digit pattern."""

import re
from functools import lru_cache

from syncd.terms import XSD
from syncd.terms.literal_values import LiteralMerging, parse_literal

_XSD_PREFIX = re.escape(f'"^^<{XSD}')
# Up to 15 digits, neither a double nor Virtuoso's decimal is rounded.
_NUMBER = re.compile(rf'"([-0-9.]{{1,15}})({_XSD_PREFIX}(?:integer|decimal|double|int|long)>)')
# A time at second 00 may be the end of a day, or equal to a date.
_TEMPORAL = re.compile(
    r'"\d{4}-\d\d-\d\d(?:(T)\d\d:\d\d:(?!00)\d\d(\.\d{1,12})?)?'
    rf"(Z?|([+-]\d\d:\d\d))({_XSD_PREFIX}date(?:Time)?>)",
    re.ASCII,
)
_NONZERO_DIGITS_TO_ONE = str.maketrans("23456789", "11111111")
_CONVERTS_TO_UTC = (LiteralMerging.INSTANT, LiteralMerging.MAGNITUDE)


def detect_style(term: str, merging: LiteralMerging) -> tuple[str, str | None] | None:
    """Return the partition and the style that `parse_literal` gives `term`, or `None`."""
    if match := _NUMBER.fullmatch(term):
        return _parse_sample(match[1].translate(_NONZERO_DIGITS_TO_ONE), match[2], merging)
    if (match := _TEMPORAL.fullmatch(term)) and not (match[4] and merging in _CONVERTS_TO_UTC):
        has_time, fraction, zone, _, suffix = match.groups("")
        time = has_time and f"T01:01:01{fraction.translate(_NONZERO_DIGITS_TO_ONE)}"
        return _parse_sample(f"2001-01-01{time}{zone}", suffix, merging)
    value = parse_literal(term, merging)
    return value and value[1:]


@lru_cache(maxsize=4096)
def _parse_sample(
    lexical: str, suffix: str, merging: LiteralMerging
) -> tuple[str, str | None] | None:
    value = parse_literal(f'"{lexical}{suffix}', merging)
    return value and value[1:]
