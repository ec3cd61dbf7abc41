"""Applies a log once, or waits until another writer has applied it."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict, fields
from typing import Any

from syncd import event_log
from syncd.api.pipelines import ConfiguredPipeline
from syncd.api.results import SyncResult
from syncd.config.pipeline_factory import BuildOptions
from syncd.config.source_factory import find_relay_source
from syncd.errors import SyncdError, TryLater, Unavailable, Waiting
from syncd.operations.error_handling import wrap_unexpected_error
from syncd.position import Position, format_position, get_sort_key
from syncd.replication.pipeline import Pipeline
from syncd.replication.retry import catch_up
from syncd.replication.statistics import SyncStatistics
from syncd.sources.message_offsets import parse_sort_key
from syncd.sources.snapshot.source import Phase, SnapshotSource, get_phase
from syncd.state.run_report import record_sync_result

ProgressReporter = Callable[[Pipeline], AbstractContextManager[Callable[[], None]]]
"""Returns a context whose value is called after each step of the pipeline."""
StopWaiter = Callable[[float], bool]
"""Waits for at most a number of seconds, and returns whether a stop was requested."""

_MAX_CURSOR_POLL_SECONDS = 1.0


def sync_partitions(
    configured: ConfiguredPipeline, options: BuildOptions, progress: ProgressReporter | None
) -> Iterator[SyncResult]:
    """Sync each partition and yield its result. Raise only if the pipelines cannot be built."""
    writes_report = not (options.print_updates or options.no_cursor)
    try:
        with configured.open_pipelines(options) as pipelines:
            for pipeline in pipelines:
                result = _sync_pipeline(pipeline, progress)
                if writes_report:
                    directory = configured.get_state_directory(pipeline.name)
                    record_sync_result(directory, result.error, result.position)
                yield result
    except SyncdError as error:
        if writes_report:
            record_sync_result(configured.get_state_directory(), error)
        raise


def merge_sync_results(name: str, results: list[SyncResult]) -> SyncResult:
    """Return the sum of the partitions' `results`."""
    if len(results) == 1:
        return results[0]
    counters: dict[str, Any] = {
        counter.name: sum(getattr(result, counter.name) for result in results)
        for counter in fields(SyncStatistics)
    }
    return SyncResult(
        **counters,
        name=name,
        position=", ".join(result.position or "start" for result in results),
        dead_letters=None,
        seconds=sum(result.seconds for result in results),
        partitions=results,
    )


def wait_for_position(
    configured: ConfiguredPipeline, label: str, timeout: float | None, wait_for_stop: StopWaiter
) -> None:
    """Poll the cursor until the store has each transaction up to the position `label`."""
    from syncd.operations.cursor_commands import locate_position  # Not needed at start-up.

    deadline = math.inf if timeout is None else time.monotonic() + timeout
    interval = 0.01
    has_snapshot = configured.pipeline_settings.snapshot is not None
    with configured.open_pipelines(BuildOptions(read_only=True)) as pipelines:
        target = pipelines[0].target
        pending: list[tuple[Pipeline, Position | None]] | None = None
        relay_source, required_version = find_relay_source(pipelines[0]), None
        while True:
            try:
                if pending is None and relay_source and label == "end":
                    if required_version is None:
                        required_version = relay_source.find_current_version()
                    if not relay_source.has_version(required_version):
                        message = "the source's current content has not been captured"
                        raise Waiting(message, code="wait-timeout")
                if pending is None:
                    pending = locate_position(pipelines, _get_retained_label(pipelines[0], label))
                pending = [entry for entry in pending if not _is_applied(*entry, has_snapshot)]
                if not pending:
                    return
                cause = f"the cursor is at {format_position(pending[0][0].position)}"
            except (Unavailable, Waiting) as error:
                cause = error.what
            finally:
                target.release_lock()
            remaining = deadline - time.monotonic()
            if remaining <= 0 or wait_for_stop(min(interval, remaining)):
                reason = f"within {timeout:g} s" if remaining <= 0 else "before close()"
                raise TryLater(
                    f"position {label} was not applied {reason}: {cause}",
                    code="wait-timeout",
                    where=target.name,
                    hint="Check that a writer is running for this pipeline.",
                )
            interval = min(interval * 1.5, _MAX_CURSOR_POLL_SECONDS)


def _get_retained_label(pipeline: Pipeline, label: str) -> str:
    """Return `label` or, if that version has been compacted, the version of the log's snapshot."""
    from syncd.sources.delta.source import VersionedSource  # Not needed at start-up.

    assert isinstance(pipeline.source, SnapshotSource)
    source = pipeline.source.inner
    if isinstance(source, VersionedSource) and (sort_key := parse_sort_key(label)):
        snapshot_version = source.describe_log().oldest_version - 1
        if (0, 0) < sort_key < (snapshot_version, 0):
            return str(snapshot_version)
    return label


def _is_applied(pipeline: Pipeline, position: Position | None, has_snapshot: bool) -> bool:
    if position is None and not has_snapshot:
        return True
    if not (pipeline.target.exists() and pipeline.read_records()):
        return False
    if position is None:  # The snapshot precedes the start of the log.
        return get_phase(pipeline.position) >= Phase.LOADED
    if pipeline.position and pipeline.position.key == position.key:
        return True
    # Reading from the cursor raises if it belongs to another log, whose sort keys mean nothing.
    with suppress(Waiting):
        positions = (entry.position for entry in pipeline.source.read_entries(pipeline.position))
        next_position = next(filter(None, positions), None)
        # `position` may be the start of a file, where no transaction ends.
        return next_position is None or next_position.sort_key > position.sort_key
    return get_sort_key(pipeline.position) >= position.sort_key


def _sync_pipeline(pipeline: Pipeline, progress: ProgressReporter | None) -> SyncResult:
    event_log.bind_context(pipeline=pipeline.name)
    start_time, error = time.monotonic(), None
    try:
        with progress(pipeline) if progress else nullcontext(lambda: None) as after_step:
            catch_up(pipeline, after_step)
    except SyncdError as exception:
        error = exception
    except Exception as exception:  # A custom transformer must not block the other pipelines.
        error = wrap_unexpected_error(exception)
    finally:
        pipeline.target.release_lock()
    return SyncResult(
        **asdict(pipeline.statistics),
        name=pipeline.name,
        position=format_position(pipeline.position) if pipeline.records else None,
        dead_letters=pipeline.transaction_reader.dead_letters.path
        if pipeline.statistics.bad_rows
        else None,
        seconds=time.monotonic() - start_time,
        error=error,
    )
