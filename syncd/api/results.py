"""The results of `Replicator` methods. Their fields are those of the commands' JSON output."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from syncd.errors import SyncdError
from syncd.replication.cursor_record import SkipRecord
from syncd.replication.statistics import SyncStatistics


@dataclass(kw_only=True)
class SyncResult(SyncStatistics):
    """The counters of one sync, and the cursor's position after it."""

    name: str
    position: str | None
    dead_letters: Path | None
    """The dead-letter file, if rows were rejected."""
    seconds: float
    error: SyncdError | None = None
    partitions: list["SyncResult"] = field(default_factory=list)
    """The result of each partition, if the source has several."""

    def to_json(self) -> dict[str, Any]:
        """Return the fields of `sync --json`, except `error`."""
        return {
            "name": self.name,
            "position": self.position,
            **super().to_json(),
            "dead_letters": self.dead_letters and str(self.dead_letters),
            "seconds": round(self.seconds, 3),
        }


@dataclass(frozen=True)
class GraphDiscrepancies:
    """The discrepancy counts of one graph, and sample `triples` of each kind."""

    graph: str
    missing: int
    deleted: int
    unknown: int
    triples: dict[str, list[str]]


@dataclass(frozen=True)
class VerifyResult:
    """The result of comparing a store with its log."""

    name: str
    position: str
    equal: bool
    quads: int
    missing: int
    deleted: int
    unknown: int
    repaired: dict[str, int]
    notes: list[str]
    graphs: list[GraphDiscrepancies]


@dataclass(frozen=True)
class CheckOutcome:
    """The outcome of one check: a `finding` if it passed, else an `error`."""

    finding: str = ""
    error: SyncdError | None = None

    @property
    def ok(self) -> bool:
        """Whether the check passed."""
        return self.error is None


@dataclass
class CheckResult:
    """The outcomes of `checks` by name. An outcome is `None` if a prerequisite failed."""

    name: str
    checks: dict[str, CheckOutcome | None]
    dialect: str | None = None
    guarantee: str | None = None

    @property
    def errors(self) -> list[SyncdError]:
        """The errors of the failed checks."""
        return [outcome.error for outcome in self.checks.values() if outcome and outcome.error]

    @property
    def ok(self) -> bool:
        """Whether no check failed."""
        return not self.errors


@dataclass(frozen=True)
class SkipResult:
    """The result of a skip. `skipped` is `None` if the transaction was applied instead."""

    name: str
    position: str
    skipped: SkipRecord | None
    dead_letters: Path | None


@dataclass(frozen=True)
class SeekResult:
    """The cursor's previous position (`was`) and its new `position`."""

    name: str
    was: str
    position: str
    partitions: list["SeekResult"] = field(default_factory=list)
    """The result of each partition, if several cursors moved."""


@dataclass(frozen=True)
class ResetResult:
    """Whether a reset deleted a cursor, and the graphs that it `cleared`."""

    name: str
    had_cursor: bool
    cleared: list[str]
