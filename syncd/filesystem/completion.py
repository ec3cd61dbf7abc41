"""Determines whether the writer of a file with no end marker has finished."""

import fcntl
import os
import signal
import sys
import time
from collections.abc import Container
from contextlib import suppress

from syncd.errors import Waiting

DEFAULT_SETTLE_SECONDS = 2.0
MAX_SETTLE_INTERVALS = 5
"""A blocking check times out on a file that keeps changing for this many times `settle`."""

# These refuse a lease with EAGAIN whenever the server has granted no delegation or oplock.
_NETWORK_FILESYSTEMS = {"nfs", "nfs4", "cifs", "smb3"}


class IncompleteFile(Waiting):
    """The writer of `path` may not have finished. `settle` elapses in `remaining_seconds`."""

    code = "file-incomplete"

    def __init__(self, path: str, remaining_seconds: float) -> None:
        if remaining_seconds:
            message = "the file is still changing"
            hint = "It is read once it has been unchanged for the settle interval."
        else:
            message = "the file is still open for writing"
            hint = "It is read once its writer closes it. If no writer has it open, touch it."
        super().__init__(message, where=path, hint=hint)
        self.path = path
        self.remaining_seconds = remaining_seconds


class CompletionCheck:
    """A file is complete once it is unchanged for `settle_seconds` and no writer has it open.

    `blocking` is for commands, which sleep until then; the daemon polls instead.
    """

    def __init__(self, settle_seconds: float = 0, blocking: bool = False) -> None:
        self.settle_seconds = settle_seconds
        self.blocking = blocking
        self.unclosed_paths: Container[str] = ()
        """Paths with a modify event and no close event, used where no lease can be taken."""

    def find_incomplete_reason(self, path: str, descriptor: int) -> IncompleteFile | None:
        """Return the reason why the file open as `descriptor` is incomplete, without blocking."""
        age_seconds = abs(time.time() - os.fstat(descriptor).st_mtime)
        if age_seconds < self.settle_seconds:
            return IncompleteFile(path, self.settle_seconds - age_seconds)
        return IncompleteFile(path, 0) if self.has_writer(path, descriptor) else None

    def has_writer(self, path: str, descriptor: int) -> bool:
        """Return whether a process is known to have the file open for writing."""
        has_writer = _probe_lease(descriptor)
        return path in self.unclosed_paths if has_writer is None else has_writer

    def require_complete(self, path: str) -> None:
        """Raise `IncompleteFile` unless `path` is complete; if `blocking`, wait for it first."""
        start_time = time.monotonic()
        while True:
            with open(path, "rb", buffering=0) as file:
                error = self.find_incomplete_reason(path, file.fileno())
            if error is None:
                return
            self.wait_or_raise(error, start_time)

    def wait_or_raise(self, error: IncompleteFile, start_time: float) -> None:
        """Sleep until a retry can succeed, or raise `error`. `start_time` is the first attempt."""
        timeout = MAX_SETTLE_INTERVALS * max(self.settle_seconds, error.remaining_seconds)
        if not (self.blocking and error.remaining_seconds):
            raise error
        if time.monotonic() - start_time > timeout:
            raise error
        time.sleep(error.remaining_seconds)


def _probe_lease(descriptor: int) -> bool | None:
    """Return whether the file has a writer, or `None` if the system cannot tell.

    Linux grants a read lease only on a file with no writer, and only to its owner or CAP_LEASE.
    """
    if sys.platform != "linux":
        return None
    try:
        # A writer that opens the file during the lease signals this process. SIGIO would kill it.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return None if _is_network_device(os.fstat(descriptor).st_dev) else True
    except OSError:
        return None
    return False


def _is_network_device(device: int) -> bool:
    device_number = f"{os.major(device)}:{os.minor(device)}"
    with suppress(OSError), open("/proc/self/mountinfo", errors="replace") as mounts:
        for fields in map(str.split, mounts):
            if fields[2] == device_number:
                return fields[fields.index("-") + 1] in _NETWORK_FILESYSTEMS
    return False
