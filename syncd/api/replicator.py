"""`Replicator`: the operations of the commands, for one pipeline."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Self

from syncd.api import synchronization
from syncd.api.arguments import Location, build_settings, parse_graph_name
from syncd.api.following import STOP_CHECK_INTERVAL_SECONDS, LogFollower
from syncd.api.pipelines import ConfiguredPipeline
from syncd.api.results import (
    CheckResult,
    ResetResult,
    SeekResult,
    SkipResult,
    SyncResult,
    VerifyResult,
)
from syncd.config.pipeline_factory import BuildOptions
from syncd.config.source_factory import is_stream
from syncd.errors import SyncdError, UsageError
from syncd.position import format_position
from syncd.sources.points import parse_point
from syncd.state.last_position import write_last_position
from syncd.state.run_report import read_daemon_heartbeat

if TYPE_CHECKING:
    from syncd.operations.status import Status


class Replicator:
    """Replicates `source` into `target`. `settings` are a pipeline's keys, and `state_dir`.

    Each call opens and closes its own connections, so calls may run in different threads.
    """

    def __init__(self, source: Location, target: Location, **settings: Any) -> None:
        validated = build_settings(source, target, settings)
        self._initialize_attributes(ConfiguredPipeline(validated, validated.pipelines[0]))

    @classmethod
    def from_configured(cls, configured: ConfiguredPipeline) -> Self:
        """Return the replicator for settings that are already validated."""
        replicator = cls.__new__(cls)
        replicator._initialize_attributes(configured)
        return replicator

    def _initialize_attributes(self, configured: ConfiguredPipeline) -> None:
        self.name = configured.name
        self._configured = configured
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop `follow` and `wait_until_applied`, in any thread."""
        self._closed.set()

    def sync(
        self,
        *,
        no_cursor: bool = False,
        accept_change: bool = False,
        until: str | datetime | None = None,
        force: bool = False,
        adopt_target: bool = False,
        dry_run: Callable[[str], None] | None = None,
    ) -> SyncResult:
        """Apply the log up to its head or `until`. With `dry_run`, pass each update to it.

        For a mirror, `force` overrides `max_shrink`, and `adopt_target` replaces the relay log.
        """
        results = list(
            self.sync_partitions(
                no_cursor=no_cursor,
                accept_change=accept_change,
                until=until,
                force=force,
                adopt_target=adopt_target,
                dry_run=dry_run,
            )
        )
        for result in results:
            if result.error:
                raise result.error
        return synchronization.merge_sync_results(self.name, results)

    def sync_partitions(
        self,
        *,
        no_cursor: bool = False,
        accept_change: bool = False,
        until: str | datetime | None = None,
        force: bool = False,
        adopt_target: bool = False,
        dry_run: Callable[[str], None] | None = None,
        progress: synchronization.ProgressReporter | None = None,
    ) -> Iterator[SyncResult]:
        """Like `sync`, but yield one result for each partition, with any failure as its `error`."""
        if dry_run and not callable(dry_run):
            raise UsageError(
                f"dry_run must be a function, such as print, not {dry_run!r}", code="invalid-usage"
            )
        options = BuildOptions(
            creates_store=True,
            no_cursor=no_cursor or is_stream(self._configured.pipeline_settings.source),
            accept_change=accept_change,
            until=None if until is None else parse_point(str(until)),
            print_updates=dry_run,
            force=force,
            adopt_target=adopt_target,
        )
        return synchronization.sync_partitions(self._configured, options, progress)

    def follow(self, stop_event: threading.Event | None = None) -> None:
        """Apply new transactions until `stop_event` is set or the replicator is closed.

        An outage is retried indefinitely. Any other error is raised.
        """

        def wait_for_stop(seconds: float) -> bool:
            if stop_event is None:
                return self._closed.wait(seconds)
            deadline = time.monotonic() + seconds
            while not (is_stopped := stop_event.is_set() or self._closed.is_set()):
                if (remaining := deadline - time.monotonic()) <= 0:
                    break
                stop_event.wait(min(remaining, STOP_CHECK_INTERVAL_SECONDS))
            return is_stopped

        LogFollower(self._configured, wait_for_stop).follow_log()

    def wait_until_applied(
        self, position: str = "end", *, timeout: float | timedelta | None = None
    ) -> None:
        """Return once the store has the log up to `position`, by default its current head.

        Raises `TryLater` after `timeout` seconds. It applies nothing itself.
        """
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        synchronization.wait_for_position(self._configured, position, seconds, self._closed.wait)

    def get_status(self, *, max_lag: int | None = None, skipped: bool = False) -> "Status":
        """Return the position, lag and problems. With `skipped`, also list the skipped items."""
        from syncd.operations.skipped_items import list_skipped_items
        from syncd.operations.status import (
            Status,
            apply_run_reports,
            inspect_pipeline,
            merge_statuses,
        )

        configured, statuses = self._configured, []
        pipeline_directory = configured.get_state_directory()
        try:
            with configured.open_pipelines(BuildOptions(read_only=True)) as pipelines:
                for pipeline in pipelines:
                    directory = configured.get_state_directory(pipeline.name)
                    # Until a daemon has listed a topic's partitions, it reports for the topic.
                    has_topic_report = read_daemon_heartbeat(pipeline_directory)
                    report_directory = pipeline_directory if has_topic_report else directory
                    status = inspect_pipeline(pipeline, report_directory, max_lag)
                    if skipped:
                        status.skipped_items = list_skipped_items(
                            pipeline,
                            configured.find_dead_letters(pipeline),
                            status.position is not None,
                        )
                    statuses.append(status)
        except SyncdError as error:
            statuses.append(Status(self.name, problems=[error]))
            apply_run_reports(statuses[-1], pipeline_directory)
        return merge_statuses(self.name, statuses)

    def verify(
        self,
        *,
        repair: bool = False,
        prune: Iterable[str] = (),
        ignore_unknown: bool = False,
        limit: int = 20,
    ) -> VerifyResult:
        """Compare the store with the log. `prune` deletes unknown quads from those graphs."""
        from syncd.api.verification import open_verification  # Not needed at start-up.

        graphs = set(self._parse_graph_names(prune, "prune").values())
        with open_verification(self._configured, repair, graphs, ignore_unknown) as verification:
            return verification.build_result(limit)

    def check(self) -> CheckResult:
        """Test the settings, the source and the store, and change no data."""
        from syncd.api.checks import PipelineChecker  # APScheduler is slow to import.

        return PipelineChecker(self._configured).run_checks()

    def skip(self, at: str, *, rows: bool = False) -> SkipResult:
        """Skip the failing transaction after the position `at`, or only its invalid `rows`."""
        from syncd.operations import cursor_commands  # Not needed at start-up.

        with self._configured.open_pipelines(BuildOptions()) as pipelines:
            pipeline, skip_record = cursor_commands.skip_at_position(pipelines, at, rows)
            position = format_position(pipeline.position)
            return SkipResult(
                pipeline.name, position, skip_record, pipeline.transaction_reader.dead_letters.path
            )

    def seek(self, at: str) -> SeekResult:
        """Move the cursor to `at` ("start", "end" or a position), and change no data."""
        from syncd.operations import cursor_commands

        results = []
        with self._configured.open_pipelines(BuildOptions()) as pipelines:
            for pipeline, position in cursor_commands.locate_position(pipelines, at):
                previous = format_position(cursor_commands.move_cursor(pipeline, position))
                results.append(SeekResult(pipeline.name, previous, format_position(position)))
        if len(results) == 1:
            return results[0]
        previous = ", ".join(result.was for result in results)
        current = ", ".join(result.position for result in results)
        return SeekResult(self.name, previous, current, results)

    def reset(self, *, clear: Iterable[str] = (), force: bool = False) -> ResetResult:
        """Delete the cursor and the version index, and all quads of the graphs in `clear`.

        A replica that is behind its log's snapshot must clear every graph, unless `force` is set.
        """
        from syncd.operations import cursor_commands

        graphs = self._parse_graph_names(clear, "clear")
        with self._configured.open_pipelines(BuildOptions()) as pipelines:
            had_cursor = cursor_commands.reset_cursors(pipelines, list(graphs.values()), force)
        for pipeline in pipelines:
            write_last_position(self._configured.get_state_directory(pipeline.name), None)
        return ResetResult(self.name, had_cursor, list(graphs))

    def _parse_graph_names(self, names: Iterable[str], parameter: str) -> dict[str, str]:
        settings = self._configured.pipeline_settings
        names = [names] if isinstance(names, str) else names
        return {name: parse_graph_name(name, settings, parameter) for name in names}
