"""A sorted index of a log's files, which file events update without a directory scan."""

import glob
import os
import time
from bisect import bisect_left, insort
from collections import Counter, deque
from collections.abc import Iterable

from syncd.errors import ConfigError
from syncd.filesystem.compression import strip_compression_suffix, translate_read_errors
from syncd.remedies import SetOption
from syncd.sources.files import filenames
from syncd.sources.files.file_selector import FileSelector
from syncd.sources.files.filenames import NameSortKey, Order

# A directory with a more recent mtime can change again without a change of mtime.
_TIMESTAMP_RESOLUTION_SECONDS = 2.0
# Limits scans of a large directory for as long as file events account for its changes.
_MAX_SCAN_CPU_SHARE = 1 / 500
_MIN_THROTTLED_SCAN_SECONDS = 0.002
_ORDER_REMEDIES = (
    SetOption("source.order", "natural", purpose="If higher numbers are newer"),
    SetOption("source.order", "rotated", purpose="If they are older, as with logrotate"),
)


class FileIndex:
    """The files of `source` by base name: the path below `root`, without compression suffix."""

    def __init__(self, source: str, order: Order, snapshot_patterns: Iterable[str] = ()) -> None:
        self.selector = selector = FileSelector(source, snapshot_patterns)
        self.source, self.root = selector.source, selector.root
        self.is_recursive = selector.is_recursive
        self._order = order
        self._prefix = os.path.join(self.root, "")
        self.base_names: list[str] = []
        self.generation = 0
        self.modified_paths: set[str] = set()
        """Paths that had a file event since `take_changed_names`. Any thread may add to it."""
        self.unclosed_paths: set[str] = set()
        """Paths that had a modify event and no close event."""
        self.duplicated_names: set[str] = set()
        """Base names that exist both compressed and uncompressed."""
        self._added_names: set[str] = set()
        self._known_names: set[str] = set()
        self._variants: dict[str, list[str]] = {}
        self._sort_keys: dict[str, NameSortKey] = {}
        self._rotated_names: set[str] = set()
        self._rotation_counts: Counter[tuple[str, bool]] = Counter()
        self._ambiguous_name_counts: Counter[str] = Counter()
        self._event_paths: deque[str] = deque()
        self._directory_version: tuple[int, int] | None = None
        self._is_version_reliable = False
        self._next_scan_time = 0.0

    def record_events(self, paths: Iterable[str]) -> None:
        """Queue `paths` that were created, deleted or renamed. Any thread may call it."""
        self._event_paths.extend(paths)

    def take_changed_names(self) -> set[str]:
        """Return the files that were added or had an event since the last call."""
        changed_names, self._added_names = self._added_names, set()
        modified_paths = self.modified_paths.copy()
        self.modified_paths -= modified_paths
        for path in modified_paths:
            changed_names.add(strip_compression_suffix(path.removeprefix(self._prefix)))
        return changed_names

    def refresh_entries(self) -> None:
        """Update the index from the queued events, or by a scan if the directory has changed."""
        if not os.path.isdir(self.root):
            raise self.selector.build_not_found_error()
        with translate_read_errors(self.root):
            status = os.stat(self.root)
        directory_version = (status.st_ino, status.st_mtime_ns)
        event_paths = {self._event_paths.popleft() for _ in range(len(self._event_paths))}
        is_unchanged = directory_version == self._directory_version and not self.is_recursive
        if is_unchanged and self._is_version_reliable:
            return
        if time.monotonic() < self._next_scan_time and (event_paths or is_unchanged):
            exists_by_name = {
                os.path.relpath(path, self.root): os.path.lexists(path) for path in event_paths
            }
            added_names = {
                name
                for name, exists in exists_by_name.items()
                if exists and name not in self._known_names
            }
            removed_names = {
                name
                for name, exists in exists_by_name.items()
                if not exists and name in self._known_names
            }
            if not self.is_recursive and not (
                self._rotated_names and (added_names or removed_names)
            ):
                self._update_names(
                    {name for name in added_names if "/" not in name and name != "."},
                    removed_names,
                    {},
                )
                self._directory_version, self._is_version_reliable = directory_version, False
                return
        self._scan_directory()
        self._directory_version, self._is_version_reliable = (
            directory_version,
            time.time() - status.st_mtime > _TIMESTAMP_RESOLUTION_SECONDS,
        )

    def rescan_directory(self) -> None:
        """Update the index by a directory scan, regardless of events and timestamps."""
        self._directory_version, self._next_scan_time = None, 0.0
        self.refresh_entries()

    def check_files(self) -> None:
        """Raise `ConfigError` if the source is missing, or a file's type or order is unknown."""
        self.selector.check_files(self._known_names, has_patches=bool(self.base_names))
        for live_name, count in self._ambiguous_name_counts.items():
            if count and live_name in self._variants and self._order != "natural":
                other_name = next(
                    name
                    for name in self.base_names
                    if filenames.get_live_name_with_extension(name) == live_name
                )
                raise ConfigError(
                    f"{other_name} may be older or newer than {live_name}",
                    code="ambiguous-file-order",
                    where=self.root,
                    hint=f"If it is a rotation, name it {live_name}-DATE or {live_name}.1",
                    remedies=[SetOption("source.order", "natural", purpose="If it is newer")],
                )
        if self._order == "auto":
            for (live_name, is_shifted), count in self._rotation_counts.items():
                if is_shifted and count > 1 and live_name not in self._rotated_names:
                    raise ConfigError(
                        f"order auto cannot sort {live_name}.1 and {live_name}.2: the active "
                        f"file {live_name} is missing",
                        code="ambiguous-file-order",
                        where=self.root,
                        remedies=_ORDER_REMEDIES,
                    )

    @property
    def has_rotations(self) -> bool:
        """Whether any file is a live file with rotations, or one of those rotations."""
        return bool(self._rotated_names)

    def get_path(self, base_name: str) -> str:
        """Return the absolute path of the file `base_name`."""
        return self._prefix + self.get_file_name(base_name)

    def get_file_name(self, base_name: str) -> str:
        """Return the path relative to `root`. During compression, that of the complete file."""
        variants = self._variants[base_name]
        return variants[0] if len(variants) == 1 else min(variants, key=len)

    def get_variants(self, base_name: str) -> list[str]:
        """Return the file names of `base_name`: two during compression or decompression."""
        return self._variants[base_name]

    def __contains__(self, base_name: str) -> bool:
        return base_name in self._variants

    def find_index(self, base_name: str) -> int:
        """Return the index of `base_name` in `base_names`, or its insertion point."""
        key = self._sort_keys.get(base_name) or self._build_key(base_name)
        return bisect_left(self.base_names, key, key=self._sort_keys.__getitem__)

    def is_rotated(self, base_name: str) -> bool:
        """Return whether `base_name` is a live file with rotations, or one of those rotations."""
        return (
            bool(self._rotated_names) and filenames.get_live_name(base_name) in self._rotated_names
        )

    def _scan_directory(self) -> None:
        start_time = time.thread_time()
        is_directory: dict[str, bool] = {}
        with translate_read_errors(self.root):
            if self.is_recursive and (pattern := self.selector.pattern):
                pattern = pattern if pattern.endswith("*") else f"{pattern}*"
                file_names = set(glob.glob(pattern, root_dir=self.root, recursive=True))
            elif self._known_names:
                file_names = set(os.listdir(self.root))
            else:
                with os.scandir(self.root) as entries:
                    is_directory = {entry.name: entry.is_dir() for entry in entries}
                file_names = set(is_directory)
        cpu_seconds = time.thread_time() - start_time
        self._next_scan_time = time.monotonic() + (
            cpu_seconds / _MAX_SCAN_CPU_SHARE if cpu_seconds > _MIN_THROTTLED_SCAN_SECONDS else 0
        )
        self._update_names(
            file_names - self._known_names, self._known_names - file_names, is_directory
        )

    def _update_names(
        self, added_names: set[str], removed_names: set[str], is_directory: dict[str, bool]
    ) -> None:
        self._known_names |= added_names
        self._known_names -= removed_names
        new_names = []
        for name in added_names:
            if not self.selector.classify_file(name, is_directory.get(name)):
                continue
            if (base_name := strip_compression_suffix(name)) not in self._variants:
                new_names.append(base_name)
            else:
                self.duplicated_names.add(base_name)
            self._variants.setdefault(base_name, []).append(name)
            self._added_names.add(base_name)
        dropped_names = []
        for name in removed_names:
            self.selector.remove_file(name)
            if name in (
                variants := self._variants.get(base_name := strip_compression_suffix(name), [])
            ):
                variants.remove(name)
                if len(variants) < 2:
                    self.duplicated_names.discard(base_name)
                if not variants:
                    dropped_names.append(base_name)
                    del self._variants[base_name]
                    self._added_names.discard(base_name)
        if new_names or dropped_names:
            self.generation += 1
            self._update_order(new_names, dropped_names)

    def _update_order(self, new_names: list[str], dropped_names: list[str]) -> None:
        for changed_names, change in ((new_names, 1), (dropped_names, -1)):
            base_names = filenames.select_possible_rotations(changed_names)
            for rotation in filter(None, map(filenames.parse_rotation, base_names)):
                self._rotation_counts[rotation.live_name, rotation.shift is not None] += change
            for live_name in filter(None, map(filenames.get_live_name_with_extension, base_names)):
                self._ambiguous_name_counts[live_name] += change
        # A name stays in the set while its live file is missing during a rotation.
        rotated_names = self._rotated_names | {
            live_name for live_name, _ in +self._rotation_counts if self._is_live_name(live_name)
        }
        if (
            rotated_names != self._rotated_names
            or len(new_names) + len(dropped_names) > len(self.base_names) // 16
        ):
            self._rotated_names = rotated_names
            build_key = self._build_key if rotated_names else filenames.build_natural_key
            self._sort_keys = {base_name: build_key(base_name) for base_name in self._variants}
            self.base_names = sorted(self._sort_keys, key=self._sort_keys.__getitem__)
            return
        self.base_names = self.base_names.copy()  # A read in progress uses the old list.
        for base_name in dropped_names:
            del self.base_names[self.find_index(base_name)], self._sort_keys[base_name]
        for base_name in new_names:
            self._sort_keys[base_name] = self._build_key(base_name)
            insort(self.base_names, base_name, key=self._sort_keys.__getitem__)

    def _is_live_name(self, live_name: str) -> bool:
        if self._order == "auto":
            return live_name in self._variants or live_name == self.selector.source_file_name
        return self._order == "rotated"

    def _build_key(self, base_name: str) -> NameSortKey:
        return (
            filenames.build_rotated_key(base_name)
            if self.is_rotated(base_name)
            else filenames.build_natural_key(base_name)
        )
