"""`LogReader`: the read side of a log directory, which needs no write permission."""

import math
import os
import threading
import time
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import datetime
from functools import lru_cache, partial
from typing import IO, NamedTuple, Self

from syncd import terms
from syncd.filesystem.locks import FileLock, acquire_lock
from syncd.formats.patch_frames import FrameError, read_byte_range, read_frames
from syncd.log_store.detection import METADATA_FILE_NAME
from syncd.log_store.errors import (
    LogNotFoundError,
    VersionCompactedError,
    build_corruption_error,
    translate_storage_errors,
)
from syncd.log_store.id_filter import IdFilter
from syncd.log_store.metadata import Metadata, parse_metadata
from syncd.log_store.patches import EPOCH, Head, format_state_header_name
from syncd.log_store.segments import (
    SegmentIndex,
    encode_patch_id,
    get_index_path,
    get_segment_path,
    list_segments,
)

POLL_INTERVAL_SECONDS = 0.01
_CACHED_INDEX_COUNT = 16


class ByteRange(NamedTuple):
    """Consecutive frames in an open file, which the caller closes. Compaction cannot alter it."""

    file: IO[bytes]
    start: int
    end: int
    first_number: int
    last_number: int

    def read_bytes(self) -> Iterator[bytes]:
        """Yield the raw frames, then close the file."""
        with self.file, translate_storage_errors(self.file.name):
            yield from read_byte_range(self.file, self.start, self.end)

    def read_patches(self) -> Iterator[Iterator[bytes]]:
        """Yield the chunks of each patch, with its checksum verified, then close the file."""
        with self.file, translate_storage_errors(self.file.name):
            frames = read_frames(self.file, self.first_number, self.start)
            for number in range(self.first_number, self.last_number + 1):
                if not (frame := next(frames, None)):
                    raise FrameError(f"the file ends before frame {number}")
                yield frame.read_chunks(self.file)


class _View(NamedTuple):
    """The log at one instant. It is replaced as a whole, so threads read it without a lock."""

    metadata: Metadata
    first_versions: list[int]
    active: SegmentIndex
    head: Head


def get_snapshot_path(directory: str, version: int) -> str:
    """Return the path of the snapshot of the versions up to `version`."""
    return f"{directory}/snapshot-{version:012}.rdfp"


def wait_for_lock(path: str, *, create: bool = False) -> FileLock:
    """Lock `path` exclusively, with no timeout."""
    lock = acquire_lock(path, create=create, timeout=math.inf)
    assert lock
    return lock


class LogReader:
    """Reads a log that other threads and processes may append to and compact at the same time.

    Only patches that are on disk are visible. `get_head` picks up changes by other processes.
    """

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = os.path.abspath(directory)
        self._metadata_path = os.path.join(self.directory, METADATA_FILE_NAME)
        self._metadata_file: IO[bytes] | None = None  # Kept open so that its inode is not reused.
        self._metadata_inode = -1
        self._mutex = threading.Lock()
        self._writer_thread: int | None = None
        self._torn_tail: tuple[int, int] | None = None
        self._id_filter: IdFilter | None = None
        self._load_sealed_index = lru_cache(_CACHED_INDEX_COUNT)(
            partial(SegmentIndex.load_sealed_index, self.directory)
        )
        self._view: _View
        try:
            self.get_head()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the open file."""
        if self._metadata_file:
            self._metadata_file.close()

    @property
    def metadata(self) -> Metadata:
        """The log's id, base version and snapshot, as of the last `get_head`."""
        return self._view.metadata

    def get_head(self) -> Head:
        """Return the latest version. This costs three system calls if nothing has changed."""
        if head := self.get_cached_head():
            return head
        with self._lock_directory(shared=True):
            return self._view.head

    def get_cached_head(self) -> Head | None:
        """Return the latest version, or `None` if that would need a lock. Never blocks."""
        if self._metadata_file and (self._writer_thread or self._is_view_current()):
            return self._view.head
        return None

    def wait_for_append(self, after_version: int, timeout: float) -> Head:
        """Return the head once it is past `after_version`, or after `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while (head := self.get_head()).version <= after_version and time.monotonic() < deadline:
            time.sleep(POLL_INTERVAL_SECONDS)
        return head

    def get_state(self, key: str) -> str | None:
        """Return the last value that any patch had for `key` in `NewPatch.state`."""
        name = format_state_header_name(key)
        with self._lock_directory(shared=True):
            view = self._view
            for first_version in reversed(view.first_versions):
                if term := self._get_index(view, first_version).state.get(name):
                    break
            else:
                term = view.metadata.snapshot.state.get(name) if view.metadata.snapshot else None
        return terms.parse_literal(term).lexical if term else None

    def read_state_headers(self, after_version: int) -> tuple[Head, dict[str, str]]:
        """Return the head, and the last term of each state header that follows `after_version`.

        The result may also have headers that have not changed since that version.
        """
        with self._lock_directory(shared=True):
            view, headers = self._view, dict[str, str]()
            if view.metadata.snapshot and after_version < view.metadata.base.version:
                headers |= view.metadata.snapshot.state
            first_index = max(bisect_right(view.first_versions, after_version + 1) - 1, 0)
            for first_version in view.first_versions[first_index:]:
                headers |= self._get_index(view, first_version).state
            return view.head, headers

    def describe_version(self, version: int) -> Head:
        """Return the id and timestamp of `version`, from `metadata.base` to the head."""
        with self._lock_directory(shared=True):
            return self._describe_version(version)

    def find_version_by_id(self, patch_id: str) -> int | None:
        """Return the version of the patch with the UUID `patch_id`, from `metadata.base` on."""
        with self._lock_directory(shared=True):
            return self._find_version_by_id(patch_id)

    def find_version_by_time(self, timestamp: datetime) -> int:
        """Return the last version committed at or before `timestamp`; 0 if there is none.

        Raises `VersionCompactedError` if that version precedes `metadata.base`.
        """
        with self._lock_directory(shared=True):
            base = self._view.metadata.base
            if base.timestamp and timestamp < base.timestamp:
                raise self._build_compacted_error(f"the time {timestamp.isoformat()}")
            return base.version + bisect_right(
                range(base.version + 1, self._view.head.version + 1),
                timestamp,
                key=lambda version: self._describe_version(version).timestamp or EPOCH,
            )

    def open_range(self, first: int, last: int, max_size: int | None = None) -> ByteRange:
        """Open the frames from version `first` towards `last`, which must not be past the head.

        The range ends early at a segment's end or at `max_size` bytes, but has at least one patch.
        """
        view = self._view
        with translate_storage_errors(self.directory):
            with suppress(FileNotFoundError):  # A compaction has deleted the segment.
                return self._open_range(view, first, last, max_size)
            with self._lock_directory(shared=True):
                return self._open_range(self._view, first, last, max_size)

    def read_patches(self, first: int, last: int) -> Iterator[Iterator[bytes]]:
        """Yield the text of versions `first` to `last`, each as chunks for `read_events`."""
        while first <= last:
            byte_range = self.open_range(first, last)
            yield from byte_range.read_patches()
            first = byte_range.last_number + 1

    def open_snapshot(
        self, version: int, first_part: int = 1, max_size: int | None = None
    ) -> ByteRange:
        """Open the snapshot of `version`, which is `metadata.base.version` unless it is outdated.

        Its parts are patches, numbered from 1, that add each prefix and quad once.
        """
        with self._lock_directory(shared=True):
            metadata = self._view.metadata
            if not metadata.snapshot or metadata.base.version != version:
                raise self._build_compacted_error(f"the snapshot of version {version}")
            offsets, last_part = metadata.snapshot.part_offsets, metadata.snapshot.part_count
            if not 1 <= first_part <= last_part:
                raise ValueError(f"invalid part {first_part}: the last one is {last_part}")
            start = offsets[first_part - 1]
            if max_size is not None:
                last_part = max(first_part, bisect_right(offsets, start + max_size) - 1)
            file = open(get_snapshot_path(self.directory, version), "rb")  # noqa: SIM115
            return ByteRange(file, start, offsets[last_part], first_part, last_part)

    def _lock_directory(self, *, shared: bool) -> AbstractContextManager[object]:
        """Lock the directory, and bring the view up to date."""
        if self._writer_thread == threading.get_ident():
            return nullcontext()
        return self._hold_lock(shared, math.inf)

    @contextmanager
    def _hold_lock(self, shared: bool, timeout: float) -> Iterator[bool]:
        """Yield whether the lock was acquired. `timeout` is 0 or infinite."""
        if not self._mutex.acquire(blocking=timeout > 0):
            yield False
            return
        lock = None
        try:
            with translate_storage_errors(self.directory):
                try:
                    lock = acquire_lock(self.directory, shared=shared, timeout=timeout)
                except (FileNotFoundError, NotADirectoryError):
                    raise self._build_not_found_error() from None
                if lock and not (self._metadata_file and self._is_view_current()):
                    self._refresh_view()
                if lock and not shared:
                    self._writer_thread = threading.get_ident()
                yield bool(lock)
        finally:
            self._writer_thread = None
            if lock:
                lock.close()
            self._mutex.release()

    def _is_view_current(self) -> bool:
        inode, view = self._metadata_inode, self._view
        next_path = get_segment_path(self.directory, view.head.version + 1)
        try:
            return (
                os.stat(self._metadata_path).st_ino == inode
                and os.stat(view.active.path).st_size
                == view.active.get_end_offset(view.head.version)
                and (next_path == view.active.path or not os.access(next_path, os.F_OK))
            )
        except OSError:
            return False

    def _refresh_view(self) -> None:
        previous = self._view if self._metadata_file else None
        try:
            file = open(self._metadata_path, "rb")  # noqa: SIM115
        except (FileNotFoundError, NotADirectoryError):
            raise self._build_not_found_error() from None
        try:
            metadata = parse_metadata(file.read(), self._metadata_path)
            if previous and metadata.id != previous.metadata.id:
                raise self._build_not_found_error()
            self._view = self._read_view(metadata, previous)
        except BaseException:
            file.close()
            raise
        self.close()
        self._metadata_file, self._metadata_inode = file, os.fstat(file.fileno()).st_ino

    def _read_view(self, metadata: Metadata, previous: _View | None) -> _View:
        oldest = metadata.base.version + 1
        first_versions = [first for first in list_segments(self.directory) if first >= oldest]
        if first_versions[:1] != [oldest]:
            raise self._build_missing_segment_error(oldest)
        if previous and previous.active.first_version == first_versions[-1]:
            active = previous.active
        else:
            active = SegmentIndex(self.directory, first_versions[-1])
        self._scan_active_segment(active)
        if os.path.exists(get_index_path(self.directory, active.first_version)):
            # Only a sealed segment has an index file, so it had a successor.
            raise self._build_missing_segment_error(active.last_version + 1)
        view, version = _View(metadata, first_versions, active, metadata.base), active.last_version
        if previous and version < previous.head.version:
            raise self._build_missing_segment_error(version + 1)
        if version < oldest:
            return view
        return view._replace(head=self._get_index(view, version).describe_version(version))

    def _scan_active_segment(self, active: SegmentIndex) -> None:
        with open(active.path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size < active.size:
                raise build_corruption_error(
                    f"the segment has been truncated from {active.size:,} to {size:,} bytes",
                    active.path,
                )
            if size > active.size:
                with suppress(OSError):  # Read-only file systems may not support it.
                    os.fsync(file.fileno())  # The writer may have been killed before its own.
            try:
                active.scan_frames(file)
            except FrameError as error:
                tail = (active.last_version, size)
                if tail != self._torn_tail and active.has_later_batch(file):
                    raise build_corruption_error(str(error), active.path) from None
                self._torn_tail = tail

    def _get_index(self, view: _View, version: int) -> SegmentIndex:
        if version <= view.metadata.base.version:
            raise self._build_compacted_error(f"version {version}")
        if version >= view.active.first_version:
            return view.active
        first_version = view.first_versions[bisect_right(view.first_versions, version) - 1]
        try:
            index = self._load_sealed_index(first_version)
        except FrameError as error:
            path = get_segment_path(self.directory, first_version)
            raise build_corruption_error(str(error), path) from None
        if version > index.last_version:
            raise self._build_missing_segment_error(index.last_version + 1)
        return index

    def _describe_version(self, version: int) -> Head:
        view = self._view
        if version > view.head.version:
            raise ValueError(f"version {version} is past the head, {view.head.version}")
        if version == view.metadata.base.version:
            return view.metadata.base
        return self._get_index(view, version).describe_version(version)

    def _find_version_by_id(self, patch_id: str) -> int | None:
        view, encoded_id = self._view, encode_patch_id(patch_id)
        if patch_id.lower() == view.metadata.base.id:
            return view.metadata.base.version
        id_filter = self._id_filter = self._id_filter or IdFilter()
        while (first := max(id_filter.last_version, view.metadata.base.version) + 1) <= (
            view.head.version
        ):
            index = self._get_index(view, first)
            id_filter.add_ids(index.list_ids(first))
            id_filter.last_version = index.last_version
        if id_filter.may_contain(encoded_id):
            for first_version in reversed(view.first_versions):
                if version := self._get_index(view, first_version).find_version(encoded_id):
                    return version
        return None

    def _open_range(self, view: _View, first: int, last: int, max_size: int | None) -> ByteRange:
        if not first <= last <= view.head.version:
            raise ValueError(f"invalid range {first} to {last}: the head is {view.head.version}")
        index = self._get_index(view, first)
        start, last = index.get_end_offset(first - 1), min(last, index.last_version)
        if max_size is not None:
            versions = range(first + 1, last + 1)
            last = first + bisect_right(versions, start + max_size, key=index.get_end_offset)
        file = open(index.path, "rb")  # noqa: SIM115
        return ByteRange(file, start, index.get_end_offset(last), first, last)

    def _build_not_found_error(self) -> LogNotFoundError:
        cause = "the log has been removed or replaced" if self._metadata_file else "there is no log"
        return LogNotFoundError(
            f"{cause} in this directory",
            code="log-not-found",
            where=self.directory,
            hint=f"Check the path. A log directory has a file named {METADATA_FILE_NAME}.",
        )

    def _build_compacted_error(self, subject: str) -> VersionCompactedError:
        oldest = self._view.metadata.base.version + 1
        return VersionCompactedError(
            f"{subject} is no longer retained: the log begins at version {oldest}",
            code="log-compacted",
            where=self.directory,
        )

    def _build_missing_segment_error(self, version: int) -> Exception:
        return build_corruption_error(f"no segment has version {version}", self.directory)
