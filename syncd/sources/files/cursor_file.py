"""Opens the file that holds a position, under its current name, and verifies its content."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

from syncd.position import Position
from syncd.sources.files import continuity, filenames
from syncd.sources.files.checksums import ChecksumCache, compute_digest, make_key
from syncd.sources.files.file_index import FileIndex
from syncd.sources.files.file_opener import FileOpener, FilesMovedError
from syncd.sources.files.file_reader import PatchFileReader, get_inode
from syncd.sources.files.manifest import AppliedFile, Manifest

_MAX_CPU_SHARE = 0.01
"""Each append invalidates the cached checksum, so a large file is verified at this rate."""
_MIN_THROTTLED_SECONDS = 0.002


class CursorFileFinder:
    """Lists the candidates for a position's file, and tests each against the position."""

    def __init__(self, opener: FileOpener, manifest: Manifest, cache: ChecksumCache) -> None:
        self._opener = opener
        self._file_index = opener.file_index
        self._manifest = manifest
        self._cache = cache
        self._last_match: tuple[str, tuple[int, ...]] | None = None
        self.next_verify_time = 0.0

    def require_file(
        self, position: Position, stack: ExitStack, uncommitted_files: list[AppliedFile]
    ) -> tuple[PatchFileReader | None, int]:
        """Return the file of `position`, or `None` if retention deleted it, and its index."""
        file_index, file = self._file_index, self.find_file(position, stack, uncommitted_files)
        base_name = file.base_name if file else position.resume_state["file"]
        index = file_index.find_index(base_name)
        if file is None and (base_name in file_index or 0 < index == len(file_index.base_names)):
            raise continuity.build_cursor_file_error(file_index, position)
        return file, index

    def find_file(
        self, position: Position, stack: ExitStack, uncommitted_files: list[AppliedFile]
    ) -> PatchFileReader | None:
        """Open the file that contains `position`, at that position, until `stack` exits."""
        for base_name in self._list_candidates(position, uncommitted_files):
            with ExitStack() as attempt:
                file = self._opener.open_reader(base_name, attempt)
                if self._seek_to_position(base_name, file, position):
                    stack.push(attempt.pop_all())
                    return file
        if self._file_index.is_rotated(position.resume_state["file"]):
            generation = self._file_index.generation
            self._file_index.rescan_directory()
            if generation != self._file_index.generation:
                raise FilesMovedError
        return None

    def _list_candidates(
        self, position: Position, uncommitted_files: Iterable[AppliedFile]
    ) -> Iterator[str]:
        """Yield the names that the file of `position` may have, the most likely first."""
        if self._last_match and self._is_last_match(self._last_match[0], position):
            yield self._last_match[0]
            self._last_match = None
        file_index, candidates = self._file_index, list_candidate_names(self._file_index, position)
        if len(candidates) > 1 and self._manifest.cursor_key is not None:
            # Rotations may share a prefix, so content alone does not identify the file.
            live_name = filenames.get_live_name(candidates[0])
            rotations = [
                name
                for name in file_index.base_names
                if name != live_name == filenames.get_live_name(name)
            ]
            count = self._manifest.count_applied_rotations(rotations, position, uncommitted_files)
            if count is None:
                # A choice that is too new leaves an unknown file behind the cursor, which halts.
                inode = position.resume_state["inode"]
                candidates.sort(
                    key=lambda name: (
                        get_inode(file_index.get_path(name)) != inode,
                        -file_index.find_index(name),
                    )
                )
            else:
                applied_names = set(rotations[:count])
                candidates.sort(key=file_index.find_index)
                candidates = [name for name in candidates if name not in applied_names] + [
                    name for name in reversed(candidates) if name in applied_names
                ]
        yield from candidates

    def _seek_to_position(self, name: str, file: PatchFileReader, position: Position) -> bool:
        """Move `file` to `position`; return whether the content before it is unchanged."""
        offset, checksum = position.sort_key[1], position.resume_state.get("checksum")
        if not file.resume_at_offset(offset, position.fingerprint):
            return False
        if checksum is None:  # A format 1 cursor has only the fingerprint.
            checksum = compute_digest(file.path, offset).checksum
        elif offset and make_key(file.status, offset, checksum) not in self._cache.keys:
            if time.monotonic() < self.next_verify_time and self._is_last_match(name, position):
                file.is_verified = False
            elif not self._verify_checksum(file, offset, checksum):
                return False
        file.set_checksum(checksum)
        self._last_match = name, self._get_context(name, position)
        return True

    def _verify_checksum(self, file: PatchFileReader, offset: int, checksum: int) -> bool:
        start_time = time.thread_time()
        if compute_digest(file.path, offset) != (offset, checksum):
            return False
        if (cpu_seconds := time.thread_time() - start_time) > _MIN_THROTTLED_SECONDS:
            self.next_verify_time = time.monotonic() + cpu_seconds / _MAX_CPU_SHARE
        if file.stable_status:
            self._cache.add_key(make_key(file.stable_status, offset, checksum))
        return True

    def _is_last_match(self, name: str, position: Position) -> bool:
        return name in self._file_index and self._last_match == (
            name,
            self._get_context(name, position),
        )

    def _get_context(self, name: str, position: Position) -> tuple[int, ...]:
        """Return values that change with any rotation, which replaces the preceding file."""
        file_index = self._file_index
        if not (file_index.is_rotated(name) and (index := file_index.find_index(name))):
            return position.sort_key[0], file_index.generation
        status = os.stat(file_index.get_path(file_index.base_names[index - 1]))
        return position.sort_key[0], file_index.generation, status.st_ino, status.st_ctime_ns


def list_candidate_names(file_index: FileIndex, position: Position) -> list[str]:
    """Return the names that the file of `position` may have now, judged without the manifest."""
    base_name, (ordinal, offset) = position.resume_state["file"], position.sort_key
    live_name, names = filenames.get_live_name(base_name), file_index.base_names

    def has_same_inode(name: str) -> bool:
        return bool(get_inode(file_index.get_path(name)) == position.resume_state["inode"])

    def has_same_predecessor(name: str) -> bool:
        checksum = continuity.compute_predecessor_checksum(file_index, name)
        expected_checksum = position.resume_state.get("before")
        return checksum == expected_checksum or (checksum is None and has_same_inode(name))

    is_rotated = file_index.is_rotated(base_name)
    if base_name in file_index and (filenames.is_dated(base_name) or not is_rotated):
        return [base_name]
    if base_name == live_name or is_rotated:
        end_index = file_index.find_index(base_name) + 1 if base_name in file_index else len(names)
        rotations = [
            name for name in names[:end_index] if filenames.get_live_name(name) == live_name
        ]
        if rotations:
            if not offset:  # Offset 0 has no fingerprint, so the preceding file identifies it.
                rotations = [*filter(has_same_predecessor, rotations)]
            # After the same inode, prefer the oldest, because a replay converges.
            return sorted(rotations, key=lambda name: not has_same_inode(name))
    return [name for name in names[ordinal : ordinal + 1] if ordinal == 0 or has_same_inode(name)]
