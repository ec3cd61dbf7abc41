"""`PatchLog`: creates a log directory and appends to it."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from io import BytesIO
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple, Self
from uuid import UUID, uuid4

from syncd import event_log
from syncd.errors import ConfigError, OutcomeUnknown
from syncd.filesystem.atomic_write import make_directory, replace_file_atomically, sync_directory
from syncd.formats.patch_frames import format_frame_header, read_byte_range
from syncd.log_store.detection import METADATA_FILE_NAME, is_log_directory
from syncd.log_store.errors import (
    DuplicatePatchIdError,
    HeadConflictError,
    translate_storage_errors,
)
from syncd.log_store.metadata import (
    Metadata,
    write_metadata,
)
from syncd.log_store.patches import (
    Head,
    NewPatch,
    create_next_head,
    format_chain_headers,
    parse_headers,
    write_extra_headers,
    write_transaction,
)
from syncd.log_store.reader import LogReader, wait_for_lock
from syncd.log_store.segments import SegmentIndex, get_index_path, get_segment_path, list_segments

SEGMENT_SIZE = 8 * 2**20
"""A segment is sealed once it has reached this many bytes."""
_SPOOL_MEMORY_SIZE = 4 * 2**20
_WRITE_BUFFER_SIZE = 2**16
_EMPTY_HEAD = Head()


class _SpooledPatch(NamedTuple):
    given_id: str | None
    timestamp: datetime | None
    extra_headers: bytes
    start: int
    end: int


class PatchLog(LogReader):
    """A log directory, opened for reading and appending. `PatchLog(directory)` opens one."""

    @classmethod
    def open_or_create(
        cls,
        directory: str | os.PathLike[str],
        *,
        log_id: str | None = None,
        uri: str | None = None,
        base: Head = _EMPTY_HEAD,
    ) -> Self:
        """Open the log in `directory`, or create one if the directory is missing or empty.

        The keywords apply only to a new log. A copy of another log passes that log's UUID as
        `log_id`, and as `base` the version after which the copy begins.
        """
        path = os.path.abspath(directory)
        if not is_log_directory(path):
            with translate_storage_errors(path):
                _create_log(path, Metadata(str(UUID(log_id) if log_id else uuid4()), uri, base))
        return cls(path)

    def append(self, patches: Iterable[NewPatch], expected_version: int | None) -> Head:
        """Append `patches` with one fsync, and return the new head once they are on disk.

        Raises `HeadConflictError` unless the head is `expected_version` (`None`: any). Every error
        but `OutcomeUnknown` leaves the log unchanged. A crash may keep the first few patches.
        """
        with (
            translate_storage_errors(self.directory),
            SpooledTemporaryFile(_SPOOL_MEMORY_SIZE, dir=self.directory) as spool,
        ):
            spooled = [_spool_patch(spool, patch) for patch in patches]
            with self._lock_directory(shared=False):
                head = self._view.head
                if expected_version not in (None, head.version):
                    raise HeadConflictError(
                        f"the head is version {head.version}, not {expected_version}: "
                        "another writer has appended to the log",
                        code="log-head-conflict",
                        where=self.directory,
                    )
                self._check_ids_unused([patch.given_id for patch in spooled if patch.given_id])
                self._recover_torn_tail()
                self._write_batch(spool, spooled)
                if self._view.active.size >= SEGMENT_SIZE:
                    with suppress(OSError):  # The patches are durable; the next append retries.
                        self._seal_active_segment()
                return self._view.head

    def lock(self) -> AbstractContextManager[object]:
        """Lock the log, so that no other writer appends between this thread's calls."""
        return self._lock_directory(shared=False)

    def try_lock(self) -> AbstractContextManager[bool]:
        """Lock the log if that needs no wait, and yield whether it is locked.

        While it is, this thread's calls do not wait for other readers and writers.
        """
        return self._hold_lock(shared=False, timeout=0)

    def seal_segment(self) -> Head:
        """Make all current patches part of immutable segments, and return the last one."""
        with self._lock_directory(shared=False):
            self._recover_torn_tail()
            if self._view.active.size:
                self._seal_active_segment()
            return self._view.head

    def replace_metadata(self, metadata: Metadata) -> None:
        """Commit a compaction. The files that `metadata` refers to must be on disk."""
        with self._lock_directory(shared=False):
            write_metadata(self.directory, metadata)
            self._refresh_view()

    def _check_ids_unused(self, patch_ids: list[str]) -> None:
        batch_ids = set()
        for patch_id in patch_ids:
            version = self._find_version_by_id(patch_id)
            if version is not None or patch_id in batch_ids:
                owner = "another new patch" if version is None else f"version {version}"
                raise DuplicatePatchIdError(
                    f"the patch id {patch_id} is already used by {owner}",
                    code="log-duplicate-patch-id",
                    where=self.directory,
                    hint="Give each patch a new UUID.",
                )
            batch_ids.add(patch_id)

    def _recover_torn_tail(self) -> None:
        """Move what an interrupted append left to a hidden file."""
        active = self._view.active
        if not self._torn_tail or os.path.getsize(active.path) == active.size:
            return
        saved_path = f"{self.directory}/.torn-{active.last_version + 1:012}"
        with open(active.path, "r+b") as segment:
            segment.seek(active.size)
            # On a full disk the tail is dropped: it was never acknowledged.
            with suppress(OSError), replace_file_atomically(saved_path) as output:
                shutil.copyfileobj(segment, output)
            segment.truncate(active.size)
            os.fsync(segment.fileno())
        self._torn_tail = None
        event_log.warning("log_tail_recovered", log=self.directory, saved_as=saved_path)

    def _write_batch(self, spool: IO[bytes], patches: list[_SpooledPatch]) -> None:
        view = self._view
        head, size = view.head, view.active.size
        now = datetime.now(UTC)
        records = []
        descriptor = os.open(view.active.path, os.O_WRONLY | os.O_APPEND)
        try:
            with open(descriptor, "wb", _WRITE_BUFFER_SIZE, closefd=False) as output:
                for patch in patches:
                    previous_id = head.id
                    head = create_next_head(head, patch.given_id, patch.timestamp, now)
                    headers = format_chain_headers(head, previous_id) + patch.extra_headers
                    frame = _build_frame(spool, patch, headers, head.version, view.head.version + 1)
                    size += sum(map(output.write, frame))
                    state = patch.extra_headers and parse_headers(iter([headers]), head.version)[1]
                    records.append((head, size, state or {}))
            os.fsync(descriptor)
        except BaseException:
            _roll_back(descriptor, view.active)
            raise
        finally:
            os.close(descriptor)
        for record in records:
            view.active.add_patch(*record)
        self._view = view._replace(head=head)

    def _seal_active_segment(self) -> None:
        view = self._view
        successor = SegmentIndex(self.directory, view.head.version + 1)
        _create_segment(self.directory, successor.first_version)
        first_versions = [*view.first_versions, successor.first_version]
        view.active.write_file()
        self._view = view._replace(first_versions=first_versions, active=successor)


def check_directory_empty(directory: str) -> None:
    """Raise `ConfigError` if `directory` has no log, and files that prevent creating one."""
    with translate_storage_errors(directory), suppress(FileNotFoundError):
        names = {name for name in os.listdir(directory) if name[0] != "."} - {"lost+found"}
        for first_version in list_segments(directory):  # A creation may be in progress.
            if not os.path.getsize(path := get_segment_path(directory, first_version)):
                names.discard(os.path.basename(path))
        if names and not is_log_directory(directory):
            raise ConfigError(
                f"cannot create a log: the directory contains {min(names)!r} and no "
                f"{METADATA_FILE_NAME}; expected an empty directory",
                code="log-directory-not-empty",
                where=directory,
                hint="Specify a new or empty directory.",
            )


def _create_log(directory: str, metadata: Metadata) -> None:
    make_directory(directory)
    with wait_for_lock(directory):
        if is_log_directory(directory):
            return
        for first_version in list_segments(directory):  # From an interrupted creation.
            if not os.path.getsize(path := get_segment_path(directory, first_version)):
                os.unlink(path)
        check_directory_empty(directory)
        shutil.rmtree(os.path.dirname(get_index_path(directory, 0)), ignore_errors=True)
        _create_segment(directory, metadata.base.version + 1)
        write_metadata(directory, metadata)


def _create_segment(directory: str, first_version: int) -> None:
    open(get_segment_path(directory, first_version), "xb").close()
    sync_directory(directory)


def _spool_patch(spool: IO[bytes], patch: NewPatch) -> _SpooledPatch:
    start, extra_headers = spool.tell(), BytesIO()
    write_transaction(spool, patch.rows, patch.prefixes)
    if patch.headers or patch.state:
        write_extra_headers(extra_headers, patch)
    given_id = str(UUID(patch.id)) if patch.id else None
    return _SpooledPatch(given_id, patch.timestamp, extra_headers.getvalue(), start, spool.tell())


def _build_frame(
    spool: IO[bytes], patch: _SpooledPatch, headers: bytes, version: int, batch: int
) -> Iterator[bytes]:
    chunks = read_byte_range(spool, patch.start, patch.end)
    first_chunk = headers + next(chunks)
    yield format_frame_header(version, batch, chain([first_chunk], chunks)) + first_chunk
    yield from read_byte_range(spool, patch.start + len(first_chunk) - len(headers), patch.end)


def _roll_back(descriptor: int, segment: SegmentIndex) -> None:
    try:
        os.ftruncate(descriptor, segment.size)
        os.fsync(descriptor)
    except OSError as error:
        raise OutcomeUnknown(
            f"an append failed and could not be rolled back: {error.strerror}",
            code="log-append-outcome-unknown",
            where=segment.path,
        ) from None
