"""The server's Prometheus metrics."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from syncd.errors import SyncdError
from syncd.server.catalog import Catalog

_LOG_METRICS = {
    "head_version": (GaugeMetricFamily, "The latest version."),
    "oldest_version": (GaugeMetricFamily, "The oldest retained version."),
    "head_timestamp_seconds": (GaugeMetricFamily, "The time of the latest version."),
    "waiting_clients": (GaugeMetricFamily, "Long polls in progress."),
    "appends": (CounterMetricFamily, "Append requests acknowledged."),
}


class ServerMetrics(Collector):
    """Collects the metrics of a catalog's logs and of the responses."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.response_counts: Counter[int] = Counter()
        self.write_errors: dict[tuple[str, str], SyncdError] = {}
        """By log name and operation: the error of the latest attempt, if that failed."""
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def render_metrics(self) -> bytes:
        """Return the metrics in Prometheus's text format. It blocks on the disk."""
        return generate_latest(self._registry)

    def list_unhealthy_logs(self) -> set[str]:
        """Return the logs that cannot be opened, or whose last append or compaction failed."""
        self._catalog.scan_directory()
        failed_logs = {name for name, _ in list(self.write_errors)} & self._catalog.logs.keys()
        return failed_logs | self._catalog.errors.keys()

    def collect(self) -> Iterator[Metric]:
        """Yield the current value of each metric."""
        unhealthy_count = len(self.list_unhealthy_logs())
        families = [
            family(f"syncd_log_{name}", description, labels=["log"])
            for name, (family, description) in _LOG_METRICS.items()
        ]
        for name, served in self._catalog.logs.items():
            head = served.log.get_head()
            seconds = head.timestamp.timestamp() if head.timestamp else 0
            oldest = served.log.metadata.base.version + 1
            values = (head.version, oldest, seconds, served.waiter_count, served.append_count)
            for family, value in zip(families, values, strict=True):
                family.add_metric([name], value)
        yield from families
        yield GaugeMetricFamily(
            "syncd_server_unhealthy_logs", "Logs that cannot be read or written.", unhealthy_count
        )
        responses = CounterMetricFamily("syncd_server_responses", "By status.", labels=["status"])
        for status, count in sorted(self.response_counts.copy().items()):
            responses.add_metric([str(status)], count)
        yield responses
