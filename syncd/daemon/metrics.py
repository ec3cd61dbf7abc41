"""Exports the status trackers' values as Prometheus metrics."""

from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily
from prometheus_client.registry import Collector

from syncd.daemon.status_tracker import StatusTracker
from syncd.sources.snapshot.source import is_in_log
from syncd.state.run_report import PipelineState

TrackerProvider = Callable[[], list[StatusTracker]]
_ValueGetter = Callable[[StatusTracker], Any]

_ERROR_KINDS = {
    "outage": PipelineState.RETRYING,
    "halt": PipelineState.HALTED,
    "crash": PipelineState.CRASHED,
}
_STATES: list[PipelineState] = [
    state for state in PipelineState if state not in (PipelineState.STOPPED, PipelineState.DEAD)
]


def _create_lag_getter(in_bytes: bool) -> _ValueGetter:
    return lambda tracker: (
        tracker.lag.behind if tracker.lag and (tracker.lag.unit == "bytes") == in_bytes else None
    )


_COUNTERS: dict[str, tuple[str, _ValueGetter]] = {
    "patches_applied": ("Transactions applied.", lambda tracker: tracker.counts["transactions"]),
    "patches_skipped": ("Transactions skipped by syncd skip.", lambda tracker: tracker.skip_count),
    "rows_added": ("Quads sent to be added.", lambda tracker: tracker.counts["added"]),
    "rows_deleted": ("Quads sent to be deleted.", lambda tracker: tracker.counts["deleted"]),
    "rows_left_out": (
        "Invalid rows stored as dead letters.",
        lambda tracker: tracker.counts["bad_rows"],
    ),
    "lossy_values": (
        "Values that the store altered.",
        lambda tracker: tracker.counts["lossy_values"],
    ),
    "version_date_fallbacks": (
        "Versions dated by the clock.",
        lambda tracker: tracker.counts["undated"],
    ),
}
_GAUGES: dict[str, tuple[str, _ValueGetter]] = {
    "healthy": (
        "1 if the pipeline is healthy, otherwise 0.",
        lambda tracker: not tracker.report.exit_code,
    ),
    "halted": (
        "1 if the pipeline is halted, otherwise 0.",
        lambda tracker: tracker.report.state is PipelineState.HALTED,
    ),
    "applied_position": (
        "The cursor's file number, version or offset.",
        lambda tracker: (
            tracker.position.sort_key[0]
            if tracker.position and is_in_log(tracker.position)
            else None
        ),
    ),
    "lag_bytes": ("Bytes of a file log beyond the cursor.", _create_lag_getter(True)),
    "lag_patches": ("Versions or records beyond the cursor.", _create_lag_getter(False)),
    "last_success_timestamp_seconds": (
        "Time of the last successful poll.",
        lambda tracker: tracker.last_success_time,
    ),
    "last_caught_up_timestamp_seconds": (
        "Time at which the replica was last at the head of the log.",
        lambda tracker: tracker.last_caught_up_time,
    ),
}


def create_metrics_renderer(list_trackers: TrackerProvider) -> Callable[[], bytes]:
    """Return a function that renders the current metrics in Prometheus's text format."""
    registry = CollectorRegistry()
    registry.register(_PipelineCollector(list_trackers))
    ProcessCollector(registry=registry)
    return lambda: generate_latest(registry)


class _PipelineCollector(Collector):
    def __init__(self, list_trackers: TrackerProvider) -> None:
        self._list_trackers = list_trackers

    def collect(self) -> Iterator[Metric]:
        named_trackers = [
            (tracker.name.encode(errors="replace").decode(), tracker)
            for tracker in self._list_trackers()
        ]
        for family_class, definitions in (
            (CounterMetricFamily, _COUNTERS),
            (GaugeMetricFamily, _GAUGES),
        ):
            for metric, (description, get_value) in definitions.items():
                family: Any = family_class(f"syncd_{metric}", description, labels=["pipeline"])
                for name, tracker in named_trackers:
                    if (value := get_value(tracker)) is not None:
                        family.add_metric([name], value)
                yield family
        states = GaugeMetricFamily(
            "syncd_state", "1 for the current state.", labels=["pipeline", "state"]
        )
        errors = CounterMetricFamily("syncd_errors", "Failed steps.", labels=["pipeline", "kind"])
        durations = SummaryMetricFamily(
            "syncd_apply_duration_seconds", "Time to read and commit a batch.", labels=["pipeline"]
        )
        for name, tracker in named_trackers:
            for state in _STATES:
                states.add_metric([name, state.value], tracker.report.state is state)
            for label, state in _ERROR_KINDS.items():
                errors.add_metric([name, label], tracker.error_counts[state])
            durations.add_metric([name], tracker.counts["batches"], tracker.apply_seconds)
        yield from (states, errors, durations)
