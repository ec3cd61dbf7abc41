"""Creates the index's schema, migrates format 1, and refuses newer formats."""

import sqlite3
from pathlib import Path

from syncd.errors import ConfigError
from syncd.transforms.versioning import key_value_table

FORMAT = 2
FORMAT_1_SUBJECTS = "format-1-subjects"
"""A constant set that includes "IRI graph." for each member of a migrated index.

Format 1 did not list a member's graphs. A rewind may restore any subject in the journal.
"""

_CREATE_JOURNAL = "CREATE TABLE journal (major INTEGER, minor INTEGER, transactions TEXT);"
_MIGRATE_FORMAT_1 = f"""
INSERT OR IGNORE INTO set_items
    SELECT '{FORMAT_1_SUBJECTS}' || char(9) || substr(key, instr(key, ' ') + 1) || ' '
        || substr(key, 1, instr(key, ' ') - 1) || '.', ''
    FROM (
        SELECT key FROM entries WHERE substr(value, 1, 1) = 'h'
        UNION ALL SELECT atom FROM journal, json_tree(transactions) WHERE type = 'text'
    )
    WHERE NOT instr(key, char(9)) AND instr(key, ' <') AND NOT instr(key, ' <_:') ORDER BY 1;
INSERT INTO set_items SELECT key, value FROM entries WHERE instr(key, char(9));
INSERT INTO records SELECT NULL, hash_key(key), key, value FROM entries
    WHERE NOT instr(key, char(9));
INSERT INTO hashes SELECT hash, id FROM records ORDER BY hash, id;
UPDATE hashed_range SET last_id = (SELECT count(*) FROM records);
DROP TABLE entries;
"""
_UPGRADE_SCRIPTS = {0: _CREATE_JOURNAL, 1: _MIGRATE_FORMAT_1}


def check_format(connection: sqlite3.Connection, path: Path) -> int:
    """Return the format number of the index at `path`. Raise `ConfigError` if it is newer."""
    number: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if number > FORMAT:
        raise ConfigError(
            f"a newer syncd wrote this version index: its format is {number}, "
            f"and the highest supported format is {FORMAT}",
            code="version-index-newer-format",
            where=str(path),
            hint="Upgrade syncd.",
        )
    return number


def upgrade_schema(connection: sqlite3.Connection, path: Path) -> None:
    """Bring the index to `FORMAT` in one transaction, so that a crash leaves the old format."""
    number = check_format(connection, path)
    if number == FORMAT:
        return
    if number not in _UPGRADE_SCRIPTS:
        raise sqlite3.DatabaseError(f"invalid format number {number}")
    connection.create_function("hash_key", 1, key_value_table.hash_key, deterministic=True)
    script = key_value_table.SCHEMA + _UPGRADE_SCRIPTS[number]
    connection.executescript(f"BEGIN; {script} PRAGMA user_version = {FORMAT}; COMMIT;")
