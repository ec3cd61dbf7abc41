"""Decides which files belong to a log, and rejects those that can be neither read nor ignored."""

import fnmatch
import glob
import os
import time
from collections.abc import Collection, Iterable

from syncd.errors import ConfigError, SyncdError
from syncd.filesystem.compression import open_file, strip_compression_suffix, translate_read_errors
from syncd.formats.rdf.file_types import is_rdf_document
from syncd.remedies import SetOption
from syncd.sources.files import filenames, subdirectories

_SUBDIRECTORY_SCAN_INTERVAL_SECONDS = 60.0


class FileSelector:
    """Classifies the names below `root` for `source`: a file, a directory or a glob."""

    def __init__(self, source: str, snapshot_patterns: Iterable[str]) -> None:
        self._snapshot_patterns = [os.path.abspath(pattern) for pattern in snapshot_patterns]
        self.source = source = os.path.abspath(source)
        self.pattern = self.source_file_name = None
        if os.path.isdir(source):
            self.root = source
        elif glob.has_magic(source) and not os.path.exists(source):
            self.root = os.path.dirname(source)
            while glob.has_magic(self.root):
                self.root = os.path.dirname(self.root)
            self.pattern = os.path.relpath(source, self.root)
        else:
            self.root, self.source_file_name = os.path.split(source)
        self._prefix = os.path.join(self.root, "")
        self.is_recursive = bool(self.pattern and ("/" in self.pattern or "**" in self.pattern))
        self.ignored_files: dict[str, str] = {}
        self.state_directory: str | None = None
        """If it is below `root`, its content is not part of the log."""
        self._unsupported_names: set[str] = set()
        self._unidentified_names: set[str] = set()
        self._subdirectory_scan_times: dict[str, float] = {}

    def remove_file(self, name: str) -> None:
        """Discard what `classify_file` recorded for `name`."""
        self.ignored_files.pop(name, None)
        self._unsupported_names.discard(name)
        self._unidentified_names.discard(name)

    def check_files(self, file_names: Collection[str], has_patches: bool) -> None:
        """Raise `ConfigError` if the source is missing, or a file cannot be read or ignored."""
        if not (has_patches or self._unsupported_names) and self.source_file_name is not None:
            raise self.build_not_found_error()
        self._check_file_types(file_names, has_patches)
        if has_patches:
            self._check_subdirectories()

    def reject_nested_patches(self) -> None:
        """Raise `ConfigError` if the source, which has no patch, has a non-empty subdirectory."""
        for name, reason in sorted(self.ignored_files.items()):
            if reason == "a directory" and (
                children := glob.glob("*", root_dir=self._prefix + name)
            ):
                self._reject_rocksdb(children)
                pattern = os.path.join(self.root, "**", "*")
                raise ConfigError(
                    "the source directory contains no patch file, and its non-empty "
                    f"subdirectory {name!r} is not read",
                    code="patches-in-subdirectories",
                    where=self.source,
                    hint=f"To read subdirectories, use a quoted glob as the source: '{pattern}'",
                )

    def _check_subdirectories(self) -> None:
        """Halt on a patch in a subdirectory, unless a glob selects the files."""
        if self.pattern or self.source_file_name is not None:
            return
        now, scan_times = time.monotonic(), self._subdirectory_scan_times
        for name in sorted(
            n for n, reason in self.ignored_files.items() if reason == "a directory"
        ):
            if name in scan_times and now - scan_times[name] < _SUBDIRECTORY_SCAN_INTERVAL_SECONDS:
                continue
            if path := subdirectories.find_data_file(self._prefix + name, self._is_excluded):
                raise ConfigError(
                    f"{path.removeprefix(self._prefix)} is in a subdirectory, which is not read",
                    code="patches-in-subdirectories",
                    where=self.source,
                    hint="If it is part of the log, move it to the top level.\n"
                    f"If not, move {name} elsewhere or prefix its name with a dot.",
                )
            scan_times[name] = now

    def _is_excluded(self, path: str) -> bool:
        return path == self.state_directory or any(
            _matches_pattern(path, pattern) for pattern in self._snapshot_patterns
        )

    def _reject_rocksdb(self, file_names: Collection[str]) -> None:
        if subdirectories.is_rocksdb_directory(file_names):
            raise ConfigError(
                "the directory contains a RocksDB database, which only its server can read",
                code="rocksdb-directory",
                where=self.root,
                hint="For an RDF Delta log, use its URL as the source: http://HOST:1066/LOG",
            )

    def _check_file_types(self, file_names: Collection[str], has_patches: bool) -> None:
        """Halt on a file that is neither ignored nor readable as part of this log."""
        for name in list(self._unidentified_names):
            if _may_be_patch_file(self._prefix + name):
                self._unidentified_names.remove(name)
        if not (rejected_names := self._unidentified_names | self._unsupported_names):
            return
        self._reject_rocksdb(file_names)
        name = min(rejected_names, key=filenames.build_natural_key)
        hint = "If it is not part of the log, move it or prefix its name with a dot."
        if self.source_file_name is not None:
            raise ConfigError(
                f"{name} is a rotation with an unsupported suffix",
                code="unsupported-file",
                where=self._prefix + name,
                hint=f"Decompress it, or remove the suffix.\n{hint}",
            )
        if name in self._unidentified_names:
            raise ConfigError(
                f"{name} is neither a patch in UTF-8 or binary nor an ignored name",
                code="unsupported-file",
                where=self._prefix + name,
                hint=f"Convert it, or give it the suffix of its syntax or compression.\n{hint}",
            )
        if not has_patches:
            pattern = os.path.join(self.root, "*." + name.partition(".")[2])
            raise ConfigError(
                "the directory contains RDF documents, and no patches",
                code="document-among-patches",
                where=self.root,
                hint=f"To load them, specify a quoted glob: '{pattern}'",
            )
        raise ConfigError(
            f"{name} is an RDF document in a directory of patches",
            code="document-among-patches",
            where=self._prefix + name,
            hint=f"To apply every file in name order, use the source '{self._prefix}*'\n{hint}",
            remedies=[SetOption("snapshot", self._prefix + name, purpose="To load it first")],
        )

    def classify_file(self, name: str, is_directory: bool | None) -> bool:
        """Return whether `name` is part of the log, and record it if ignored or unsupported."""
        base_name = strip_compression_suffix(name)
        if self.source_file_name is not None:
            if self.source_file_name in (name, base_name, filenames.get_live_name(base_name)):
                return True
            rotation = filenames.parse_rotation(os.path.splitext(name)[0])
            if (
                rotation
                and rotation.live_name == self.source_file_name
                and not filenames.get_ignore_reason(name)
            ):
                self._unsupported_names.add(name)
            return False
        if self.pattern and not _matches_glob(name, self.pattern):
            return False
        if is_directory is False and filenames.is_numbered_patch(base_name):
            return True
        path = os.path.join(self.root, name)
        reason = filenames.get_ignore_reason(name)
        if reason is None and not os.path.isfile(path) and os.path.exists(path):
            reason = "a directory" if os.path.isdir(path) else "a pipe or a device"
        if reason is None and self._is_alias(path):
            reason = "a link to another file of the log"
        if reason is None and self._is_excluded(path):
            reason = "the snapshot"
        if reason:
            self.ignored_files[name] = reason
            return False
        if not self.pattern and is_rdf_document(path):
            self._unsupported_names.add(name)
            return False
        if filenames.needs_content_check(base_name) and not is_rdf_document(path):
            self._unidentified_names.add(name)
        return True

    def _is_alias(self, path: str) -> bool:
        if self.is_recursive or not os.path.islink(path):
            return False
        directory, name = os.path.split(target := os.path.realpath(path))
        is_sibling = directory == os.path.realpath(self.root) and not os.path.islink(target)
        return is_sibling and self.classify_file(name, None)

    def build_not_found_error(self) -> SyncdError:
        """Return the error for a missing `source`."""
        return ConfigError(
            "the source path does not exist",
            code="source-not-found",
            where=self.source,
            hint="Check the source's path.",
        )


def _matches_glob(name: str, pattern: str) -> bool:
    """Return whether the last segment of `name` matches, or did before compression or rotation."""
    file_name, file_pattern = name.rpartition("/")[2], pattern.rpartition("/")[2]
    base_name = strip_compression_suffix(file_name)
    if any(fnmatch.fnmatchcase(candidate, file_pattern) for candidate in (file_name, base_name)):
        return True
    rotation = filenames.parse_rotation(base_name)
    if not rotation or is_rdf_document(rotation.live_name):
        return False
    return fnmatch.fnmatchcase(rotation.live_name, file_pattern)


def _matches_pattern(path: str, pattern: str) -> bool:
    return path == pattern or fnmatch.fnmatchcase(path, pattern)


def _may_be_patch_file(path: str) -> bool:
    try:
        with open_file(path) as stream, translate_read_errors(path):
            return filenames.may_be_patch(stream.read(4096))
    except SyncdError:
        return True  # Reading it as a patch reports the error.
