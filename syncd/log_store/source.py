"""`LogDirectorySource`: a log directory as a patch source."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from syncd.log_store.errors import LogNotFoundError, VersionCompactedError
from syncd.log_store.patches import Head
from syncd.log_store.reader import LogReader
from syncd.sources.delta.protocol import (
    CompactedDuringRead,
    LogInfo,
    PatchStream,
    SnapshotDescription,
)
from syncd.sources.delta.source import VersionedSource

_WAIT_SECONDS = 1.0


class LogDirectorySource(VersionedSource):
    """Reads a log directory. Its positions are the same as over HTTP."""

    def __init__(self, directory: str) -> None:
        super().__init__(partial(_DirectoryClient, directory))


class _DirectoryClient:
    def __init__(self, directory: str) -> None:
        self.location = directory
        self._reader: LogReader | None = None

    def describe_log(self) -> LogInfo:
        try:
            return self._describe_head(self._get_reader().get_head())
        except LogNotFoundError:  # Another log may have replaced it; the cursor check decides.
            self.close()
            return self._describe_head(self._get_reader().get_head())

    def fetch_patches(self, log: LogInfo, first: int, last: int) -> PatchStream:
        with self._translate_compaction():
            yield from self._get_reader().read_patches(first, last)

    def fetch_snapshot(self, log: LogInfo, first_part: int) -> PatchStream:
        with self._translate_compaction():
            parts = self._get_reader().open_snapshot(log.oldest_version - 1, first_part)
            yield from parts.read_patches()

    def wait_for_change(self, log: LogInfo) -> LogInfo:
        head = self._get_reader().wait_for_append(log.head_version, _WAIT_SECONDS)
        return self._describe_head(head)

    def close(self) -> None:
        if self._reader:
            self._reader.close()
            self._reader = None

    def _get_reader(self) -> LogReader:
        self._reader = self._reader or LogReader(self.location)
        return self._reader

    def _describe_head(self, head: Head) -> LogInfo:
        metadata, snapshot = self._get_reader().metadata, None
        base = metadata.base
        if metadata.snapshot and base.id and base.timestamp:
            snapshot = SnapshotDescription(
                base.id,
                base.timestamp.isoformat(),
                metadata.snapshot.part_count,
                metadata.snapshot.has_unmatched_deletes,
            )
        return LogInfo(metadata.id, base.version + 1, head.version, head.id or "", True, snapshot)

    @contextmanager
    def _translate_compaction(self) -> Iterator[None]:
        try:
            yield
        except VersionCompactedError:
            raise CompactedDuringRead(self.location) from None
