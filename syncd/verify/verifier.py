"""Compares a store with its log while the daemon may be writing to it.

The log is replayed to the cursor, the store is read, and then the cursor again. Only quads that
no transaction changed in between are compared.
"""

import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import count, groupby

from syncd.diff.quad_history import build_tagged_lines
from syncd.errors import DataError, UsageError
from syncd.filesystem.external_sort import ExternalSorter
from syncd.remedies import ResetPipeline, RunCommand
from syncd.replication.cursor_record import get_max_sort_key
from syncd.replication.log_target.target import PatchLogTarget
from syncd.replication.prefilled_graphs import is_prefilled
from syncd.replication.value_conflicts import may_have_lexical_variants
from syncd.stores.quad_scanner import QuadScanner
from syncd.terms import Row
from syncd.transforms.versioning.version_iris import is_version
from syncd.verify.comparison import Comparison
from syncd.verify.discrepancy import Discrepancy, DiscrepancyKind
from syncd.verify.log_comparison import LogComparison
from syncd.verify.log_replay import LogReplayer

_MAX_LISTED_GRAPHS = 200
_PIPELINE_IRI_PREFIX = "<urn:syncd:pipeline:"


class Verifier(ExitStack):
    """Verifies a store against the logs of one source, one per partition. Close it after use."""

    def __init__(self, replays: list[LogReplayer], state_graph: str) -> None:
        super().__init__()
        self.replays = replays
        self.target = replays[0].pipeline.target
        self.quads = 0
        self.other_pipelines: list[str] = []
        self._pruned: Collection[str] = ()
        self._lacks_snapshot = False
        self._excluded_version_quads = 0
        self._state_graph = state_graph
        self._discrepancies = self.enter_context(ExternalSorter())
        # With no name, SQLite keeps it in a temporary file.
        self._changed_keys = self.enter_context(closing(sqlite3.connect("")))
        self._changed_keys.execute("CREATE TABLE changed (key INTEGER PRIMARY KEY)")
        self._changed_keys.execute("CREATE TABLE foreign_versions (member, graph, key)")
        self._has_changes = False

    def compare_store(self, ignore_unknown: bool = False, pruned: Collection[str] = ()) -> None:
        """Compare the store with the logs, always reporting unknown quads in `pruned` graphs."""
        with ExternalSorter() as history, ExternalSorter() as stored:
            graphs = self._replay_logs(history) | {*pruned}
            self._pruned, self._lacks_snapshot = (
                pruned,
                any(replay.starts_late for replay in self.replays),
            )
            if pruned and self._lacks_snapshot:
                raise UsageError(
                    "cannot prune: the replica was loaded from a dump, and the snapshot "
                    "setting is missing",
                    code="prune-needs-snapshot",
                    remedies=[
                        RunCommand("verify", ("--snapshot", "FILE"), purpose="To include the dump")
                    ],
                )
            if refused_graphs := sorted(graph for graph in pruned if not self.can_prune(graph)):
                raise UsageError(
                    f"--prune is refused for {refused_graphs[0] or 'the default graph'}: the log "
                    "is not known to cover its entire history",
                    code="prune-refused",
                    hint="Unknown quads may come from an earlier log, or from before the cursor.",
                    remedies=[
                        ResetPipeline(True, purpose="To delete them and replicate only this log")
                    ],
                )
            own_names = {replay.pipeline.name for replay in self.replays}
            # A cursor that never moved, as after a mistyped glob, has written nothing.
            other_records = self.replays[0].pipeline.cursor.read_other_pipelines()
            other_names = {
                name
                for name, record in other_records
                if (record.position or record.reached or record.origin)
                and self.replays[0].has_cursor
            }
            self.other_pipelines = sorted(other_names - own_names)
            ignore_unknown = ignore_unknown or self._lacks_snapshot
            is_shared = ignore_unknown or bool(self.other_pipelines)

            def is_reported(unknown: Discrepancy) -> bool:
                if self._is_excluded(unknown):
                    return False
                is_foreign = is_shared and unknown.g not in graphs
                return unknown.g in pruned or not (ignore_unknown or is_foreign)

            comparison: Comparison | LogComparison
            if isinstance(self.target, PatchLogTarget):
                comparison = LogComparison(self.target.storage)
                discrepancies = comparison.find_discrepancies(history)
            else:
                committer = self.replays[0].pipeline.committer
                scanner = QuadScanner(
                    committer.store, self._state_graph, stored, committer.native_blank_nodes
                )
                scanner.scan_graphs(
                    graphs if is_shared and len(graphs) <= _MAX_LISTED_GRAPHS else None,
                    (subject for subject, _ in groupby(line.split("\t", 2)[1] for line in history)),
                    all_subjects=bool(pruned) or not ignore_unknown,
                )
                self.replays[0].adapt_stored_lines(stored, self._state_graph)
                self.target.release_lock()
                comparison = Comparison(committer.literals, scanner.default_is_union)
                discrepancies = comparison.find_discrepancies(history, stored)
                if self._lacks_snapshot:  # The replay omits the forms that precede start-at.
                    discrepancies = (
                        discrepancy
                        for discrepancy in discrepancies
                        if discrepancy.kind is not DiscrepancyKind.DELETED
                        or not committer.literals.has_present_form(discrepancy.row)
                    )
            for discrepancy in discrepancies:
                if discrepancy.kind is not DiscrepancyKind.UNKNOWN or is_reported(discrepancy):
                    self._discrepancies.add(discrepancy.text)
            self.quads = comparison.quads
        self.track_changes()

    def is_difference(self, discrepancy: Discrepancy) -> bool:
        """Return false for an unknown quad that another pipeline or log may have written."""
        if discrepancy.kind is not DiscrepancyKind.UNKNOWN or discrepancy.g in self._pruned:
            return True
        return not self.other_pipelines and self._log_covers_history()

    def can_prune(self, graph: str) -> bool:
        """Return whether the replay is known to cover the whole history of `graph`."""
        records = [replay.records[0] for replay in self.replays]
        origin = records[0].origin or {}
        # With start-at alone, the earlier data is declared to be the dump that the replay loads.
        is_declared = origin.get("start") and not origin["snapshot"]
        # A partition's cursor may be created after another partition has written to `graph`.
        has_earlier_data = all(is_prefilled(graph, record.prefilled_graphs) for record in records)
        return self._log_covers_history() and bool(is_declared or not has_earlier_data)

    def _log_covers_history(self) -> bool:
        return all(
            record.log_covers_history for replay in self.replays for record in replay.records
        )

    def list_notes(self) -> list[str]:
        """Return notes on what the comparison could not cover."""
        notes = []
        if self.replays[0].is_behind:
            notes.append("The source has changes that the next sync will apply.")
        if self._lacks_snapshot:
            notes.append(
                "The dump that the replica was loaded from was not compared: add --snapshot FILE."
            )
        if not self._log_covers_history():
            notes.append("Unknown quads do not count, since they may come from an earlier log.")
        if self._excluded_version_quads:
            notes.append(
                f"Quads not compared: {self._excluded_version_quads:,}, of versions that the "
                "replay does not create. They are from compacted patches or an earlier log, were "
                "written concurrently, or their timestamps are not in this --state-dir."
            )
        if self.other_pipelines:
            names = ", ".join(self.other_pipelines)
            notes.append(f"Unknown quads do not count, since other pipelines write here: {names}.")
        if any(
            get_max_sort_key(replay.records) > replay.records[0].sort_key for replay in self.replays
        ):
            notes.append(
                "The store contains changes from beyond the cursor, and their quads were not "
                "compared. A sync will reconcile them."
            )
        return notes

    def track_changes(self) -> None:
        """Read the cursors, and record the quads that the logs have changed since the replay."""
        for replay in self.replays:
            for rows in replay.replay_attempted():
                self._has_changes = True
                keys = ((_hash_quad(row),) for row in rows)
                self._changed_keys.executemany("INSERT OR IGNORE INTO changed VALUES (?)", keys)

    def list_discrepancies(self) -> Iterator[Discrepancy]:
        """Return the discrepancies, sorted by graph and then by kind."""
        return self.filter_unchanged(map(Discrepancy.from_text, self._discrepancies))

    def check_repair_adds_no_duplicate(self) -> None:
        """Raise `DataError` if a missing version may be in the store under another IRI."""
        if not self._excluded_version_quads:
            return
        execute = self._changed_keys.execute
        execute("CREATE INDEX IF NOT EXISTS by_member ON foreign_versions (member, graph)")
        query = (
            "SELECT 1 FROM foreign_versions WHERE (member, graph) = (?, ?) "
            "AND key NOT IN (SELECT key FROM changed)"
        )
        for missing in self.list_discrepancies():
            is_version_link = missing.kind is DiscrepancyKind.MISSING and _is_member_link(missing)
            if is_version_link and execute(query, (missing.o, missing.g)).fetchone():
                raise DataError(
                    f"nothing was repaired: the store does not contain {missing.s}, but has "
                    "versions of "
                    f"{missing.o} that the log does not produce, so adding it may duplicate one",
                    code="repair-would-duplicate-versions",
                    where=self.target.name,
                    hint="They were written with other versioning settings, times or log content.",
                    remedies=[ResetPipeline(True, purpose="To rebuild all versions from the log")],
                )

    def filter_unchanged(self, discrepancies: Iterable[Discrepancy]) -> Iterator[Discrepancy]:
        """Yield those of `discrepancies` whose quad has not changed since the replay."""
        query = "SELECT 1 FROM changed WHERE key = ?"
        for discrepancy in discrepancies:
            if not (
                self._has_changes
                and self._changed_keys.execute(query, [_hash_quad(discrepancy.row)]).fetchone()
            ):
                yield discrepancy

    def _is_excluded(self, unknown: Discrepancy) -> bool:
        """Return whether `subject` is a cursor or a version, which outlives its log."""
        if self.replays[0].pipeline.transaction_reader.states and is_version(unknown.s):
            self._excluded_version_quads += 1
            if _is_member_link(unknown):
                values = (unknown.o, unknown.g, _hash_quad(unknown.row))
                self._changed_keys.execute("INSERT INTO foreign_versions VALUES (?, ?, ?)", values)
            return True
        return unknown.s.startswith(_PIPELINE_IRI_PREFIX)

    def _replay_logs(self, history: ExternalSorter) -> set[str]:
        """Add the logs' changes to `history`, and return the graphs that occur in them."""
        graphs: set[str] = set()
        numbers = count()
        # The second pass reads what the daemon applied during the first.
        for log, replay in [*enumerate(self.replays)] * 2:
            for rows in replay.replay_applied():
                history.extend(build_tagged_lines(rows, next(numbers), log))
                graphs.update([row[4] for row in rows])
        history.release_memory()  # The scan that follows needs the most.
        return graphs


def _is_member_link(quad: Discrepancy) -> bool:
    """Return whether `quad` links a version to its member, whose IRI is a prefix of its own."""
    return quad.s != quad.o and quad.s.startswith(quad.o[:-1]) and is_version(quad.s)


def _hash_quad(row: Row) -> int:
    """Hash a quad. Typed objects of one property share a key, since the store may merge them."""
    _, s, p, o, g = row
    return hash((s, p, "" if may_have_lexical_variants(o) else o, g))
