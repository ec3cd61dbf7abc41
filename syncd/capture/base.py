"""The interface between the relay log and the sources that are captured into it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Protocol

from syncd.diff.shrink_limit import check_shrink
from syncd.formats.patch_events import ParseFailure
from syncd.remedies import RunCommand
from syncd.terms import Row

BOOKKEEPING_GRAPH = "<urn:syncd:ldes>"
"""A capturer may keep its own data in this graph of the relay log. It is not replicated."""

RECAPTURE = RunCommand(
    "sync",
    ("--accept-change",),
    purpose="To replace this pipeline's data with the source's current data",
)
"""The remedy of a capturer that cannot continue from its checkpoint, and can start again."""

ProgressCallback = Callable[[str, int, int | None], None]
"""Receives a unit such as "bytes downloaded", the count so far, and the total if it is known."""


@dataclass
class Capture:
    """One change of the source, which becomes one patch of the relay log."""

    rows: Iterable[Row] = ()
    """May be a generator of any length. The other fields are read after it is consumed."""
    checkpoint: str | None = None
    """The capturer's own state, such as an ETag. It is stored atomically with `rows`."""
    timestamp: datetime | None = None
    """By default the current time."""
    rejected_rows: Sequence[ParseFailure] = ()
    """Invalid input that `ignore-bad-tuples` permits. It becomes dead letters."""
    is_sorted: bool = False
    """The added rows are in the order of their quad lines, so a reader need not sort them."""


@dataclass(frozen=True)
class CaptureContext:
    """The state of the relay log at the start of a capture."""

    location: str
    checkpoint: str | None
    """That of the last stored `Capture`; `None` if the relay log is new."""
    read_lines: Callable[[], Iterator[str]]
    """Yields the quads of the relay log as sorted quad lines: see `external_sort`."""
    cache_directory: Path | None
    """For indexes that can be rebuilt. It is deleted with the relay log, and may not exist."""
    is_temporary: bool
    """The captures will be discarded, as in a dry run, so `cache_directory` must not be changed."""
    max_shrink_percent: float | None
    """`None` with `--force`."""
    report_progress: ProgressCallback
    ignores_validator: bool = False
    """Read a state source even if its validator, such as an ETag, is unchanged."""

    def check_shrink(self, old_count: int, new_count: int) -> None:
        """Raise `DataError` if `max-shrink` forbids going from `old_count` to `new_count` quads."""
        if self.max_shrink_percent is not None:
            check_shrink(old_count, new_count, self.max_shrink_percent, self.location)


class Capturer(Protocol):
    """Reads the changes of a source that is not a patch log."""

    source_type: str
    """The value of the `type` setting that selects it."""
    location: str
    """The source's path or URL, without secrets. The cursor records it."""
    poll_seconds: float | None = None
    """The source's own interval between captures. It replaces the default one."""

    def check_access(self) -> None:
        """Raise if the source does not exist or is unreachable, without reading all of it."""

    def capture_changes(self, context: CaptureContext) -> Iterator[Capture]:
        """Yield the changes since `context.checkpoint`, under a lock on the relay log.

        Each capture is durable before the iterator resumes, and stays so if it then raises.
        """

    def close(self) -> None:
        """Release connections and files."""
