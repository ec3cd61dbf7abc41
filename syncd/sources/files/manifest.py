"""The manifest of applied files, and its comparison with the files that are there now."""

import math
import os
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from syncd.position import Position
from syncd.sources.files import filenames
from syncd.sources.files.checksums import (
    ChecksumCache,
    Digest,
    compute_digest,
    get_stable_status,
    make_key,
)
from syncd.sources.files.file_index import FileIndex

FULL_CHECK_INTERVAL_SECONDS = 60.0

AppliedFile = tuple[int, str, int, int]
"""The ordinal, name, uncompressed size and checksum of a file that was read to its end."""


class Mismatch(NamedTuple):
    """A file behind the cursor that was not applied, or that differs from `applied_file`."""

    name: str
    applied_file: AppliedFile | None


class Manifest:
    """The non-empty files before the cursor's file, as they were when they were applied."""

    def __init__(self, file_index: FileIndex, cache: ChecksumCache) -> None:
        self._file_index = file_index
        self._cache = cache
        self.cursor_key: str | None = None
        """The key of the position that the entries lead up to; `None` until they are loaded."""
        self.deleted_ordinals: set[int] = set()
        """Entries dropped here and not yet in the target."""
        self._files: dict[int, AppliedFile] = {}
        self._files_by_name: dict[str, AppliedFile] = {}
        self._checked_up_to = ""
        self._next_full_check = -math.inf
        self._has_undropped_entries = False
        self._used_keys: list[int] = []

    def replace_entries(self, files: Iterable[AppliedFile], cursor_key: str | None) -> None:
        """Replace every entry, and schedule a full check."""
        self._files, self._files_by_name, self.deleted_ordinals = {}, {}, set()
        self.append_entries(sorted(files), cursor_key)
        self.schedule_full_check()

    def append_entries(self, files: Iterable[AppliedFile], cursor_key: str | None) -> None:
        """Add `files`, which are in log order and follow the existing entries."""
        for applied_file in files:
            self._files[applied_file[0]] = self._files_by_name[applied_file[1]] = applied_file
        self.cursor_key = cursor_key

    def take_deleted_ordinals(self) -> set[int]:
        """Return and clear `deleted_ordinals`."""
        ordinals, self.deleted_ordinals = self.deleted_ordinals, set()
        return ordinals

    def schedule_full_check(self) -> None:
        """Make the next `find_mismatches` check every file."""
        self._next_full_check = -math.inf

    def find_mismatches(self, cursor_name: str, changed_names: Iterable[str]) -> list[Mismatch]:
        """Compare the files before `cursor_name` with the entries.

        Between full checks, only `changed_names` and newly applied files are compared.
        Raises `FileNotFoundError` if the directory changed during the comparison.
        """
        file_index = self._file_index
        cursor_index = file_index.find_index(cursor_name)
        can_drop = cursor_name in file_index  # If not, the file system may be unmounted.
        is_due = time.monotonic() >= self._next_full_check
        if not (is_due or (can_drop and self._has_undropped_entries)):
            unchecked_names = file_index.base_names[
                file_index.find_index(self._checked_up_to) : cursor_index
            ]
            unchecked_names += [
                name
                for name in changed_names
                if name in file_index and file_index.find_index(name) < cursor_index
            ]
            if all(
                self._matches_entry(name, self._files_by_name.get(name)) for name in unchecked_names
            ):
                self._checked_up_to = cursor_name
                return []
        self.schedule_full_check()
        mismatches = self._check_all_files(file_index.base_names[:cursor_index], can_drop)
        if not mismatches:
            self._checked_up_to = cursor_name
            self._next_full_check = time.monotonic() + FULL_CHECK_INTERVAL_SECONDS
        return mismatches

    def count_applied_rotations(
        self, rotations: Sequence[str], position: Position, uncommitted_files: Iterable[AppliedFile]
    ) -> int | None:
        """Return how many of `rotations` precede the file of `position`.

        `None` means that the file applied just before it was edited or deleted.
        """
        live_name = filenames.get_live_name(position.resume_state["file"])
        files = self._files | {applied_file[0]: applied_file for applied_file in uncommitted_files}
        earlier_files = [
            applied_file
            for ordinal, applied_file in sorted(files.items())
            if ordinal < position.sort_key[0]
            and filenames.get_live_name(applied_file[1]) == live_name
        ]
        while (
            earlier_files
            and filenames.is_dated(name := earlier_files[-1][1])
            and name not in self._file_index
        ):
            earlier_files.pop()  # A dated rotation is never renamed, so it was deleted.
        if not earlier_files:
            return 0
        for count, (_, match) in enumerate(
            self._pair_names_with_entries(rotations, earlier_files), 1
        ):
            if match == earlier_files[-1]:
                return count
        return None

    def describe_files(self, file_names: Sequence[str], end_ordinal: int) -> list[AppliedFile]:
        """Return entries for `file_names` as they are now, numbered up to `end_ordinal`."""
        return [
            (ordinal, name, *digest)
            for ordinal, name in enumerate(file_names, end_ordinal - len(file_names))
            if (digest := self._compute_digest(name)).size
        ]

    def _check_all_files(self, file_names: list[str], can_drop: bool) -> list[Mismatch]:
        file_index = self._file_index
        generation, directory_time = file_index.generation, _get_mtime(file_index.root)
        self._used_keys, mismatches = [], []
        matched_ordinals = None if file_index.has_rotations else self._match_by_name(file_names)
        unmatched_names = file_names if matched_ordinals is None else []
        matched_ordinals = matched_ordinals or set()
        for name, match in self._pair_names_with_entries(
            unmatched_names, list(self._files.values())
        ):
            if match:
                matched_ordinals.add(match[0])
            else:
                applied_file = None if self._is_renamed(name) else self._files_by_name.get(name)
                if applied_file or self._compute_digest(name).size:
                    mismatches.append(Mismatch(name, applied_file))
        deleted_ordinals = self._files.keys() - matched_ordinals
        if file_index.has_rotations and (mismatches or deleted_ordinals):
            file_index.rescan_directory()  # During a rotation, files appear to be missing.
            if (generation, directory_time) != (file_index.generation, _get_mtime(file_index.root)):
                raise FileNotFoundError(file_index.root)
        self._has_undropped_entries = bool(deleted_ordinals) and not can_drop
        if can_drop and not mismatches:
            self._drop_entries(deleted_ordinals)
            self._cache.prune_keys(self._used_keys)
        self._used_keys = []
        return mismatches

    def _match_by_name(self, file_names: list[str]) -> set[int] | None:
        """Return the ordinals of `file_names`, or `None` unless each matches its name's entry.

        This is the usual case, at little more than one `stat` call per file.
        """
        keys, get_file_name, ordinals = self._cache.keys, self._file_index.get_file_name, set()
        directory = os.open(self._file_index.root, os.O_RDONLY)
        try:
            for name in file_names:
                status = os.stat(get_file_name(name), dir_fd=directory)
                if applied_file := self._files_by_name.get(name):
                    ordinal, _, size, checksum = applied_file
                    if (key := make_key(status, size, checksum, name)) in keys:
                        self._used_keys.append(key)
                    elif not self._matches_entry(name, applied_file):
                        return None
                    ordinals.add(ordinal)
                elif status.st_size:
                    return None
        except FileNotFoundError:
            return None
        finally:
            os.close(directory)
        return ordinals

    def _drop_entries(self, ordinals: set[int]) -> None:
        self.deleted_ordinals |= ordinals
        for ordinal in ordinals:
            applied_file = self._files.pop(ordinal)
            if self._files_by_name.get(applied_file[1]) is applied_file:
                del self._files_by_name[applied_file[1]]

    def _pair_names_with_entries(
        self, file_names: Sequence[str], files: list[AppliedFile]
    ) -> Iterator[tuple[str, AppliedFile | None]]:
        """Pair each name with its entry: by name, or, after a rename, by content and order."""
        last_ordinal = -math.inf
        end_ordinal = files[-1][0] if files else -math.inf
        renamed_files: dict[tuple[int, int], list[AppliedFile]] | None = None
        for name in file_names:
            match = self._files_by_name.get(name)
            if match and not self._is_renamed(name):
                match = (
                    match if match[0] <= end_ordinal and self._matches_entry(name, match) else None
                )
            else:
                index = bisect_right(files, last_ordinal, key=_get_ordinal)
                match = files[index] if index < len(files) else None
                if not (match and self._may_be_renamed(match) and self._matches_entry(name, match)):
                    if renamed_files is None:
                        renamed_files = defaultdict(list)
                        for applied_file in filter(self._may_be_renamed, files):
                            renamed_files[applied_file[2:]].append(applied_file)
                    candidates = renamed_files.get(self._compute_digest(name), [])
                    index = bisect_right(candidates, last_ordinal, key=_get_ordinal)
                    match = candidates[index] if index < len(candidates) else None
            if match:
                last_ordinal = match[0]
            yield name, match

    def _is_renamed(self, name: str) -> bool:
        """Return whether rotation gives `name` to one file after another."""
        return self._file_index.is_rotated(name) and not filenames.is_dated(name)

    def _may_be_renamed(self, applied_file: AppliedFile) -> bool:
        return applied_file[1] not in self._file_index or self._is_renamed(applied_file[1])

    def _matches_entry(self, name: str, applied_file: AppliedFile | None) -> bool:
        if applied_file is None:
            return False
        _, _, size, checksum = applied_file
        key = make_key(os.stat(self._file_index.get_path(name)), size, checksum, name)
        if key not in self._cache.keys and self._compute_digest(name) != (size, checksum):
            return False
        self._used_keys.append(key)
        return True

    def _compute_digest(self, name: str) -> Digest:
        path = self._file_index.get_path(name)
        status = get_stable_status(path)
        if status and make_key(status, 0, 0, name) in self._cache.keys:
            return Digest(0, 0)
        digest = compute_digest(path)
        if status:
            self._cache.add_key(make_key(status, *digest, name))
        return digest


def _get_mtime(path: str) -> int:
    return os.stat(path).st_mtime_ns


def _get_ordinal(applied_file: AppliedFile) -> int:
    return applied_file[0]
