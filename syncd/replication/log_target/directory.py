"""`DirectoryStorage`: a log directory as the storage of a target."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from syncd.errors import SyncdError
from syncd.formats.transactions import Transaction
from syncd.log_store.detection import METADATA_FILE_NAME, is_log_directory
from syncd.log_store.errors import HeadConflictError
from syncd.log_store.metadata import parse_metadata
from syncd.log_store.patch_log import PatchLog, check_directory_empty
from syncd.log_store.patches import Head
from syncd.log_store.source import LogDirectorySource
from syncd.replication.log_target.storage import LogState, PatchBuilder
from syncd.stores.write_check import check_directory_writable


class DirectoryStorage:
    """Implements `PatchStorage`. `get_log_id` returns the UUID for a new log, or `None` for any."""

    def __init__(
        self, directory: str, may_create: bool, get_log_id: Callable[[], str | None] = lambda: None
    ) -> None:
        self.name = f"log:{directory}"
        self.state = LogState()
        self._directory = directory
        self._may_create = may_create
        self._get_log_id = get_log_id
        self._log: PatchLog | None = None
        self._head: Head | None = None

    def exists(self) -> bool:
        """Return whether the directory holds a log. Raise if it holds other files instead."""
        if self._log is None and not is_log_directory(self._directory):
            check_directory_empty(self._directory)
        return self._log is not None or is_log_directory(self._directory)

    def create_log(self) -> None:
        """Create the log, or raise `LogNotFoundError` unless `may_create` is set."""
        if self._may_create and not self.exists():
            log_id = self._get_log_id()
            # A server cannot address two logs with one UUID, so the original would fail too.
            if log_id and log_id in _read_sibling_ids(self._directory):
                log_id = None
            self._log = PatchLog.open_or_create(self._directory, log_id=log_id)
        self._open_log()

    def refresh_state(self) -> None:
        """Read the state headers that were appended since the last call."""
        if self.exists() and self._open_log().get_head() != self._head:
            after_version = self._head.version if self._head else 0
            self._head, headers = self._open_log().read_state_headers(after_version)
            self.state.apply_headers(headers)

    def may_have_lost_cursors(self) -> bool:
        """Return false, because a snapshot retains each cursor."""
        return False

    def check_complete(self) -> None:
        """Do nothing, because a snapshot retains the data of compacted patches."""

    def check_writable(self) -> None:
        """Raise unless the directory, or its nearest existing parent, is writable."""
        check_directory_writable(Path(self._directory))

    def contains_patch(self, patch_id: str) -> bool:
        """Return whether a retained patch has the UUID `patch_id`."""
        return self._open_log().find_version_by_id(patch_id) is not None

    def append_patches(self, build_patches: PatchBuilder) -> bool:
        """Append with one fsync. The log is locked during serialisation only after a conflict."""
        try:
            return self._append_at_head(build_patches)
        except HeadConflictError:
            with self._open_log().lock():
                return self._append_at_head(build_patches)

    def read_transactions(self) -> Iterator[Transaction]:
        """Yield the snapshot's parts, then each patch."""
        if self.exists():
            with closing(LogDirectorySource(self._directory)) as source:
                yield from (entry.transaction for entry in source.read_entries(None))

    def close(self) -> None:
        """Close the log, and discard its state."""
        if self._log:
            self._log.close()
        self._log, self._head, self.state = None, None, LogState()

    def _open_log(self) -> PatchLog:
        self._log = self._log or PatchLog(self._directory)
        return self._log

    def _append_at_head(self, build_patches: PatchBuilder) -> bool:
        log = self._open_log()
        self.refresh_state()
        assert self._head is not None
        if patches := build_patches(self._head):
            self._head = log.append(patches, self._head.version)
            for patch in patches:
                self.state.apply_patch(patch)
        return bool(patches)


def _read_sibling_ids(directory: str) -> Iterator[str]:
    """Yield the UUID of each readable log in the parent of `directory`."""
    for path in Path(directory).absolute().parent.glob(f"[!.]*/{METADATA_FILE_NAME}"):
        with suppress(OSError, SyncdError):
            yield parse_metadata(path.read_bytes(), str(path)).id
