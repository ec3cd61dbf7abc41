"""Timestamps, and the IRIs of versions and of their blank nodes. These are stored formats."""

import re
from datetime import UTC, datetime, timedelta
from hashlib import blake2b
from typing import NamedTuple
from urllib.parse import quote

from syncd import terms

_LABEL_PREFIX = "syncd-version-"
_DAY = r"\d{4}-\d\d-\d\d"
_ZONE = r"(?:Z|[+-](?:(?:0\d|1[0-3]):[0-5]\d|14:00))"
_TIMESTAMP = rf"{_DAY}T\d\d:\d\d:\d\d(?:\.\d+)?{_ZONE}?"
_DAY_LITERAL = re.compile(rf'" *({_DAY})({_ZONE})? *"\^\^<{re.escape(terms.XSD)}date>', re.ASCII)
_DATE_LITERAL = re.compile(rf'" *({_TIMESTAMP}) *"\^\^<[^>]*(?i:datetime)', re.ASCII)
_VERSION_SUFFIX = re.compile(rf"({_TIMESTAMP})(?:_(\d{{1,18}}))?>$", re.ASCII)
_COPIED_LABEL = re.compile(rf"{_LABEL_PREFIX}[0-9a-f]{{24}}>$")
_HOST_ONLY_IRI = re.compile(rf"<{terms.SCHEME}://[^/?#]*>")


class Timestamp(NamedTuple):
    """A point in time, with its lexical form."""

    instant: datetime
    text: str


class VersionName(NamedTuple):
    """The parts of a version's IRI. Names sort by instant, then by number."""

    instant: datetime
    number: int
    """Counts the member's versions at that instant, from 1."""
    timestamp: str
    term: str

    def matches_time(self, literal: str) -> bool:
        """Return whether `literal` is this version's time, which a store may have rounded."""
        is_date_time = literal.endswith(f"<{terms.XSD}dateTime>")
        timestamp = parse_date_timestamp(literal) if is_date_time else None
        return bool(timestamp and abs(timestamp.instant - self.instant) < timedelta(milliseconds=1))


def parse_date_timestamp(term: str) -> Timestamp | None:
    """Parse a literal whose datatype has "datetime" in its IRI, as LDIO does; else `None`."""
    match = _DATE_LITERAL.match(term)
    return _parse_timestamp(match[1]) if match else None


def parse_day(term: str) -> Timestamp | None:
    """Return the start of an `xsd:date`, in UTC unless it has a zone; `None` for other terms."""
    match = _DAY_LITERAL.match(term)
    return _parse_timestamp(f"{match[1]}T00:00:00{match[2] or 'Z'}") if match else None


def build_clock_timestamp(milliseconds: int) -> Timestamp:
    """Return the UTC timestamp for `milliseconds` since 1970."""
    instant = datetime.fromtimestamp(milliseconds / 1000, UTC)
    return Timestamp(instant, f"{instant.isoformat(timespec='milliseconds')[:-6]}Z")


def escape_delimiter(delimiter: str) -> str:
    """Percent-encode the characters of `delimiter` that would make an IRI invalid."""
    first, separator, rest = quote(delimiter, safe="/?#:@!$&'()*+,;=").partition("#")
    return first + separator + rest.replace("#", "%23")


def build_version_base(member: str, delimiter: str) -> str:
    """Return the IRI to append `delimiter` to. After a bare host it could be parsed as a port."""
    if delimiter.startswith(("/", "#", "?")) or not _HOST_ONLY_IRI.fullmatch(member):
        return member
    return f"{member[:-1]}/>"


def build_version_term(base: str, delimiter: str, timestamp: str, number: int) -> str:
    """Return the IRI of the version that has `number` among those at `timestamp`."""
    if "#" in base:
        delimiter = delimiter.replace("#", "%23")
    return f"{base[:-1]}{delimiter}{timestamp}{'' if number == 1 else f'_{number}'}>"


def build_copied_node(version: str, blank_node: str) -> str:
    """Return the copy of `blank_node` that belongs to `version`."""
    digest = blake2b((version + blank_node).encode(), digest_size=12).hexdigest()
    return f"<_:{_LABEL_PREFIX}{digest}>"


def parse_version(term: str) -> VersionName | None:
    """Parse the IRI of a version. Returns `None` for any other term."""
    match = _VERSION_SUFFIX.search(term) if terms.is_iri(term) else None
    if match and (timestamp := _parse_timestamp(match[1])):
        return VersionName(timestamp.instant, int(match[2] or 1), timestamp.text, term)
    return None


def parse_copied_label(term: str) -> str | None:
    """Return a version's blank node as it was before skolemising, or `None` for any other term."""
    match = _COPIED_LABEL.search(term)
    return f"<_:{match[0]}" if match else None


def is_version(subject: str) -> bool:
    """Return whether `subject` has the form of a version, or of a version's blank node."""
    return bool(_COPIED_LABEL.search(subject) or _VERSION_SUFFIX.search(subject))


def _parse_timestamp(text: str) -> Timestamp | None:
    try:
        if "T24:00:00" in text:
            instant = datetime.fromisoformat(text.replace("T24", "T00")) + timedelta(days=1)
        else:
            instant = datetime.fromisoformat(text)
    except (ValueError, OverflowError):
        return None
    return Timestamp(instant if instant.tzinfo else instant.replace(tzinfo=UTC), text)
