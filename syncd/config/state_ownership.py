"""Decides whether a state directory of 0.1.0 belongs to a pipeline whose URL has a query.

That release named the directory without the query, so only the target's cursor can show it.
"""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from syncd import terms
from syncd.config.settings import PipelineSettings, Settings
from syncd.replication.cursor import StoreCursor
from syncd.replication.cursor_record import CursorRecord
from syncd.replication.prefilled_graphs import contains_triples
from syncd.state.directory_migration import (
    build_unwritable_error,
    confirm_copy,
    delete_copied_state,
    is_unconfirmed_copy,
)
from syncd.stores.base import Store


def adopt_state_directory(
    settings: Settings, pipeline: PipelineSettings, name: str, open_store: Callable[[], Store]
) -> None:
    """Copy 0.1.0's directory for the cursor `name`, and retain its files if they are its own."""
    settings.migrate_state_directory(pipeline, name)
    if not is_unconfirmed_copy(directory := settings.get_state_directory(pipeline, name)):
        return
    with closing(open_store()) as store:
        is_owner = _is_upgraded(StoreCursor(store, name, pipeline.state_graph).read_records())
        # After 0.1.0's reset, the clock file still has the times of the versions in the store.
        has_data = is_owner or contains_triples(store, terms.format_iri(pipeline.state_graph))
    try:
        if not is_owner:
            delete_copied_state(directory, retains_clock=has_data)
        confirm_copy(directory)
    except OSError as error:
        raise build_unwritable_error(directory, error) from None


def find_readable_directory(
    settings: Settings,
    pipeline: PipelineSettings,
    name: str,
    read_records: Callable[[], list[CursorRecord]],
) -> Path | None:
    """Return the state directory for a read-only command, or `None` if it is another's."""
    directory = settings.get_state_directory(pipeline, name)
    is_shared = is_unconfirmed_copy(directory) or settings.shares_state_directory(pipeline, name)
    return None if is_shared and not _is_upgraded(read_records()) else directory


def _is_upgraded(records: list[CursorRecord]) -> bool:
    return any(record.upgraded_at for record in records)
