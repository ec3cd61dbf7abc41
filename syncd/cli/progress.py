"""Shows a progress bar on a terminal while a pipeline catches up."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from syncd.config.source_factory import find_relay_source
from syncd.errors import SyncdError, escape_control_characters
from syncd.replication.pipeline import Pipeline

_INITIAL_DELAY_SECONDS = 0.3


@contextmanager
def show_progress(pipeline: Pipeline) -> Iterator[Callable[[], None]]:
    """Yield the function to call after each step of `pipeline`."""
    with ExitStack() as stack:
        if not sys.stderr.isatty():
            yield lambda: None
            return
        bar = _ProgressBar(pipeline, stack)
        if relay_source := find_relay_source(pipeline):
            relay_source.report_progress = bar.show_capture
        yield bar.update_bar


class _ProgressBar:
    def __init__(self, pipeline: Pipeline, stack: ExitStack) -> None:
        self._pipeline = pipeline
        self._stack = stack
        self._next_update_time = time.monotonic() + _INITIAL_DELAY_SECONDS
        self._progress: Any = None
        self._total = 0
        self._unit = ""

    def update_bar(self) -> None:
        start_time = time.monotonic()
        if start_time < self._next_update_time:
            return
        with suppress(SyncdError):
            _, lag, unit = self._pipeline.source.measure_lag(self._pipeline.position)
            statistics = self._pipeline.statistics
            self._total = max(self._total, lag) if unit == self._unit else lag
            self._unit = unit
            self._progress = self._progress or self._start_display()
            self._progress.update(
                0,
                total=self._total or None,
                completed=self._total - lag,
                count=f"{statistics.added + statistics.deleted:,} rows",
            )
        # Measuring the lag of a large log must take only a small share of the time.
        duration = min(time.monotonic() - start_time, 0.2)
        self._next_update_time = time.monotonic() + max(0.1, 30 * duration)

    def show_capture(self, unit: str, count: int, total: int | None) -> None:
        if (now := time.monotonic()) >= self._next_update_time:
            self._progress = self._progress or self._start_display()
            self._progress.tasks[0].total = total  # `update` cannot make it unknown again.
            self._progress.update(0, completed=count, count=f"{count:,} {unit}")
            self._next_update_time = now + 0.1

    def _start_display(self) -> Any:
        from rich import progress as rich
        from rich.console import Console

        progress = rich.Progress(
            rich.TextColumn("{task.description}", markup=False),
            rich.BarColumn(),
            rich.TaskProgressColumn(),
            rich.TextColumn("{task.fields[count]}"),
            rich.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        progress.add_task(escape_control_characters(self._pipeline.name), count="", total=None)
        return self._stack.enter_context(progress)
