"""Builds the state that a versioned pipeline keeps in its target."""

from functools import partial
from pathlib import Path

from syncd.config.settings import PipelineSettings
from syncd.config.transformer_factory import Transformers
from syncd.replication.log_target import stored_versions
from syncd.replication.log_target.storage import read_final_rows
from syncd.replication.log_target.target import PatchLogTarget
from syncd.replication.provenance.compacted_history import CompactedHistory, read_store_rows
from syncd.replication.provenance.history_gaps import HistoryGapCheck
from syncd.replication.provenance.log_start import LogStart
from syncd.replication.provenance.times import TransactionTimes
from syncd.replication.provenance.tracker import Provenance, has_versions
from syncd.replication.provenance.version_conflicts import StoreConflictCheck, VersionConflictCheck
from syncd.replication.sparql.target import require_sparql_target
from syncd.replication.target import Target
from syncd.sources.base import PatchSource


def build_provenance(
    settings: PipelineSettings,
    transformers: Transformers,
    source: PatchSource,
    target: Target,
    state_path: Path,
    accept_change: bool,
) -> Provenance:
    """Return the provenance of a pipeline from `source` to `target`."""
    version_of = transformers.version_of
    conflict_check: VersionConflictCheck
    gap_check = None
    if isinstance(target, PatchLogTarget):
        has_any_version = partial(stored_versions.has_versions, target.storage, version_of)
        conflict_check = stored_versions.LogConflictCheck(target.storage, version_of)
        history = CompactedHistory(partial(read_final_rows, target.storage), settings.default_graph)
    else:
        store, is_native = require_sparql_target(target).store, settings.blank_nodes == "native"
        has_any_version = partial(has_versions, store, version_of)
        conflict_check = StoreConflictCheck(store, version_of)
        gap_check = HistoryGapCheck(store, version_of)
        read_rows = partial(read_store_rows, store, settings.state_graph, is_native)
        history = CompactedHistory(read_rows, settings.default_graph)
    log_start = LogStart(
        target.cursor,
        source,
        has_any_version,
        accept_change,
        partial(has_any_version, transformers.version_graph),
    )
    times = TransactionTimes(target.cursor, clock_path=state_path / "clock.sqlite")
    return Provenance(times, log_start, conflict_check, history, gap_check)
