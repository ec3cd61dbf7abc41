"""Caches the outcome of a read that yielded nothing, so that a poll costs a few `stat` calls."""

import math
import os
import re
import time
from contextlib import suppress

from syncd.errors import Waiting
from syncd.filesystem.completion import CompletionCheck, IncompleteFile
from syncd.filesystem.compression import CHUNK_SIZE
from syncd.position import Position

_MARKER = re.compile(rb"[\s.](?:T[XBCA]|H)\b")
_MARKER_OVERLAP = 3


class EmptyPollCache:
    """The outcome of a read from `cursor`, at one `generation` of the file index."""

    def __init__(self, cursor: Position | None, generation: int) -> None:
        self._cache_key = _build_cache_key(cursor, generation)
        self._file_versions: dict[str, tuple[int, ...]] = {}
        self.is_repeatable = True
        """False once the read yielded an entry, or elapsed time alone can change its outcome."""
        self.error: Waiting | None = None
        self.open_transaction: OpenTransaction | None = None
        self.expiry_time = math.inf
        self.cursor_name: str | None = None
        """The current name of the cursor's file."""

    def add_dependency(self, path: str) -> None:
        """Invalidate the cache if the metadata of `path` changes from now on."""
        if self.is_repeatable:
            with suppress(OSError):
                self._file_versions.setdefault(path, _get_file_version(os.stat(path)))

    def is_poll_empty(
        self, cursor: Position | None, generation: int, completion: CompletionCheck
    ) -> bool:
        """Return whether a read from `cursor` would yield nothing and end with `error`."""
        transaction, self.open_transaction = self.open_transaction, None
        if transaction and transaction.is_open(cursor, generation, completion):
            self.open_transaction, self.error = transaction, transaction.error
            return True
        with suppress(OSError):
            return (
                self.is_repeatable
                and time.monotonic() < self.expiry_time
                and self._cache_key == _build_cache_key(cursor, generation)
                and all(
                    _get_file_version(os.stat(path)) == version
                    for path, version in self._file_versions.items()
                )
                and _is_wait_condition_unchanged(self.error, completion)
            )
        return False


class OpenTransaction:
    """A large transaction that is being appended to a text patch.

    Only the appended bytes are scanned, until they hold a row that could end the transaction.
    """

    def __init__(
        self,
        cursor: Position | None,
        generation: int,
        error: IncompleteFile,
        status: os.stat_result,
    ) -> None:
        self.error = error
        self._cache_key = _build_cache_key(cursor, generation)
        self._inode, self._scanned_size = status.st_ino, status.st_size

    def is_open(
        self, cursor: Position | None, generation: int, completion: CompletionCheck
    ) -> bool:
        """Return whether parsing the file again would end inside the same transaction."""
        path = self.error.path
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            if (
                self._cache_key != _build_cache_key(cursor, generation)
                or status.st_ino != self._inode
                or status.st_size < self._scanned_size
                or not completion.find_incomplete_reason(path, file.fileno())
            ):
                return False
            while self._scanned_size < status.st_size:
                file.seek(self._scanned_size - _MARKER_OVERLAP)
                chunk = file.read(CHUNK_SIZE)
                if len(chunk) <= _MARKER_OVERLAP or _MARKER.search(chunk):
                    return False
                self._scanned_size = file.tell()
            return True
        return False


def _build_cache_key(cursor: Position | None, generation: int) -> tuple[object, ...]:
    return cursor and cursor._replace(resume_state={}), generation


def _is_wait_condition_unchanged(cached_error: Waiting | None, completion: CompletionCheck) -> bool:
    if not isinstance(cached_error, IncompleteFile):
        return True
    with open(cached_error.path, "rb", buffering=0) as file:
        error = completion.find_incomplete_reason(cached_error.path, file.fileno())
    return error is not None and bool(error.remaining_seconds) == bool(
        cached_error.remaining_seconds
    )


def _get_file_version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
