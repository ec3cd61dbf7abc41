"""Applies skip, seek and reset to the pipelines of one source, one for each partition."""

from syncd.errors import DataError, UsageError
from syncd.position import Position, format_position
from syncd.replication import cursor_operations
from syncd.replication.cursor_record import SkipRecord
from syncd.replication.pipeline import Pipeline
from syncd.replication.stale_graphs import check_no_stale_graphs
from syncd.sources.snapshot.source import SnapshotSource


def locate_position(
    pipelines: list[Pipeline], label: str
) -> list[tuple[Pipeline, Position | None]]:
    """Return each pipeline whose source has the position `label`, with that position."""
    matches, errors = [], []
    for pipeline in pipelines:
        try:
            matches.append((pipeline, pipeline.source.locate_position(label)))
        except UsageError as error:
            errors.append(error)
    if not matches:
        raise errors[0]
    return matches


def skip_at_position(
    pipelines: list[Pipeline], label: str, rows_only: bool
) -> tuple[Pipeline, SkipRecord | None]:
    """Skip the failing transaction of the pipeline whose cursor is at `label`."""
    candidates = [  # Several partitions may be at "start".
        pipeline
        for pipeline in pipelines
        if pipeline.read_records() and format_position(pipeline.position) == label
    ]
    for pipeline in candidates or pipelines[:1]:
        if skip_record := cursor_operations.skip_transaction(pipeline, label, rows_only):
            break
    return pipeline, skip_record


def move_cursor(pipeline: Pipeline, position: Position | None) -> Position | None:
    """Set the cursor to `position`, and return its previous position."""
    pipeline.read_records()
    previous_position = pipeline.position
    if position is None:  # Like a reset, this would load a snapshot over stale quads.
        check_no_stale_graphs(pipeline, [])
    cursor_operations.seek_cursor(pipeline, position)
    if pipeline.manifest and (records := pipeline.read_records()):
        # Written now, so that a change before the next sync is detected.
        pipeline.manifest.write_baseline(records[0], records[0].copy_with_new_token)
    pipeline.read_records()
    pipeline.target.release_lock()
    return previous_position


def reset_cursors(pipelines: list[Pipeline], cleared_graphs: list[str], force: bool) -> bool:
    """Delete the cursors and clear `cleared_graphs`. Return whether there was a cursor."""
    for pipeline in pipelines if cleared_graphs else ():
        _check_replayable(pipeline)
    return cursor_operations.reset_pipelines(pipelines, cleared_graphs, force)


def _check_replayable(pipeline: Pipeline) -> None:
    assert isinstance(pipeline.source, SnapshotSource)
    try:
        pipeline.source.check_replayable()
    except DataError as error:
        error.hint = (
            "Nothing was cleared, since replaying the log would not restore the data.\n"
            "Restore the log's beginning, or repeat the reset with the snapshot and start-at "
            "settings of the next sync."
        )
        error.remedies = []
        raise
