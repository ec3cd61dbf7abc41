"""Opens SQLite databases, and classifies their errors."""

import sqlite3
from pathlib import Path

from syncd.errors import ConfigError, SyncdError, Unavailable

_BUSY_TIMEOUT_SECONDS = 20
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


def open_connection(path: Path | None, create: bool = True) -> sqlite3.Connection:
    """Open `path` in autocommit mode. If it is `None`, open a temporary database on disk."""
    uri = f"{path.absolute().as_uri()}?mode={'rwc' if create else 'rw'}" if path else ""
    # The daemon runs a pipeline on different threads, one at a time.
    return sqlite3.connect(
        uri, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )


def is_corruption(error: Exception) -> bool:
    """Return whether `error` means that the database's content is invalid."""
    return isinstance(error, sqlite3.DatabaseError) and _get_code(error) in _CORRUPTION_CODES


def build_access_error(error: sqlite3.Error | OSError, path: Path) -> SyncdError:
    """Return the error to raise if the version index at `path` is locked or not writable."""
    if _get_code(error) == sqlite3.SQLITE_BUSY:
        return Unavailable(
            f"timed out after {_BUSY_TIMEOUT_SECONDS} s waiting for the lock on the version index",
            code="version-index-locked",
            where=str(path),
        )
    return ConfigError(
        f"cannot write the version index: {getattr(error, 'strerror', error)}",
        code="version-index-unwritable",
        where=str(path),
        hint="Free disk space, or set state-dir to a writable directory.",
    )


def _get_code(error: Exception) -> int:
    """An error for text that is not UTF-8 has no code, and means corruption."""
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
