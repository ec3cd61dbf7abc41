"""Recovers a member's triples from one of its versions."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from syncd.transforms.versioning.version_iris import VersionName, parse_date_timestamp, parse_day
from syncd.transforms.versioning.vocabulary import (
    BOOKKEEPING,
    DATE_TIME,
    TIME_OWNER,
    TOMBSTONE,
    TYPE,
)

Pairs = list[tuple[str, str]]

MEMBER_OWNER, VERSION_OWNER = '"member"', '"version"'
"""The objects of `TIME_OWNER`: the member also states the version's time triple, or does not."""


class VersionProperties(NamedTuple):
    """The predicates that a pipeline adds to its versions."""

    generated_at: str
    version_of: str
    is_generated_at_observed: bool = False
    """`generated_at` is also the `date-observed-property`, so it is usually a member's triple."""
    format_1_times: frozenset[datetime] = frozenset()
    """The clock times of format 1, whose versions have no `TIME_OWNER`."""

    def infer_time_owner(self, instant: datetime, values: Iterable[str]) -> str:
        """Return the owner for a version without `TIME_OWNER`, given its `generated_at` values."""
        if not self.is_generated_at_observed or instant in self.format_1_times:
            return VERSION_OWNER
        # A date of another datatype is a second triple, beside the one that versioning added.
        dates = (
            parse_date_timestamp(o) or parse_day(o) for o in values if not o.endswith(DATE_TIME)
        )
        has_other_datatype = any(date and date.instant == instant for date in dates)
        return VERSION_OWNER if has_other_datatype else MEMBER_OWNER

    def extract_member_pairs(self, member: str, name: VersionName, version_pairs: Pairs) -> Pairs:
        """Return `version_pairs` without those that versioning added; none for a tombstone."""
        link = (self.version_of, member)
        pairs = [pair for pair in version_pairs if pair[0] not in BOOKKEEPING and pair != link]
        values = [o for p, o in pairs if p == self.generated_at]
        time = f'"{name.timestamp}"^^{DATE_TIME}'
        if time not in values:  # The store has normalised it.
            time = next(filter(name.matches_time, values), "")
        other_pairs = [pair for pair in pairs if pair != (self.generated_at, time)]
        if other_pairs == [(TYPE, TOMBSTONE)]:
            return []
        owner = dict(version_pairs).get(TIME_OWNER) or self.infer_time_owner(name.instant, values)
        return pairs if owner == MEMBER_OWNER else other_pairs
