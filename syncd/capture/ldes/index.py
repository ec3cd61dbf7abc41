"""`StreamIndex`: the client's progress, in a SQLite cache of the relay log's journal.

Each write is recorded, and `commit` puts the record in the patch that has the data. The relay log
is therefore authoritative, and a database that does not match its checkpoint is rebuilt from it.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from syncd import event_log
from syncd.capture.base import Capture, CaptureContext
from syncd.capture.ldes.journal import Statement, encode_record, read_records
from syncd.errors import ConfigError
from syncd.terms import Row
from syncd.transforms.versioning.sqlite_connection import open_connection

FORMAT_VERSION = 1
PATCH_ROW_COUNT = 8000
"""A patch is appended once it has this many data rows, or this many writes to the index."""

_FILE_NAME = "ldes-index.sqlite"
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA cache_size = -32768;
CREATE TABLE IF NOT EXISTS checkpoint (text);
CREATE TABLE IF NOT EXISTS properties (name PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS immutable_pages (url PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS frontier (url PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS mutable_pages (url PRIMARY KEY, validators, links);
CREATE TABLE IF NOT EXISTS members (iri PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS entities (iri PRIMARY KEY, member, member_order, is_finalizer, quads);
CREATE TABLE IF NOT EXISTS shared_quads (hash, entity, PRIMARY KEY (hash, entity)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS finalized_transactions (id PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS pending_members (iri, entity, member_order, quads, id, is_finalizer);
CREATE INDEX IF NOT EXISTS pending_by_transaction ON pending_members (id);
"""
# The journal stores these names and their parameters, so they are part of its format.
_WRITE_STATEMENTS = {
    "set_property": "REPLACE INTO properties VALUES (?, ?)",
    "add_immutable_page": "INSERT OR IGNORE INTO immutable_pages VALUES (?)",
    "add_to_frontier": "INSERT OR IGNORE INTO frontier VALUES (?)",
    "remove_from_frontier": "DELETE FROM frontier WHERE url = ?",
    "set_mutable_page": "REPLACE INTO mutable_pages VALUES (?, ?, ?)",
    "remove_mutable_page": "DELETE FROM mutable_pages WHERE url = ?",
    "add_member": "INSERT INTO members VALUES (?)",
    "set_entity": "REPLACE INTO entities VALUES (?, ?, ?, ?, ?)",
    "add_shared_quad": "INSERT OR IGNORE INTO shared_quads VALUES (?, ?)",
    "remove_shared_quad": "DELETE FROM shared_quads WHERE hash = ? AND entity = ?",
    "finalize_transaction": "INSERT OR IGNORE INTO finalized_transactions VALUES (?)",
    "add_pending_member": "INSERT INTO pending_members VALUES (?, ?, ?, ?, ?, ?)",
    "remove_pending_members": "DELETE FROM pending_members WHERE id = ?",
}


class StreamIndex:
    """The index at the checkpoint of `context`. Closing it discards any uncommitted writes."""

    def __init__(self, context: CaptureContext) -> None:
        self._statements: list[Statement] = []
        self._write_count = 0
        self._pending_rows: list[Row] = []
        self._record_count = _parse_record_count(context)
        self._connection = _open_database(context)
        try:
            self._connection.executescript(_SCHEMA)
            self._connection.execute("BEGIN IMMEDIATE")
            if self.query("SELECT text FROM checkpoint") != [(context.checkpoint,)]:
                self._rebuild_tables(context)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Close the database."""
        self._connection.close()

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        """Return the result rows of `sql`, which sees uncommitted writes."""
        return self._connection.execute(sql, parameters).fetchall()

    def query_keys(self, sql: str, keys: Sequence[str]) -> list[Any]:
        """Like `query`, for a statement that ends in `IN`, which is applied to `keys`."""
        return self.query(f"{sql} (SELECT value FROM json_each(?))", json.dumps(keys))

    def write(self, name: str, parameter_rows: list[Any]) -> None:
        """Execute the write statement `name` for each of `parameter_rows`, and record it."""
        if parameter_rows:
            self._connection.executemany(_WRITE_STATEMENTS[name], parameter_rows)
            self._statements.append((name, parameter_rows))
            self._write_count += len(parameter_rows)

    def add_rows(self, rows: Iterable[Row]) -> None:
        """Add `rows` to the next patch."""
        self._pending_rows += rows

    def get_property(self, name: str) -> Any:
        """Return the value of the property `name`, or `None`."""
        rows = self.query("SELECT value FROM properties WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else None

    def set_property(self, name: str, value: Any) -> None:
        """Store `value`, which JSON must be able to represent, unless it is unchanged."""
        if json.dumps(self.get_property(name)) != (text := json.dumps(value)):
            self.write("set_property", [(name, text)])

    def commit_if_full(self) -> Iterator[Capture]:
        """Like `commit`, but only if the next patch has reached PATCH_ROW_COUNT."""
        if max(len(self._pending_rows), self._write_count) >= PATCH_ROW_COUNT:
            yield from self.commit()

    def commit(self) -> Iterator[Capture]:
        """Yield the added rows and the writes as one capture, then commit the database."""
        if self._statements:
            self._record_count += 1
            rows = self._pending_rows + encode_record(self._record_count, self._statements)
            self._statements, self._write_count, self._pending_rows = [], 0, []
            checkpoint = json.dumps(
                {"format": FORMAT_VERSION, "records": self._record_count, "token": uuid4().hex}
            )
            yield Capture(rows, checkpoint)
            self._commit_database(checkpoint)

    def _commit_database(self, checkpoint: str | None) -> None:
        self._connection.execute(
            "REPLACE INTO checkpoint (rowid, text) VALUES (1, ?)", [checkpoint]
        )
        self._connection.execute("COMMIT")
        self._connection.execute("BEGIN IMMEDIATE")

    def _rebuild_tables(self, context: CaptureContext) -> None:
        for (table,) in self.query("SELECT name FROM sqlite_master WHERE type = 'table'"):
            self._connection.execute(f"DELETE FROM {table}")
        if context.checkpoint:
            event_log.info("ldes_index_rebuilding", records=self._record_count)
            for record in read_records(context.read_lines()):
                for name, parameter_rows in record:
                    self._connection.executemany(_WRITE_STATEMENTS[name], parameter_rows)
        self._commit_database(context.checkpoint)


def delete_index(directory: Path) -> None:
    """Delete the files of the index in `directory`."""
    for suffix in ("-wal", "-shm", ""):
        (directory / f"{_FILE_NAME}{suffix}").unlink(missing_ok=True)


def _parse_record_count(context: CaptureContext) -> int:
    if not context.checkpoint:
        return 0
    fields = json.loads(context.checkpoint)
    if fields["format"] > FORMAT_VERSION:
        raise ConfigError(
            f"the LDES client's progress has format {fields['format']}, and this version of syncd "
            f"supports formats up to {FORMAT_VERSION}",
            code="log-format-unsupported",
            where=context.location,
            hint="Upgrade syncd. The log has not been modified.",
        )
    return int(fields["records"])


def _open_database(context: CaptureContext) -> sqlite3.Connection:
    directory = context.cache_directory
    if directory and not context.is_temporary:
        directory.mkdir(parents=True, exist_ok=True)
        return open_connection(directory / _FILE_NAME)
    copy = open_connection(None)
    if directory and context.checkpoint:
        with (
            suppress(sqlite3.Error),  # The copy is then rebuilt.
            closing(open_connection(directory / _FILE_NAME, create=False)) as original,
        ):
            original.backup(copy)
    return copy
