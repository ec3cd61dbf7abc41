"""Reads retention policies, and detects that a consumer has been away for too long."""

import math
from dataclasses import dataclass

from syncd import terms
from syncd.capture.ldes.ordering import parse_timestamp
from syncd.capture.ldes.page_graph import PageGraph
from syncd.capture.ldes.vocabulary import LDES, RDF_TYPE, TREE
from syncd.errors import truncate_text

_SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class Retention:
    """The deletes that a feed keeps."""

    duration: float | None = None
    """For how many seconds. `None` is without limit."""
    starting_from: float | None = None
    """Nothing older than this many seconds since 1970 is kept."""
    keeps_latest_versions: bool = True
    """Whether each entity that exists has a version in the feed, however old it is."""

    def compute_horizon(self, now: float) -> float:
        """Return the time before which a delete may have expired."""
        expiry = -math.inf if self.duration is None else now - self.duration
        return expiry if self.starting_from is None else max(expiry, self.starting_from)


def read_retention(graph: PageGraph, root: str, stream: str) -> Retention:
    """Return the retention that `graph` declares for the view `root`, or raise `ValueError`."""
    subjects = [root, *graph.list_objects(root, f"<{TREE}viewDescription>"), stream]
    policies = [
        _read_policy(graph, policy)
        for subject in subjects
        for policy in graph.list_flattened_objects(subject, f"<{LDES}retentionPolicy>")
        if policy in graph.rows_by_subject
    ]
    # A member is kept if any policy keeps it.
    durations = [policy.duration for policy in policies if policy.duration is not None]
    starts = [policy.starting_from for policy in policies if policy.starting_from is not None]
    return Retention(
        max(durations, default=None) if len(durations) == len(policies) else None,
        min(starts, default=None) if len(starts) == len(policies) else None,
        not policies or any(policy.keeps_latest_versions for policy in policies),
    )


def _read_policy(graph: PageGraph, policy: str) -> Retention:
    def list_values(*names: str) -> list[str]:
        return [value for name in names for value in graph.list_objects(policy, f"<{LDES}{name}>")]

    full_log = list_values("fullLogDuration") + graph.list_objects(policy, f"<{TREE}value>")
    delete_durations = list_values("versionDeleteDuration")
    keeps_versions = list_values("versionAmount", "amount") or (
        f"<{LDES}LatestVersionSubset>" in graph.list_objects(policy, RDF_TYPE)
    )
    if keeps_versions and not delete_durations:
        # A delete is then kept as its entity's latest version.
        delete_durations = list_values("versionDuration")
        full_log = full_log if delete_durations else []
    starts = list_values("startingFrom", "pointInTime")
    expires_versions = list_values("versionDuration") if keeps_versions else full_log
    return Retention(
        max(map(_parse_duration, full_log + delete_durations), default=None),
        max(map(float, map(parse_timestamp, starts)), default=None),
        not (starts or expires_versions),
    )


def _parse_duration(term: str) -> float:
    from rdflib.xsd_datetime import Duration, parse_xsd_duration  # Slow to import.

    try:
        duration = parse_xsd_duration(terms.parse_literal(term).lexical)
    except (ValueError, OverflowError):
        raise ValueError(f"{truncate_text(term)} is not an xsd:duration") from None
    if not isinstance(duration, Duration):
        return duration.total_seconds()
    # The shortest possible year and month, so that no expiry is missed.
    days = float(duration.years * 365 + duration.months * 28)
    return days * _SECONDS_PER_DAY + duration.tdelta.total_seconds()
