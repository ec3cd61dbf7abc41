"""Detects that the version index and the store disagree about a member's earlier versions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from syncd.errors import ConfigError, DataError
from syncd.remedies import ResetPipeline, RunCommand
from syncd.replication.batch import Batch
from syncd.replication.provenance.time_records import TransactionTime
from syncd.stores.base import Store
from syncd.stores.paged_results import select_all, stream_solutions, wrap_in_graph
from syncd.terms import Row
from syncd.transforms.versioning import version_iris
from syncd.transforms.versioning.vocabulary import DELETED_VERSIONS, EFFECTIVE_TIME

_TERMS_PER_QUERY = 500
_REBUILD = ResetPipeline(True, purpose="To rebuild all versions from the log")


@dataclass
class HistoryGapCheck:
    """Compares the index's output with `store`. `version_of` links a version to its member."""

    store: Store
    version_of: str

    def find_retention_error(self, batch: Batch) -> DataError | None:
        """Return an error if `keep-versions` expires or marks a version that was never written."""
        rows = [row for entry in batch.entries for row in entry.rows]
        new_versions = {s for op, s, _, _, _ in self._select_links(rows) if op == "A"}
        expected = {(s, g) for op, s, _, _, g in self._select_links(rows) if op == "D"}
        expected |= {(s, g) for _, s, p, _, g in rows if p == DELETED_VERSIONS}
        expected = {(s, g) for s, g in expected if s not in new_versions}
        stored = {(version, graph) for version, _, graph in self._read_links("?v", expected)}
        if missing := expected - stored:
            return DataError(
                f"keep-versions counts the version {min(missing)[0]}, which is missing from the "
                "store: a "
                "seek skipped its transaction, so expired versions would remain",
                code="retained-version-missing",
                where=self.store.name,
                remedies=[
                    RunCommand("verify", ("--repair",), purpose="To apply the skipped transactions")
                ],
            )
        return None

    def find_order_error(self, batch: Batch) -> DataError | None:
        """Return an error if a new version would sort before a stored version of its member."""
        inserts = batch.changes.inserts
        effective_times = {s: o for _, s, p, o, _ in inserts if p == EFFECTIVE_TIME}
        earliest: dict[tuple[str, str], datetime] = {}
        for _, version, _, member, graph in self._select_links(inserts):
            timestamp = version_iris.parse_date_timestamp(effective_times.get(version, ""))
            if time := timestamp or version_iris.parse_version(version):
                earliest[member, graph] = min(
                    time.instant, earliest.get((member, graph), time.instant)
                )
        for version, member, graph in self._read_links("?m", earliest):
            name = version_iris.parse_version(version)
            if name and version.startswith(member[:-1]) and name.instant > earliest[member, graph]:
                return DataError(
                    f"a new version of {member} would sort before the stored version {version}, "
                    "whose transaction's time is lost",
                    code="version-order-unknown",
                    where=self.store.name,
                    hint="Restore clock.sqlite, an earlier syncd's file in the state directory.",
                    remedies=[_REBUILD],
                )
        return None

    def select_unused_times(self, times: Iterable[TransactionTime]) -> list[TransactionTime]:
        """Return those of `times` that no stored version has; none if there are no versions."""
        unmatched: dict[str, list[TransactionTime]] = defaultdict(list)
        for time in times:
            unmatched[version_iris.build_clock_timestamp(time.milliseconds).text].append(time)
        graphs = ["?g", ""] if self.store.dialect.has_default_graph else ["?g"]
        has_versions = False
        for graph in graphs if unmatched else ():
            pattern = wrap_in_graph(self.store, graph, f"?v {self.version_of} ?m")
            for solution in stream_solutions(self.store, pattern, "?v"):
                if name := version_iris.parse_version(solution["v"]):
                    has_versions = True
                    unmatched.pop(name.timestamp, None)
        return [time for group in unmatched.values() for time in group if has_versions]

    def _select_links(self, rows: Sequence[Row]) -> list[Row]:
        return [
            row
            for row in rows
            if row[2] == self.version_of
            and row[1] != row[3]
            and row[1].startswith(row[3][:-1])
            and version_iris.parse_version(row[1])
        ]

    def _read_links(
        self, variable: str, terms_with_graphs: Iterable[tuple[str, str]]
    ) -> Iterator[tuple[str, str, str]]:
        """Yield each version, member and graph where `variable`, "?v" or "?m", is a given term."""
        terms_by_graph: dict[str, list[str]] = defaultdict(list)
        for term, graph in terms_with_graphs:
            terms_by_graph[graph].append(term)
        for graph, graph_terms in terms_by_graph.items():
            for start in range(0, len(graph_terms), _TERMS_PER_QUERY):
                values = " ".join(graph_terms[start : start + _TERMS_PER_QUERY])
                pattern = f"VALUES {variable} {{ {values} }} ?v {self.version_of} ?m"
                pattern = wrap_in_graph(self.store, graph, pattern)
                for solution in select_all(self.store, pattern, "?v ?m"):
                    yield solution["v"], solution["m"], graph


def build_clock_mismatch_error(unused_times: list[TransactionTime]) -> ConfigError:
    """Return the error for times in `clock.sqlite` that did not name the stored versions."""
    first_time = version_iris.build_clock_timestamp(unused_times[0].milliseconds).text
    return ConfigError(
        f"clock.sqlite has timestamps for {len(unused_times):,} applied transactions that match "
        f"no version in the store (first: {first_time})",
        code="clock-file-mismatch",
        hint="Another writer may have applied them. Upgrade that writer first.",
        remedies=[
            RunCommand("sync", ("--accept-change",), purpose="To migrate only the matching times")
        ],
    )
