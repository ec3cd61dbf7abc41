"""A key-value table in SQLite, with a write buffer.

A B-tree clustered on random keys rewrites a page for each insert. So records are appended, and
found through a narrow hash index, which is extended in bulk. Records that it does not yet cover
are indexed in memory. Keys that contain a tab are items of large sets, need range scans, and are
stored in key order in `set_items`.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from hashlib import blake2b

SCHEMA = """
CREATE TABLE records (id INTEGER PRIMARY KEY, hash INTEGER, key TEXT, value TEXT);
CREATE TABLE hashes (hash INTEGER, id INTEGER, PRIMARY KEY (hash, id)) WITHOUT ROWID;
CREATE TABLE hashed_range (last_id INTEGER);
INSERT INTO hashed_range VALUES (0);
CREATE TABLE set_items (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID;
"""

_SELECT_BY_HASH = (
    "SELECT id, value FROM hashes h CROSS JOIN records USING (id) WHERE h.hash = ? AND key = ?"
)
_MAX_BUFFERED_KEYS = 20_000
_MAX_UNHASHED_RECORDS = 100_000
_FILTER_MASK = 2**24 - 1
_RECORDS_PER_MISS = 16
"""Loading this many hashes into the filter costs about as much as one query that finds nothing."""

Change = tuple[str, str | None]
"""A key and its value, or `None` if the key is absent."""


def hash_key(key: str) -> int:
    """Return the 40-bit hash of `key`. It is part of the file format."""
    return int.from_bytes(blake2b(key.encode()).digest()[:5], signed=True)


class KeyValueTable:
    """Maps text keys to text values.

    The caller commits `connection` after `flush`, and creates a new table after a rollback.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self.undo: list[Change] | None = None
        """If set, `put` appends each replaced value to it."""
        self._execute = connection.cursor().execute
        self._buffer: dict[str, str | None] = {}
        self._locations: dict[str, tuple[int, int | None]] = {}
        """The hash and record id of each key read since the last `flush`."""
        self._last_id = 0
        self._load_unhashed_ids()

    @classmethod
    def create_in_memory(cls) -> "KeyValueTable":
        """Return an empty table that has no file."""
        connection = sqlite3.connect(":memory:", check_same_thread=False)
        connection.executescript(SCHEMA)
        return cls(connection)

    def get(self, key: str) -> str | None:
        """Return the value of `key`, or `None`."""
        if key in self._buffer:
            return self._buffer[key]
        if "\t" in key:
            row = self._execute("SELECT value FROM set_items WHERE key = ?", (key,)).fetchone()
            return row[0] if row else None
        locations = self._locations
        if len(locations) > 2 * _MAX_BUFFERED_KEYS:
            locations.clear()
        key_hash, hash_filter, row = hash_key(key), self._hash_filter, None
        if key in self._unhashed_ids:
            query = "SELECT id, value FROM records WHERE id = ?"
            row = self._execute(query, (self._unhashed_ids[key],)).fetchone()
        elif not hash_filter or hash_filter[key_hash >> 3 & _FILTER_MASK] >> (key_hash & 7) & 1:
            row = self._select_by_hash(key_hash, key) if self._last_hashed_id else None
        locations[key] = key_hash, row and row[0]
        return row[1] if row else None

    def put(self, key: str, value: str | None, old_value: str | None) -> None:
        """Replace `old_value` by `value`. `None` deletes `key`."""
        if self.undo is not None:
            self.undo.append((key, old_value))
        self._buffer[key] = value
        if len(self._buffer) > _MAX_BUFFERED_KEYS:
            self.flush()

    def apply_undo(self, undo: list[Change]) -> None:
        """Restore the values in `undo`, newest first."""
        self._buffer.update(reversed(undo))

    def clear(self) -> None:
        """Delete every key."""
        self._buffer.clear()
        self._locations.clear()
        for name in ("records", "hashes", "set_items"):
            self._execute(f"DELETE FROM {name}")
        self._execute("UPDATE hashed_range SET last_id = 0")
        self._load_unhashed_ids()

    def scan_items(self, set_key: str, prefix: str = "") -> Iterator[str]:
        """Yield each item of the set `set_key` that starts with `prefix`."""
        self.flush()
        yield from self.scan_stored_items(set_key, prefix)

    def scan_stored_items(self, set_key: str, prefix: str) -> Iterator[str]:
        """Like `scan_items`, for a set that has no buffered change."""
        query = "SELECT key FROM set_items WHERE key > ? AND key < ?"
        low = f"{set_key}\t{prefix}"
        for (key,) in self.connection.execute(query, (low, low[:-1] + chr(ord(low[-1]) + 1))):
            yield key[len(set_key) + 1 :]

    def flush(self) -> None:
        """Write the buffered changes to the connection's open transaction."""
        if not self._buffer:
            return
        inserts, updates, deletes, items = [], [], [], []
        buffer, self._buffer = self._buffer, {}
        locations, unhashed_ids, last_id = self._locations, self._unhashed_ids, self._last_id
        for key, value in buffer.items():
            if "\t" in key:
                items.append((key, value))
                continue
            if key not in locations:
                self.get(key)
            key_hash, record_id = locations[key]
            if record_id is None:
                if value is not None:
                    unhashed_ids[key] = last_id = last_id + 1
                    inserts.append((last_id, key_hash, key, value))
            elif value is None:
                unhashed_ids.pop(key, None)
                deletes.append((key_hash, record_id))
            else:
                updates.append((value, record_id))
        locations.clear()
        self._last_id = last_id
        self._write_items(sorted(items))
        execute_many = self.connection.executemany
        execute_many("UPDATE records SET value = ? WHERE id = ?", updates)
        for name in ("records", "hashes"):
            execute_many(f"DELETE FROM {name} WHERE hash = ? AND id = ?", deletes)
        execute_many("INSERT INTO records VALUES (?, ?, ?, ?)", inserts)
        if len(unhashed_ids) > _MAX_UNHASHED_RECORDS:
            self._extend_hash_index()

    def _load_unhashed_ids(self) -> None:
        self._last_hashed_id: int = self._execute("SELECT last_id FROM hashed_range").fetchone()[0]
        query = "SELECT key, id FROM records WHERE id > ?"
        self._unhashed_ids: dict[str, int] = dict(self._execute(query, (self._last_hashed_id,)))
        self._last_id = max(self._unhashed_ids.values(), default=self._last_hashed_id)
        self._miss_count = 0
        self._hash_filter = bytearray()
        """A Bloom filter of `hashes`, with one bit a key. Empty until misses justify its cost."""

    def _select_by_hash(self, key_hash: int, key: str) -> tuple[int, str] | None:
        rows: list[tuple[int, str]] = self._execute(_SELECT_BY_HASH, (key_hash, key)).fetchall()
        if rows:
            return rows[0]
        self._miss_count += 1
        if not self._hash_filter and self._miss_count * _RECORDS_PER_MISS > self._last_hashed_id:
            hash_filter = bytearray(_FILTER_MASK + 1)
            _set_filter_bits(hash_filter, self._execute("SELECT hash FROM hashes"))
            self._hash_filter = hash_filter
        return None

    def _write_items(self, items: list[Change]) -> None:
        execute_many = self.connection.executemany
        stored_items = [item for item in items if item[1] is not None]
        deleted_keys = [(key,) for key, value in items if value is None]
        execute_many("INSERT OR REPLACE INTO set_items VALUES (?, ?)", stored_items)
        execute_many("DELETE FROM set_items WHERE key = ?", deleted_keys)

    def _extend_hash_index(self) -> None:
        unhashed = f"FROM records WHERE id > {self._last_hashed_id}"
        # OR FAIL needs no statement journal, which would copy each page that changes.
        self._execute(f"INSERT OR FAIL INTO hashes SELECT hash, id {unhashed} ORDER BY hash")
        if self._hash_filter:
            _set_filter_bits(self._hash_filter, self._execute(f"SELECT hash {unhashed}"))
        self._execute("UPDATE hashed_range SET last_id = ?", (self._last_id,))
        self._last_hashed_id = self._last_id
        self._unhashed_ids.clear()


def _set_filter_bits(hash_filter: bytearray, rows: Iterable[tuple[int]]) -> None:
    for (key_hash,) in rows:
        hash_filter[key_hash >> 3 & _FILTER_MASK] |= 1 << (key_hash & 7)
