"""Assigns each version a unique number at its instant, and its position in the member's history."""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from syncd.transforms.versioning.subject_index import ItemSet, SubjectEntry, select_suffixes

_ANY_GRAPH = "*"


class VersionOrder(NamedTuple):
    """The sort key of a version, among those of one member in one graph."""

    seconds: float
    """The effective time, since 1970."""
    sequence: int
    text: str
    """The effective time, as an `xsd:dateTime`."""


def format_instant(instant: datetime) -> str:
    """Return the form in which the index stores `instant`: seconds since 1970."""
    return f"{instant.timestamp():.6f}"


def claim_number(used_names: ItemSet, instant: str) -> int:
    """Add the first free number at `instant` to `used_names`, and return it."""
    number = _find_free_number(used_names, instant) if instant in used_names else 1
    used_names[instant if number == 1 else f"{instant} {number}"] = None
    return number


def reserve_numbers(used_names: ItemSet, instant: str, highest: int) -> None:
    """Claim the numbers up to `highest`, as lower ones may belong to deleted versions."""
    name = instant if highest == 1 else f"{instant} {highest}"
    while name not in used_names and claim_number(used_names, instant) < highest:
        pass


def append_version(entry: SubjectEntry, graph: str, instant: str, text: str) -> VersionOrder | None:
    """Make the version at `instant` the latest in `graph`. Call it before `claim_number`.

    `text` is its timestamp. Returns its sort key if `instant` does not sort after its predecessor.
    """
    if not entry.latest_versions:
        if not entry.version_names:
            entry.latest_versions[f"{graph} {instant} 1 {text}"] = None
            return None
        set_latest_order(entry, _ANY_GRAPH, _derive_format_1_order(entry.version_names))
    previous = _get_latest_order(entry, graph) or _get_latest_order(entry, _ANY_GRAPH)
    if previous is None or float(instant) > previous.seconds:
        set_latest_order(entry, graph, VersionOrder(float(instant), 1, text))
        return None
    order = VersionOrder(previous.seconds, previous.sequence + 1, previous.text)
    set_latest_order(entry, graph, order)
    return order


def set_latest_order(entry: SubjectEntry, graph: str, order: VersionOrder) -> None:
    """Store `order` as that of the latest version in `graph`."""
    for suffix in select_suffixes(entry.latest_versions, f"{graph} "):
        del entry.latest_versions[f"{graph} {suffix}"]
    entry.latest_versions[f"{graph} {order.seconds:.6f} {order.sequence} {order.text}"] = None


def _get_latest_order(entry: SubjectEntry, graph: str) -> VersionOrder | None:
    for suffix in select_suffixes(entry.latest_versions, f"{graph} "):
        seconds, sequence, text = suffix.split(" ")
        return VersionOrder(float(seconds), int(sequence), text)
    return None


def _derive_format_1_order(used_names: ItemSet) -> VersionOrder:
    """Format 1 stored no sort key: its versions sort by timestamp, so the highest is the latest."""
    seconds = max(float(name.partition(" ")[0]) for name in used_names)
    try:
        instant = datetime.fromtimestamp(0, UTC) + timedelta(seconds=seconds)
    except OverflowError:  # A zone offset in year 1 or 9999.
        instant = datetime.max if seconds > 0 else datetime.min
    return VersionOrder(seconds, 1, f"{instant.replace(tzinfo=None).isoformat()}Z")


def _find_free_number(used_names: ItemSet, instant: str) -> int:
    """The numbers in use have no gaps, so this is a binary search."""
    free_number = 2
    while f"{instant} {free_number}" in used_names:
        free_number *= 2
    return bisect_left(
        range(free_number),
        True,
        free_number // 2 + 1,
        key=lambda number: f"{instant} {number}" not in used_names,
    )
