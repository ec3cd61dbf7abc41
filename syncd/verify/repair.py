"""Repairs a store with conditional updates, so that it never reverts a concurrent commit."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from itertools import chain, groupby

from syncd import event_log
from syncd.diff.components import has_blank_node
from syncd.errors import Refused, TryLater, truncate_text
from syncd.filesystem.external_sort import split_batches
from syncd.formats.sparql_update import NetChanges
from syncd.log_store.patches import REPAIR_HEADER, NewPatch
from syncd.replication.literals.tracker import WritePlan
from syncd.replication.log_target.target import PatchLogTarget
from syncd.replication.pipeline import Pipeline
from syncd.replication.target import CommitResult, CursorUpdate
from syncd.state.dead_letters import format_row
from syncd.stores.bisection import bisect_on_error
from syncd.stores.dialects import Dialect
from syncd.stores.virtuoso_literals import parse_short_point
from syncd.terms import Row
from syncd.verify.discrepancy import Discrepancy, DiscrepancyKind
from syncd.verify.literal_matching import list_indistinguishable_terms
from syncd.verify.verifier import Verifier

_REPAIR_BATCH_SIZE = 2000
_MAX_ATTEMPTS = 100


def repair_discrepancies(
    verifier: Verifier, discrepancies: Iterable[Discrepancy]
) -> Counter[DiscrepancyKind]:
    """Repair `discrepancies`, and return how many of each kind the store accepted."""
    verifier.check_repair_adds_no_duplicate()
    repaired_counts: Counter[DiscrepancyKind] = Counter()
    pipeline = verifier.replays[0].pipeline
    uses_native_blank_nodes = (
        isinstance(pipeline.target, PatchLogTarget) or pipeline.committer.native_blank_nodes
    )
    # SPARQL cannot name a real blank node.
    discrepancies = (
        discrepancy
        for discrepancy in discrepancies
        if uses_native_blank_nodes or not has_blank_node(discrepancy.line)
    )
    for batch in split_batches(discrepancies, _REPAIR_BATCH_SIZE):
        batch.sort(key=lambda discrepancy: discrepancy.log)
        for _, log_discrepancies in groupby(batch, lambda discrepancy: discrepancy.log):
            repaired_counts.update(
                discrepancy.kind for discrepancy in _repair_batch(verifier, list(log_discrepancies))
            )
    return repaired_counts


def _repair_batch(verifier: Verifier, discrepancies: list[Discrepancy]) -> Iterable[Discrepancy]:
    def report_refusal(discrepancy: Discrepancy, refusal: Refused) -> list[Discrepancy]:
        row = truncate_text(format_row(discrepancy.row), 400)
        event_log.warning("repair_refused", row=row, cause=refusal.what)
        # On a store without rollback, the refused request has left its cursor record.
        return _commit_repair(verifier, [], discrepancy.log)

    results = bisect_on_error(
        discrepancies, partial(_commit_repair, verifier), Refused, report_refusal
    )
    return chain.from_iterable(results)


def _commit_repair(
    verifier: Verifier, discrepancies: list[Discrepancy], log: int = 0
) -> list[Discrepancy]:
    replay = verifier.replays[discrepancies[0].log if discrepancies else log]
    for _ in range(_MAX_ATTEMPTS):
        verifier.track_changes()
        discrepancies = list(verifier.filter_unchanged(discrepancies))
        lowest = replay.records[0]
        lowest_records = [record for record in replay.records if record.sort_key == lowest.sort_key]
        write = CursorUpdate(lowest, lowest.copy_with_new_token(writer=""), lowest_records)
        if _submit_repair(replay.pipeline, write, discrepancies).is_applied:
            return discrepancies
    raise TryLater(
        f"another writer moved the cursor before each of {_MAX_ATTEMPTS} repair attempts",
        code="verify-interrupted",
        hint="Repair again when it has caught up, or stop it first.",
    )


def _submit_repair(
    pipeline: Pipeline, update: CursorUpdate, discrepancies: list[Discrepancy]
) -> CommitResult:
    if isinstance(pipeline.target, PatchLogTarget):
        rows = [discrepancy.row for discrepancy in discrepancies]
        patch = NewPatch(rows, headers={REPAIR_HEADER: '"true"'})
        return pipeline.target.commit_patch(update, patch)
    committer = pipeline.committer
    changes = _build_changes(discrepancies, committer.store.dialect)
    removed = [
        discrepancy.row
        for discrepancy in discrepancies
        if discrepancy.kind is not DiscrepancyKind.MISSING and not discrepancy.retained_objects
    ]
    note_deletes = committer.literals.build_note_deletes(removed, update.guard.literal_styles)
    changes = changes._replace(deletes=[*changes.deletes, *note_deletes])
    return committer.submit_plan(update, WritePlan(changes)).wait()


def _build_changes(discrepancies: list[Discrepancy], dialect: Dialect) -> NetChanges:
    deletes: list[Row] = [
        ("D", discrepancy.s, discrepancy.p, o, discrepancy.g)
        for discrepancy in discrepancies
        if discrepancy.kind is not DiscrepancyKind.MISSING
        for o in list_indistinguishable_terms(dialect, discrepancy.o)
    ]
    inserts: list[Row] = [
        discrepancy.row
        for discrepancy in discrepancies
        if discrepancy.kind is DiscrepancyKind.MISSING
    ]
    # This also deletes the same point if Virtuoso holds it in single precision.
    deletes += [("D", s, p, o, g) for _, s, p, o, g in inserts if parse_short_point(o)]
    inserts += [
        ("A", discrepancy.s, discrepancy.p, o, discrepancy.g)
        for discrepancy in discrepancies
        for o in discrepancy.retained_objects
    ]
    return NetChanges(deletes, list(dict.fromkeys(inserts)))
