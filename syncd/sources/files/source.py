"""The patch source for a file with its rotations, a directory or a glob."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress

from syncd.errors import SyncdError, UsageError, Waiting
from syncd.filesystem.completion import CompletionCheck, IncompleteFile
from syncd.filesystem.compression import COMPRESSION_SUFFIXES, strip_compression_suffix
from syncd.position import Position
from syncd.sources.base import (
    Lag,
    LogEntry,
    PatchChain,
    PatchSource,
    Subscription,
    create_missing_beginning_error,
    require_source_kind,
)
from syncd.sources.documents import DEFAULT_READER, DocumentReader
from syncd.sources.files import continuity, filenames
from syncd.sources.files.checksums import ChecksumCache, compute_digest
from syncd.sources.files.cursor_file import CursorFileFinder, list_candidate_names
from syncd.sources.files.empty_poll_cache import EmptyPollCache
from syncd.sources.files.entry_reader import EntryReader, build_start_position
from syncd.sources.files.file_index import FileIndex
from syncd.sources.files.file_opener import FileOpener, FilesMovedError
from syncd.sources.files.file_reader import MAX_LINE_BREAK_SIZE, get_file_size
from syncd.sources.files.manifest import AppliedFile, Manifest


class FileSource(PatchSource):
    """Reads a log from the file, directory or glob `source`.

    A transaction that only the end of a file terminates is read once the file is closed and has
    been unchanged for `settle` seconds. With `blocking`, `read_entries` sleeps until then.
    """

    has_relative_sort_keys = True

    def __init__(
        self,
        source: str,
        order: filenames.Order = "auto",
        settle: float = 0,
        ignore_gaps: bool = False,
        *,
        blocking: bool = False,
        snapshot_patterns: Iterable[str] = (),
        document_reader: DocumentReader = DEFAULT_READER,
    ) -> None:
        self.file_index = FileIndex(source, order, snapshot_patterns)
        self.completion = CompletionCheck(settle, blocking)
        self.completion.unclosed_paths = self.file_index.unclosed_paths
        self.cache = ChecksumCache()
        self.manifest = Manifest(self.file_index, self.cache)
        """A read from the position that it was loaded for checks the files behind the cursor."""
        self._ignore_gaps = ignore_gaps
        self._opener = FileOpener(self.file_index, self.completion, document_reader)
        self._finder = CursorFileFinder(self._opener, self.manifest, self.cache)
        self._reader = EntryReader(
            self._opener, self._finder, self.manifest, self.cache, ignore_gaps
        )
        self._uncompressed_size: tuple[tuple[str, int], int] | None = None

    def check_access(self) -> None:
        """Raise `ConfigError` if the path is missing, or a file's type or order is unknown."""
        self.file_index.refresh_entries()
        self.file_index.check_files()

    def check_beginning(self) -> None:
        """Raise `DataError` if the first file has a sequence number above 1."""
        file_index = self.file_index
        for name in () if self._ignore_gaps else file_index.base_names[:1]:
            is_named_file = file_index.get_path(name) == file_index.source
            number = filenames.parse_sequence_number(name) or 0
            if number > 1 and not (is_named_file or file_index.is_rotated(name)):
                evidence = f"its first file {name} has the sequence number {number}"
                raise create_missing_beginning_error(evidence, file_index.get_path(name))

    def read_entries(self, after: Position | None) -> Iterator[LogEntry]:
        """Yield the entries after `after`, and continue across concurrent rotations."""
        require_source_kind(after, "files", self.file_index.source)
        self.check_access()
        if after is None and not self.file_index.base_names:
            self.file_index.selector.reject_nested_patches()
        if self._repeat_last_read(after):
            return
        poll_cache = self._opener.poll_cache = EmptyPollCache(after, self.file_index.generation)
        uncommitted_files: list[AppliedFile] = []
        wait_start_times: dict[str, float] = {}
        while True:
            try:
                with self._opener.translate_os_errors():
                    for entry in self._reader.read_files(after, uncommitted_files):
                        poll_cache.is_repeatable, after = False, entry.position or after
                        if entry.position and self.file_index.has_rotations:
                            uncommitted_files += get_completed_files(entry.position)
                        yield entry
                return
            except FilesMovedError:
                poll_cache.is_repeatable = False
                self.file_index.rescan_directory()
            except IncompleteFile as error:
                poll_cache.error = error
                poll_cache.is_repeatable &= not self.completion.blocking
                start_time = wait_start_times.setdefault(error.path, time.monotonic())
                self.completion.wait_or_raise(error, start_time)
                self.check_access()
            except Waiting as error:
                poll_cache.error = error
                raise
            except BaseException:
                poll_cache.is_repeatable = False
                raise
            finally:
                self.cache.save_keys()

    def create_baseline(self, position: Position) -> tuple[Position, list[AppliedFile]]:
        """Accept the files before `position` as they are now, for a cursor with no manifest.

        Returns `position` with the checksum of its file, and the entries for those files.
        """
        self.check_access()
        file_index, self._opener.poll_cache = self.file_index, EmptyPollCache(None, -1)
        with ExitStack() as stack, self._opener.translate_os_errors():
            file, index = self._finder.require_file(position, stack, [])
            name = file.base_name if file else position.resume_state["file"]
            if mismatches := continuity.find_checkpoint_mismatches(file_index, position, name):
                raise continuity.build_mismatch_error(file_index, mismatches, position, name)
            if file:
                checksum = {"checksum": file.get_checksum(position.sort_key[1])}
                position = position._replace(resume_state=position.resume_state | checksum)
            files = self.manifest.describe_files(
                file_index.base_names[:index], position.sort_key[0]
            )
        self.cache.save_keys()
        return position, files

    def locate_position(
        self, label: str, known_position: Position | None = None
    ) -> Position | None:
        """Return the position named `label`, with file ordinals that match `known_position`."""
        if label == "start":
            return None
        file_index = self.file_index
        file_index.rescan_directory()
        file_index.check_files()
        deleted_count = self._count_deleted_files(known_position)
        if label == "end":
            for base_name in reversed(file_index.base_names):
                last_positions = deque(self._list_positions(base_name, deleted_count), 1)
                if last_positions and last_positions[0].sort_key[1]:
                    return last_positions[0]
            return None
        base_name, offset = strip_compression_suffix(label), "0"
        if base_name not in file_index and "@" in label:
            base_name, _, offset = label.rpartition("@")
        if base_name in file_index and offset.isdecimal():
            for position in self._list_positions(base_name, deleted_count):
                if position.sort_key[1] == int(offset):
                    return position
        raise UsageError(
            f"the position {label} is not a transaction boundary in this log",
            code="invalid-position",
            where=file_index.source,
            hint="Specify start, end, a file name, or FILE@OFFSET as syncd status prints it.",
        )

    def subscribe_to_changes(self, on_change: Callable[[], None]) -> Subscription:
        """Call `on_change` on each inotify event in the source's directories."""
        from syncd.sources.files.watcher import DirectoryWatch  # Only the daemon needs inotify.

        return DirectoryWatch(self.file_index, on_change)

    def list_ignored_files(self) -> dict[str, str]:
        """Return the name of each ignored file, with the reason."""
        return dict(self.file_index.selector.ignored_files)

    def measure_lag(self, after: Position | None) -> Lag:
        """Return the size of the files after `after`, in bytes."""
        file_index = self.file_index
        file_index.refresh_entries()
        if not file_index.base_names:
            return Lag("start", 0, "bytes")
        candidates = list_candidate_names(file_index, after) if after else []
        index = file_index.find_index([*candidates, after.resume_state["file"]][0]) if after else 0
        paths = [file_index.get_path(name) for name in file_index.base_names[index:]]
        sizes = [*map(get_file_size, paths)]
        if after and candidates:
            # The result is negative for a truncated archive, whose size is unknown.
            unread_size = self._get_uncompressed_size(paths[0]) - after.sort_key[1]
            if unread_size >= 0:
                sizes[0] = unread_size if unread_size > MAX_LINE_BREAK_SIZE else 0
        last_name = file_index.base_names[-1]
        head = f"{last_name}@{get_file_size(file_index.get_path(last_name))}"
        return Lag(head, sum(sizes), "bytes")

    def close(self) -> None:
        """Write the checksum cache to disk."""
        self.cache.save_keys()

    def _get_uncompressed_size(self, path: str) -> int:
        stored_size = get_file_size(path)
        if not (stored_size and path.endswith(COMPRESSION_SUFFIXES)):
            return stored_size
        if not self._uncompressed_size or self._uncompressed_size[0] != (path, stored_size):
            self._uncompressed_size = (path, stored_size), compute_digest(path).size
        return self._uncompressed_size[1]

    def _repeat_last_read(self, after: Position | None) -> bool:
        """Return `True`, or raise the cached `Waiting`, if a read would yield nothing."""
        poll_cache = self._opener.poll_cache
        if not poll_cache.is_poll_empty(after, self.file_index.generation, self.completion):
            return False
        if after and poll_cache.cursor_name:
            try:
                with self._opener.translate_os_errors():
                    self._reader.check_applied_files(after, poll_cache.cursor_name)
            except Waiting:
                return False
            self.cache.save_keys()
        if poll_cache.error:
            raise poll_cache.error.with_traceback(None)
        return True

    def _count_deleted_files(self, position: Position | None) -> int:
        """Return how many of the files that the ordinal of `position` counts were deleted."""
        if not (position and position.resume_state["kind"] == "files"):
            return 0
        file = None
        with ExitStack() as stack, suppress(SyncdError, OSError):  # A seek may be the remedy.
            file = self._finder.find_file(position, stack, [])
        base_name = file.base_name if file else position.resume_state["file"]
        index = self.file_index.find_index(base_name)
        if base_name in self.file_index:
            return max(position.sort_key[0] - index, 0)
        return 0 if index else position.sort_key[0] + 1

    def _list_positions(self, base_name: str, deleted_count: int) -> Iterator[Position]:
        """Yield the start of the file `base_name`, then the end of each of its transactions."""
        base_names, index = self.file_index.base_names, self.file_index.find_index(base_name)
        start_time = time.monotonic()
        with suppress(Waiting):
            while True:
                try:
                    with ExitStack() as stack:
                        file = self._opener.open_reader(base_name, stack)
                        start = build_start_position(file, deleted_count + index)
                        checksum = continuity.compute_predecessor_checksum(
                            self.file_index, base_name
                        )
                        yield start._replace(resume_state=start.resume_state | {"before": checksum})
                        chain = PatchChain(None)
                        entries = self._reader.read_file(
                            file, base_names, index, start, chain, start
                        )
                        yield from (entry.position for entry in entries if entry.position)
                    return
                except IncompleteFile as error:
                    self.completion.wait_or_raise(error, start_time)


def get_completed_files(position: Position) -> list[AppliedFile]:
    """Return the files that ended between the previous position and `position`."""
    return [tuple(applied_file) for applied_file in position.resume_state.get("completed", ())]
