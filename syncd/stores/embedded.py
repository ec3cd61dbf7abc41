"""An Oxigraph store in a directory, opened in this process."""

import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import pyoxigraph

from syncd.background_request import notify_request_sent
from syncd.errors import ConfigError, OutcomeUnknown, Refused, Unavailable, truncate_text
from syncd.filesystem.locks import FairFileLock
from syncd.formats.sparql_results import parse_bindings
from syncd.stores.base import JSON_RESULTS
from syncd.stores.dialects import DIALECTS, Dialect
from syncd.stores.query_stack import run_with_query_stack

_MAX_SPOOL_MEMORY_BYTES = 16 * 2**20
_FLUSH_THRESHOLD_SIZE = 4 * 2**20
_CHUNK_SIZE = 2**17
_EMBEDDED = replace(
    DIALECTS["oxigraph"],
    title="the embedded Oxigraph store",
    guarantee="each request is atomic, and writers lock the store exclusively",
    max_request_size=None,
)


class EmbeddedStore:
    """A store that is locked and opened on first use. Other processes wait for `release`."""

    is_exclusive = True

    def __init__(self, path: str | os.PathLike[str], *, create: bool = True) -> None:
        self._path = Path(path).absolute()
        self.name = str(self._path)
        self._create = create
        self._lock = FairFileLock(self._path)
        self._store: pyoxigraph.Store | None = None
        self._cached_result: tuple[str, list[dict[str, str]]] | None = None
        self._released_signature: tuple[int, int] | None = None
        self._unflushed_size = 0
        self._may_yield_lock = True
        self._write_lock = threading.Lock()

    @property
    def dialect(self) -> Dialect:
        """Oxigraph's dialect, with no limit on the request size."""
        return _EMBEDDED

    def exists(self) -> bool:
        """Return whether the directory has a store. Raise if it cannot contain one."""
        try:
            names = set(os.listdir(self._path)) - {"lost+found"}
        except FileNotFoundError:
            return False
        except OSError as error:
            raise self._build_open_error(error) from None
        # LOG and LOCK come first, so a store whose creation was interrupted has them.
        if names and not (
            "CURRENT" in names or {"LOG", "LOCK"} & names or FairFileLock.FILE in names
        ):
            raise ConfigError(
                "the directory is not empty, and contains no store",
                code="not-a-store-directory",
                where=self.name,
                hint="Specify a new or empty directory, or an endpoint's URL.",
            )
        return "CURRENT" in names

    def open_database(self) -> pyoxigraph.Store:
        """Return the open database, after yielding the lock to any process that waits for it."""
        self._cached_result = None
        if self._store is not None and self._may_yield_lock and self._lock.should_yield():
            self.release_lock()
        if self._store is None:
            self._store = self._lock_and_open()
        return self._store

    def select(self, query: str) -> list[dict[str, str]]:
        """Return all solutions of `query`."""
        # Opening is slow and changes the directory, so reuse the result if it is unchanged.
        is_unchanged = (
            self._store is None and self._released_signature == self._read_directory_signature()
        )
        if not (is_unchanged and self._cached_result and self._cached_result[0] == query):
            solutions = list(parse_bindings(self.query(query, JSON_RESULTS), self.name))
            self._cached_result = (query, solutions)
        return self._cached_result[1]

    def query(self, query: str, accept: str, *, inferred: bool = True) -> Iterator[bytes]:
        """Stream the result of `query` in the media type `accept`."""
        # Results keep the store open, so they are written out before the caller sees any.
        with SpooledTemporaryFile(_MAX_SPOOL_MEMORY_BYTES) as spool:
            self._write_result(query, accept.split(",")[0], spool)
            spool.seek(0)
            while chunk := spool.read(_CHUNK_SIZE):
                yield chunk

    def query_concurrently(self, queries: list[str], accept: str) -> Iterator[Iterator[bytes]]:
        """Implement `ConcurrentQueryStore`. Call it within `hold_lock`."""
        self.open_database()
        # After an interrupt the files are closed first, which stops the threads that write them.
        with ThreadPoolExecutor(len(queries), "syncd-query") as executor, ExitStack() as stack:
            spools = [stack.enter_context(SpooledTemporaryFile(_CHUNK_SIZE)) for _ in queries]
            list(executor.map(self._write_result, queries, repeat(accept), spools))
            for spool in spools:
                spool.seek(0)
                yield iter(partial(spool.read, _CHUNK_SIZE), b"")

    def _write_result(self, query: str, media_type: str, output: IO[bytes]) -> None:
        try:
            run_with_query_stack(
                query,
                lambda: _serialise_result(self.open_database().query(query), media_type, output),
            )
        except (SyntaxError, RuntimeError) as error:
            raise Refused(
                f"the store refused the query: {error}", code="query-rejected", where=self.name
            ) from None
        except OSError as error:
            raise Unavailable(
                f"the query failed: {error}", code="query-failed", where=self.name
            ) from None

    def update(self, update: str) -> None:
        """Apply `update` atomically."""
        database = self.open_database()
        self._unflushed_size += len(update)
        try:
            with self._write_lock:
                notify_request_sent()
                database.update(update)
        except SyntaxError as error:
            message = f"the store refused the update: {truncate_text(str(error), 400)}"
            raise Refused(message, code="update-rejected") from None
        except Exception as error:  # A corrupt store raises RuntimeError, whatever the request.
            raise OutcomeUnknown(
                f"the update failed: {error}", code="store-failure", where=self.name
            ) from None
        finally:
            del database  # A traceback would keep the store open.

    def bulk_load(self, nquads: bytes, precondition: str) -> bool:
        """Implement `BulkLoadStore` with Oxigraph's bulk loader."""
        database = self.open_database()
        try:
            with self._write_lock:
                if is_met := bool(database.query(precondition)):
                    database.flush()
                    notify_request_sent()
                    database.bulk_load(nquads, pyoxigraph.RdfFormat.N_QUADS, lenient=True)
                return is_met
        except (OSError, RuntimeError) as error:
            raise OutcomeUnknown(
                f"the bulk load failed: {error}", code="store-failure", where=self.name
            ) from None
        finally:
            del database

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Do not yield the lock to a waiting process until the context exits."""
        self._may_yield_lock = False
        try:
            yield
        finally:
            self._may_yield_lock = True

    def release_lock(self) -> None:
        """Close the database and release its lock."""
        if self._store is not None:
            if self._unflushed_size > _FLUSH_THRESHOLD_SIZE:
                # Otherwise the next process replays the write-ahead log and keeps it in memory.
                with suppress(OSError):
                    self._store.flush()
            self._store, self._unflushed_size = None, 0
            self._released_signature = self._read_directory_signature()
        self._lock.release()

    def disconnect(self) -> None:
        """Release the store, which has no connections."""
        self.release_lock()

    def close(self) -> None:
        """Release the store once any pending write has finished."""
        with self._write_lock:  # Wait for a write that runs in the background.
            self.release_lock()

    def _read_directory_signature(self) -> tuple[int, int] | None:
        with suppress(OSError):
            status = self._path.stat()
            return status.st_ino, status.st_ctime_ns
        return None

    def _lock_and_open(self) -> pyoxigraph.Store:
        if not self.exists() and not self._create:
            raise ConfigError(
                "the directory contains no store",
                code="store-not-found",
                where=self.name,
                hint="Check the path. Only replication creates a store.",
            )
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            return _open_with_retries(self.name)
        except OSError as error:
            self._lock.release()
            if _is_lock_conflict(error):
                hint = "If a server has it open, specify the server's URL instead."
                raise Unavailable(
                    "another process has locked the store",
                    code="store-locked",
                    where=self.name,
                    hint=hint,
                ) from None
            raise self._build_open_error(error) from None

    def _build_open_error(self, error: OSError) -> ConfigError:
        return ConfigError(
            f"cannot open the store: {error.strerror or error}",
            code="store-open-failed",
            where=self.name,
            hint="Specify a directory that this user can write, or an endpoint's URL.",
        )


def _is_lock_conflict(error: OSError) -> bool:
    """RocksDB gives no errno. Only the start of its message is free of the store's path."""
    return str(error).startswith(("IO error: While lock file", "IO error: lock hold by"))


def _open_with_retries(path: str) -> pyoxigraph.Store:
    """Open `path`, retrying because the previous process may close it after it unlocks it."""
    for _ in range(20):
        try:
            return pyoxigraph.Store(path)
        except OSError as error:
            if not _is_lock_conflict(error):
                raise
            time.sleep(0.05)
    return pyoxigraph.Store(path)


def _serialise_result(result: Any, media_type: str, output: IO[bytes]) -> None:
    is_graph = isinstance(result, pyoxigraph.QueryTriples)
    formats = pyoxigraph.RdfFormat if is_graph else pyoxigraph.QueryResultsFormat
    default = pyoxigraph.RdfFormat.N_TRIPLES if is_graph else pyoxigraph.QueryResultsFormat.JSON
    requested_format = (
        None if is_graph and "sparql" in media_type else formats.from_media_type(media_type)
    )
    try:
        result.serialize(output, requested_format or default)
    finally:
        del result  # Only this thread may free it, and a traceback can reach another one.
