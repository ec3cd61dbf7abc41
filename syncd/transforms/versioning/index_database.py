"""The index's SQLite file. One process locks it; any other works on a temporary copy."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from syncd.errors import ConfigError
from syncd.filesystem.locks import FileLock, acquire_lock
from syncd.transforms.versioning.index_format import check_format, upgrade_schema
from syncd.transforms.versioning.sqlite_connection import open_connection

_CACHE_KIB = 64 * 1024


class IndexDatabase:
    """Connects to `index.sqlite` in `directory`, or to a copy if it is locked or `read_only`."""

    def __init__(self, directory: Path, read_only: bool, durable: bool) -> None:
        self.path = directory / "index.sqlite"
        self._read_only = read_only
        self._durable = durable
        self._connection: sqlite3.Connection | None = None
        self._lock: FileLock | None = None
        self._inode: int | None = None

    def roll_back(self, may_be_empty: bool) -> sqlite3.Connection:
        """Return a connection to the last committed state, in a new transaction."""
        if self._lock and self._read_inode() != self._inode:
            self.close()
        if self._connection is None:
            if self._acquire_lock():
                self._connection = self._open_file()
            else:
                self.check_file_format()
                self._connection = open_connection(None)
                if not may_be_empty:
                    self._copy_database(self._connection)
            self._configure_connection(self._connection)
        self._connection.rollback()
        self._connection.execute("BEGIN")
        return self._connection

    def commit_transaction(self) -> sqlite3.Connection:
        """Commit, and return the connection to use next. A copy replaces an unlocked file."""
        assert self._connection
        self._connection.commit()
        if self._lock is None and self._acquire_lock():
            with closing(self._connection) as copy:
                self._connection = self._open_file()
                copy.backup(self._connection)
            self._configure_connection(self._connection)
        self._connection.execute("BEGIN")
        return self._connection

    def delete_file(self) -> None:
        """Delete the file, unless another process locks it. That one rewinds by itself."""
        self.check_file_format()
        is_locked = self._lock or (self.path.exists() and self._acquire_lock())
        self._close_connection()
        if is_locked:
            for suffix in ("", "-wal", "-shm", "-journal"):
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)
        self.close()

    def check_file_format(self) -> None:
        """Raise `ConfigError` if the file has a newer format. It may be missing or corrupt."""
        try:
            with closing(open_connection(self.path, create=False)) as connection:
                check_format(connection, self.path)
        except sqlite3.Error:
            pass
        except ConfigError:
            self.close()
            raise

    def close(self) -> None:
        """Close the connection without committing, and release the lock."""
        self._close_connection()
        if self._lock:
            self._lock.close()
        self._lock = None

    def _close_connection(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _acquire_lock(self) -> bool:
        if self._read_only:
            return False
        self.path.parent.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.path.parent.mkdir(exist_ok=True, mode=0o700)
        self._lock = acquire_lock(self.path.with_suffix(".lock"), create=True)
        return self._lock is not None

    def _read_inode(self) -> int | None:
        try:
            return self.path.stat().st_ino
        except FileNotFoundError:
            return None

    def _open_file(self) -> sqlite3.Connection:
        self.check_file_format()
        self._connection = connection = open_connection(self.path)
        self._inode = self._read_inode()
        # A power failure may lose the last commits, which are then replayed from the log.
        connection.execute(f"PRAGMA synchronous = {'NORMAL' if self._durable else 'OFF'}")
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute(f"PRAGMA journal_size_limit = {_CACHE_KIB * 1024}")
        connection.execute(f"PRAGMA wal_autocheckpoint = {_CACHE_KIB // 4}")
        return connection

    def _copy_database(self, copy: sqlite3.Connection) -> None:
        """If the file is unreadable, `copy` stays empty and is rebuilt from the log."""
        with suppress(sqlite3.Error), closing(open_connection(self.path, create=False)) as source:
            if check_format(source, self.path) > 0:
                source.backup(copy)

    def _configure_connection(self, connection: sqlite3.Connection) -> None:
        connection.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        # Some builds default to ON, which writes zeros to each freed page.
        connection.execute("PRAGMA secure_delete = FAST")
        upgrade_schema(connection, self.path)
