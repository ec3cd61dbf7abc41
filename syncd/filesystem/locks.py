"""Advisory file locks (`flock`), which the system releases when their process exits."""

import fcntl
import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from syncd.errors import Unavailable

LOCK_TIMEOUT_SECONDS = 120.0
MIN_HOLD_SECONDS = 2.0
_RETRY_INTERVAL_SECONDS = 0.005


class FileLock:
    """A lock that is held on the open file or directory `descriptor` until `close`."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def close(self) -> None:
        """Release the lock. Further calls do nothing."""
        descriptor, self.descriptor = self.descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    __del__ = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def acquire_lock(
    path: str | Path, *, shared: bool = False, create: bool = False, timeout: float = 0
) -> FileLock | None:
    """Lock `path`, or return `None` if a conflicting lock is still held after `timeout` seconds."""
    flags = os.O_RDONLY
    if create:
        # NFS grants an exclusive lock only on a file that is open for writing.
        is_read_only = os.path.exists(path) and not os.access(path, os.W_OK)
        flags = os.O_RDONLY if is_read_only else os.O_RDWR | os.O_CREAT
    operation = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    if timeout < math.inf:
        operation |= fcntl.LOCK_NB
    deadline = time.monotonic() + timeout
    with ExitStack() as stack:
        lock = stack.enter_context(FileLock(os.open(path, flags, 0o666)))
        while True:
            try:
                fcntl.flock(lock.descriptor, operation)
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    return None
                time.sleep(_RETRY_INTERVAL_SECONDS)
            else:
                stack.pop_all()
                return lock


@contextmanager
def lock_log(directory: str, base_name: str) -> Iterator[None]:
    """Lock the log `base_name` for writing, or all of `directory` if `base_name` is ""."""

    def require_lock(lock: FileLock | None) -> FileLock:
        if lock is None:
            raise Unavailable(
                "another writer holds the lock on the log",
                code="log-locked",
                where=os.path.join(directory, base_name),
                hint="Retry when it has finished.",
            )
        return lock

    with ExitStack() as stack:
        stack.enter_context(require_lock(acquire_lock(directory, shared=bool(base_name))))
        if base_name:
            lock_path = os.path.join(directory, f".{base_name}.lock")
            stack.enter_context(require_lock(acquire_lock(lock_path, create=True)))
        yield


class FairFileLock:
    """An exclusive lock on `directory`. A waiter locks `FILE`, so that the holder can detect it."""

    FILE = "syncd.queue"

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lock: FileLock | None = None
        self._acquired_time = 0.0

    def acquire(self) -> None:
        """Wait for the lock, or raise `Unavailable` after LOCK_TIMEOUT_SECONDS."""
        deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
        lock = None
        queue_path = self._directory / self.FILE
        if queue_lock := acquire_lock(queue_path, create=True, timeout=LOCK_TIMEOUT_SECONDS):
            with queue_lock:
                lock = acquire_lock(self._directory, timeout=deadline - time.monotonic())
        if lock is None:
            raise Unavailable(
                f"timed out after {LOCK_TIMEOUT_SECONDS:g} s waiting for the lock on the store",
                code="store-lock-timeout",
                where=str(self._directory),
                hint="Another syncd process holds it. Retry when that has finished.",
            )
        self._lock, self._acquired_time = lock, time.monotonic()

    def release(self) -> None:
        """Release the lock, if it is held."""
        if self._lock:
            self._lock.close()
            self._lock = None

    def should_yield(self) -> bool:
        """Return whether there is a waiter, and the lock has been held for MIN_HOLD_SECONDS."""
        if time.monotonic() - self._acquired_time < MIN_HOLD_SECONDS:
            return False
        if queue_lock := acquire_lock(self._directory / self.FILE, create=True):
            queue_lock.close()
        return queue_lock is None
