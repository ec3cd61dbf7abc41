"""The undo log: how to revert each transaction that the store has not yet confirmed."""

import json
import sqlite3

from syncd.position import SortKey
from syncd.transforms.versioning.key_value_table import Change

UndoRecord = tuple[SortKey, str, list[Change]]
"""A transaction's sort key, its position key, and the values that it replaced."""


def append_records(connection: sqlite3.Connection, records: list[UndoRecord]) -> None:
    """Store `records`, which are in log order, as one row."""
    if records:
        text = json.dumps(records, separators=(",", ":"), check_circular=False)
        connection.execute("INSERT INTO journal VALUES (?, ?, ?)", (*records[-1][0], text))


def prune_records(connection: sqlite3.Connection, confirmed: SortKey) -> None:
    """Delete the rows that hold no record after `confirmed`."""
    connection.execute("DELETE FROM journal WHERE (major, minor) <= (?, ?)", confirmed)


def clear_records(connection: sqlite3.Connection) -> None:
    """Delete every record."""
    connection.execute("DELETE FROM journal")


def pop_records(connection: sqlite3.Connection, confirmed: SortKey) -> list[UndoRecord]:
    """Delete every record, and return those after `confirmed`, oldest first."""
    rows = connection.execute("SELECT transactions FROM journal ORDER BY major, minor").fetchall()
    clear_records(connection)
    entries = (entry for (text,) in rows for entry in json.loads(text))
    records = [((major, minor), key, undo) for (major, minor), key, undo in entries]
    return [record for record in records if record[0] > confirmed]
