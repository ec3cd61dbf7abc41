"""The operator's commands on a cursor: skip, seek and reset."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from syncd.errors import (
    DataError,
    InvalidTransactionError,
    SyncdError,
    TryLater,
    Unavailable,
    UsageError,
    Waiting,
)
from syncd.position import Position, format_position, get_sort_key
from syncd.remedies import RunCommand, SkipTransaction
from syncd.replication.cursor import StoreCursor
from syncd.replication.cursor_record import CursorRecord, SkipRecord, get_max_sort_key
from syncd.replication.pipeline import Pipeline
from syncd.replication.retry import catch_up
from syncd.replication.sparql.target import SparqlTarget, require_sparql_target
from syncd.replication.stale_graphs import check_no_stale_graphs
from syncd.replication.target import CursorUpdate, Target
from syncd.sources.base import UnreadableEntry
from syncd.sources.snapshot.source import is_in_log
from syncd.state.dead_letters import DeadLetter, format_row

_MAX_SEEK_ATTEMPTS = 20
_MAX_GUARDED_ATTEMPTS = 5


def skip_transaction(pipeline: Pipeline, position_name: str, rows_only: bool) -> SkipRecord | None:
    """Skip the transaction after `position_name`. If it now applies, return `None` instead."""
    pipeline.read_records()
    if (current_name := format_position(pipeline.position)) != position_name:
        raise UsageError(
            f"the cursor is at {current_name}, not {position_name}; nothing was skipped",
            code="skip-position-mismatch",
            remedies=[RunCommand("status", purpose="To show the cursor's position")],
        )
    pipeline.batch_reader.disable_batching()
    try:
        _advance_past(pipeline, position_name)
        return None
    except (InvalidTransactionError, UnreadableEntry) as error:
        cause = error
    if not rows_only and len(pipeline.read_records()) > 1:
        raise DataError(
            f"the transaction after position {position_name} is partially applied, so it cannot "
            "be skipped entirely",
            code="transaction-partly-applied",
            where=cause.where,
            remedies=[SkipTransaction(position_name, True, purpose="To skip its invalid rows")],
        )
    if isinstance(cause, UnreadableEntry):
        entry, rows_only = cause.entry, False
    else:
        entry = next(
            entry for entry in pipeline.source.read_entries(pipeline.position) if entry.position
        )
    assert entry.position
    timestamp = datetime.now(UTC).isoformat(timespec="seconds")
    skip = SkipRecord(entry.position.key, position_name, rows_only, cause.what, timestamp)
    if not rows_only:
        transaction = entry.transaction
        lines = [*map(format_row, transaction.rows), *(row.text for row in transaction.bad_rows)]
        letter = DeadLetter("skip", entry.source, transaction.line, cause.what, "\n".join(lines))
        pipeline.transaction_reader.dead_letters.append_letters(skip.key, [letter])
    pipeline.batch_reader.add_skip(skip)
    _advance_past(pipeline, position_name)
    return skip


def seek_cursor(pipeline: Pipeline, position: Position | None) -> None:
    """Replace every record by one at `position`, in a new epoch. No data changes."""
    _save_cursor_position(pipeline)
    own_tokens = set()
    for attempt in range(1, _MAX_SEEK_ATTEMPTS + 1):
        records = pipeline.cursor.read_records()
        if not records:
            pipeline.cursor.create_record(pipeline.build_first_record())
            continue
        _check_no_partial_transaction(pipeline.target, records, position)
        guard = next((record for record in records if record.token not in own_tokens), records[0])
        new_record = guard.copy_with_new_token(
            log_covers_history=all(
                record.log_covers_history and _is_position_in_log(pipeline, record.position)
                for record in records
            ),
            epoch=max(record.epoch for record in records) + 1,
            position=position,
            blank_nodes=tuple(sorted({flag for record in records for flag in record.blank_nodes})),
            writer="",
            reached=get_max_sort_key(records),
        )
        own_tokens.add(new_record.token)
        if attempt == _MAX_GUARDED_ATTEMPTS + 1 and isinstance(pipeline.cursor, StoreCursor):
            # A chain replaces each guard before it can be used, so it must be stopped first.
            pipeline.cursor.begin_epoch(new_record)
            continue
        result = pipeline.target.write_cursor(CursorUpdate(guard, new_record, records))
        if result.is_applied and len(result.records or ()) == 1:
            return
    raise TryLater(
        f"another writer moved the cursor during each of {_MAX_SEEK_ATTEMPTS} attempts",
        code="cursor-contention",
        hint="Stop the daemon, then seek again.",
    )


def reset_pipelines(
    pipelines: list[Pipeline], clear: Iterable[str] = (), force: bool = False
) -> bool:
    """Delete the cursors and the transformers' state, and empty the graphs in `clear`.

    The pipelines share one target. Return whether any had a cursor. `force` declares that they
    have written to no graph outside `clear`.
    """
    target, graphs = pipelines[0].target, list(clear)
    clear_functions = _prepare_clears(target, graphs) if graphs else []
    states = [state for pipeline in pipelines for state in pipeline.transaction_reader.states]
    for state in states:
        state.check_format()
    for pipeline in () if force and graphs else pipelines:
        check_no_stale_graphs(pipeline, graphs)
    for pipeline in pipelines:
        _save_cursor_position(pipeline)
        if pipeline.cursor_marker:
            pipeline.cursor_marker.delete_marker()
    # The cursors are deleted first, so that a crash never leaves one without its data, and again
    # afterwards, in case a daemon has created one since.
    had_cursors = [pipeline.cursor.delete_records() for pipeline in pipelines]
    for clear_graph in clear_functions:
        clear_graph()
        for pipeline in pipelines:
            pipeline.cursor.delete_records()
    for state in states:
        state.delete_state()
    return any(had_cursors)


def _prepare_clears(target: Target, graphs: list[str]) -> list[Callable[[], None]]:
    """Return a function that empties each of `graphs`, or raise if one cannot be emptied."""
    from syncd.replication.log_target.target import PatchLogTarget  # Slow to import.

    if isinstance(target, PatchLogTarget):
        target.storage.check_complete()
        return [partial(target.clear_graph, graph) for graph in graphs]
    sparql_target = require_sparql_target(target)
    updates = sparql_target.build_clear_updates(graphs)
    return [partial(sparql_target.clear_graph, graph, update) for graph, update in updates.items()]


def _check_no_partial_transaction(
    target: Target, records: list[CursorRecord], position: Position | None
) -> None:
    """Raise if a seek to `position` would retain half of an interrupted write permanently.

    On a server, several records may be due to an active writer, or to a row that it rejects.
    """
    if not (isinstance(target, SparqlTarget) and target.store.is_exclusive):
        return
    lowest, highest = records[0], records[-1]
    is_omitted = lowest.sort_key < highest.sort_key <= get_sort_key(position)
    if is_omitted and lowest.epoch == highest.epoch:
        raise DataError(
            f"the transaction after position {format_position(lowest.position)} is partially "
            "applied, so the cursor cannot be moved past it",
            code="transaction-partly-applied",
            where=target.name,
            hint=f"Run sync with --until {format_position(highest.position)} to complete it, "
            "then seek again.",
        )


def _save_cursor_position(pipeline: Pipeline) -> None:
    if provenance := pipeline.transaction_reader.provenance:
        provenance.save_cursor_position(pipeline.target)


def _is_position_in_log(pipeline: Pipeline, position: Position | None) -> bool:
    """Return whether the pipeline's log is known to continue from `position`."""
    if position is None:
        return True
    try:
        with suppress(Waiting, UnreadableEntry):
            if next(pipeline.source.read_entries(position), None):
                return True
        # An empty log yields nothing after any position, and raises no error.
        return not is_in_log(position) or pipeline.source.locate_position("end") is not None
    except Unavailable:
        raise
    except SyncdError:
        return False


def _advance_past(pipeline: Pipeline, position_name: str) -> None:
    catch_up(pipeline, is_done=lambda: format_position(pipeline.position) != position_name)
