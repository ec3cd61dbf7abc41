"""Protects the readers of an embedded store from a transaction that a crash left half written."""

from itertools import pairwise

from syncd.errors import ConfigError, DataError, TryLater
from syncd.position import format_position
from syncd.replication.cursor import list_cursors
from syncd.stores.base import Store


def check_no_interrupted_write(store: Store, state_graph: str) -> None:
    """Raise `TryLater` if `store` is embedded, and a pipeline has written part of a transaction."""
    if not store.is_exclusive:
        return
    try:
        records = list_cursors(store, state_graph)
    except (ConfigError, DataError):  # A query is the way to inspect an unreadable record.
        return
    records.sort(key=lambda item: (item[0], item[1].sort_key))
    for (name, lower), (other_name, higher) in pairwise(records):
        if (name, lower.epoch) != (other_name, higher.epoch) or lower.sort_key == higher.sort_key:
            continue
        from syncd.sources.snapshot.source import is_chunk

        if not is_chunk(higher.position):  # A snapshot is readable while it loads.
            raise TryLater(
                f"the pipeline {name!r} was interrupted in the transaction after position "
                f"{format_position(lower.position)}, so the store has only part of it",
                code="write-interrupted",
                where=store.name,
                hint="Run that pipeline's sync or daemon, which completes the transaction.",
            )
