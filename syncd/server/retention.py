"""Compacts the served logs on a schedule."""

from datetime import UTC, datetime, timedelta

from apscheduler.schedulers.background import BackgroundScheduler

from syncd import event_log
from syncd.errors import SyncdError
from syncd.server.catalog import Catalog
from syncd.server.expiry import apply_retention
from syncd.server.metrics import ServerMetrics

_MIN_INTERVAL = timedelta(seconds=1)
_MAX_INTERVAL = timedelta(days=1)


def schedule_retention(
    catalog: Catalog, retention: timedelta, metrics: ServerMetrics
) -> BackgroundScheduler:
    """Start a scheduler that compacts now, and then four times a `retention`, at least daily.

    Each compaction rewrites the snapshot, so a shorter interval would cost more than it frees.
    """
    interval = max(min(retention / 4, _MAX_INTERVAL), _MIN_INTERVAL)
    scheduler = BackgroundScheduler(timezone=UTC)
    scheduler.add_job(
        _compact_logs,
        "interval",
        (catalog, retention, metrics),
        seconds=interval.total_seconds(),
        next_run_time=datetime.now(UTC),
        misfire_grace_time=None,
    )
    scheduler.start()
    return scheduler


def _compact_logs(catalog: Catalog, retention: timedelta, metrics: ServerMetrics) -> None:
    for served in catalog.scan_directory():
        try:
            result = apply_retention(served.log, retention)
        except SyncdError as error:
            metrics.write_errors[served.name, "compact"] = error
            event_log.error("compaction_failed", log=served.name, code=error.code, cause=error.what)
            continue
        metrics.write_errors.pop((served.name, "compact"), None)
        if result.patch_count:
            event_log.info("log_compacted", log=served.name, version=result.version)
