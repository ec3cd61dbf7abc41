"""Tests a pipeline's settings, source, store and state directory without changing data."""

from collections.abc import Callable
from contextlib import closing

from syncd.api.pipelines import ConfiguredPipeline
from syncd.api.results import CheckOutcome, CheckResult
from syncd.config.log_target_factory import open_storage
from syncd.config.pipeline_factory import BuildOptions
from syncd.config.source_factory import is_stream, open_pipeline_sources
from syncd.config.store_factory import open_target
from syncd.config.validation import validate_pipeline
from syncd.errors import SyncdError, Waiting
from syncd.operations.formatting import format_count
from syncd.position import format_position
from syncd.replication.cursor import StoreCursor
from syncd.replication.pipeline import Pipeline, StepResult
from syncd.stores.write_check import check_directory_writable, run_experiments


class PipelineChecker:
    """Runs the checks of `syncd check`. Each one returns its finding or raises."""

    def __init__(self, configured: ConfiguredPipeline) -> None:
        self._configured = configured
        self._settings = configured.pipeline_settings
        self._result = CheckResult(configured.name, {})
        self._default_graph_is_union = False

    def run_checks(self) -> CheckResult:
        """Run each check whose prerequisites have passed."""
        self._run_check("settings", self._check_settings)
        self._run_check("log", self._check_source)
        self._run_check("store", self._check_store)
        self._run_check("write", self._check_write_access, "store")
        self._run_check("state", self._check_state_directory)
        self._run_check("next", self._check_next_batch, "settings", "log", "store")
        return self._result

    def _run_check(self, name: str, check: Callable[[], str], *prerequisites: str) -> None:
        outcomes = self._result.checks
        outcomes[name] = None
        if all((outcome := outcomes[other]) and outcome.ok for other in prerequisites):
            try:
                outcomes[name] = CheckOutcome(check())
            except SyncdError as error:
                outcomes[name] = CheckOutcome(error=error)

    def _check_settings(self) -> str:
        validate_pipeline(self._configured.settings, self._settings)
        return "valid"

    def _check_source(self) -> str:
        location = self._settings.source.redacted_location
        if is_stream(self._settings.source):
            return f"{location} is a stream, and was not read"
        options = BuildOptions(read_only=True)
        for source in open_pipeline_sources(
            self._configured.settings, self._settings, options
        ).values():
            with closing(source):
                source.check_access()
        return f"{location} can be read"

    def _check_store(self) -> str:
        if self._settings.target.is_patch_log:
            return self._check_target_log()
        with closing(open_target(self._settings.target)) as store:
            dialect = store.dialect
            self._result.dialect, self._result.guarantee = dialect.name, dialect.guarantee
            if not store.exists():
                return f"{dialect.title}, which sync or run will create at {store.name}"
            StoreCursor(store, self._settings.name, self._settings.state_graph).read_records()
            return f"{dialect.title} at {store.name}"

    def _check_target_log(self) -> str:
        with closing(open_storage(self._settings)) as storage:
            if not storage.exists():
                return f"a patch log, which sync or run will create at {storage.name}"
            storage.refresh_state()
            return f"a patch log at {storage.name}"

    def _check_write_access(self) -> str:
        settings = self._settings
        if settings.target.is_patch_log:
            with closing(open_storage(settings)) as storage:
                storage.check_writable()
            return "allowed"
        with closing(open_target(settings.target)) as store:
            self._default_graph_is_union = run_experiments(
                store, settings.state_graph, settings.name, settings.blank_nodes == "native"
            )
        if self._default_graph_is_union:
            return "allowed; the default graph is the union, so its rows need default-graph"
        return "allowed"

    def _check_state_directory(self) -> str:
        check_directory_writable(self._configured.get_state_directory())
        return f"{self._configured.settings.get_state_root()} can be written"

    def _check_next_batch(self) -> str:
        if is_stream(self._settings.source):
            return "the entire stream"
        dry_run = BuildOptions(print_updates=lambda update: None)
        with self._configured.open_pipelines(dry_run) as pipelines:
            for pipeline in () if self._settings.target.is_patch_log else pipelines:
                write_checks = pipeline.committer.write_checks
                write_checks.default_graph_is_union = self._default_graph_is_union
            return "; ".join(map(_describe_next_batch, pipelines))


def _describe_next_batch(pipeline: Pipeline) -> str:
    """Dry-run one batch, which raises any error that would stop the next sync immediately."""
    records = pipeline.cursor.read_records()
    cursor_text = (
        f"the cursor is at {format_position(records[0].position)}" if records else "no cursor yet"
    )
    try:
        while not pipeline.statistics.batches and pipeline.run_step() is StepResult.BUSY:
            pass
    except Waiting as error:
        return f"{cursor_text}; waiting: {error.what}"
    finally:
        pipeline.target.release_lock()
    if not pipeline.statistics.batches:
        return f"{cursor_text}; nothing new"
    batch_size = format_count(pipeline.statistics.transactions, "transaction")
    return f"{cursor_text}; a batch of {batch_size} is ready"
