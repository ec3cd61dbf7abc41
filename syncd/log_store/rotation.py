"""Selects the file for a log's next transaction, by Jena's rotation policies."""

import os
import re
from datetime import datetime, timedelta
from typing import Literal

from syncd import event_log
from syncd.errors import ConfigError
from syncd.filesystem.compression import COMPRESSION_SUFFIXES
from syncd.sources.files import filenames
from syncd.sources.files.file_index import FileIndex

Policy = Literal["fixed", "date", "timestamp", "index", "shift"]

_DATE = r"-\d{4}-\d\d-\d\d"
_SUFFIXES: dict[Policy, str] = {
    "fixed": r"|\.\d{1,3}|-.*",  # The file may be rotated by logrotate.
    "date": _DATE,
    "timestamp": rf"{_DATE}_\d\d-\d\d-\d\d",
    "index": r"\.\d{4,}",
    "shift": r"|\.\d{3}",
}
_TIME_FORMATS = {
    "date": ("-%Y-%m-%d", timedelta(days=1)),
    "timestamp": ("-%Y-%m-%d_%H-%M-%S", timedelta(seconds=1)),
}
_MAX_SHIFT = 999
_LAST_NUMBER = re.compile(r"[0-9]+(?=[^0-9]*$)")
_FIRST_FILE_NAME = "patch-000001.rdfp"
_DEFAULT_SERIES = re.compile(r"patch-[0-9]{6}\.rdfp$")


class RotationPolicy:
    """Names a log's files. `base_name` is "" if the entire directory is the log."""

    def __init__(self, directory: str, base_name: str, policy: Policy) -> None:
        if policy not in _SUFFIXES:
            raise ConfigError(
                f"unknown policy {policy!r}",
                code="rotation-policy-invalid",
                hint=f"Use {', '.join(_SUFFIXES)}.",
            )
        if not base_name and policy != "index":
            raise ConfigError(
                f"policy {policy!r} requires a base file name, but path is a directory",
                code="rotation-policy-invalid",
                where=directory,
                hint=f"Specify a path such as {os.path.join(directory, 'log')}.",
            )
        if base_name.endswith((*COMPRESSION_SUFFIXES, ".trp")):
            raise ConfigError(
                f"cannot write {base_name!r}: a managed log is uncompressed text",
                code="log-file-not-text",
                where=os.path.join(directory, base_name),
                hint="Remove the suffix from path.",
            )
        self.directory, self.base_name, self.policy = directory, base_name, policy
        self.is_rotation_due = True
        """Whether `timestamp` and `shift` begin a new file with the next transaction."""
        self._last_name = ""

    def scan_directory(self) -> list[str]:
        """Return the log's files, oldest first, after checking that they match the policy."""
        file_index = self._read_file_index()
        if self.base_name:
            pattern = re.compile(f"{re.escape(self.base_name)}(?:{_SUFFIXES[self.policy]})")
            mismatches = [
                file_name for file_name in file_index.base_names if not pattern.fullmatch(file_name)
            ]
        else:
            mismatches = [
                s for s in file_index.base_names[-1:] if file_index.is_rotated(s) or _parse_shift(s)
            ]
        if mismatches:
            raise ConfigError(
                f"the existing file {mismatches[0]} does not match policy {self.policy!r}",
                code="rotation-policy-invalid",
                where=self.directory,
                hint="Specify the name and the policy that the log was written with.",
            )
        self._last_name = file_index.base_names[-1] if file_index.base_names else ""
        return [file_index.get_path(file_name) for file_name in file_index.base_names]

    def get_next_path(self) -> str:
        """Return the path for the next transaction. Call `record_written_file` after writing."""
        if self.policy == "shift" and self.is_rotation_due:
            self._shift_files()
        if self.policy in _TIME_FORMATS:
            name = self._build_dated_name()
        elif self.policy == "index":
            name = self._build_indexed_name()
        else:
            name = self.base_name
        return os.path.join(self.directory, name)

    def record_written_file(self, path: str) -> None:
        """Record that a transaction was written to `path`."""
        self._last_name, self.is_rotation_due = os.path.basename(path), False

    def _read_file_index(self) -> FileIndex:
        file_index = FileIndex(os.path.join(self.directory, self.base_name), "auto")
        file_index.refresh_entries()
        return file_index

    def _build_dated_name(self) -> str:
        time_format, step = _TIME_FORMATS[self.policy]
        timestamp = datetime.now()
        if self._last_name:
            # Names never decrease, even if the clock does: readers' cursors would be past the file.
            last = datetime.strptime(self._last_name.removeprefix(self.base_name), time_format)
            is_uncompressed = os.path.exists(os.path.join(self.directory, self._last_name))
            if self.policy == "timestamp" and is_uncompressed and not self.is_rotation_due:
                return self._last_name
            timestamp = max(
                timestamp, last if self.policy == "date" and is_uncompressed else last + step
            )
        return self.base_name + timestamp.strftime(time_format)

    def _build_indexed_name(self) -> str:
        last = re.sub(r"\.trp$", ".rdfp", self._last_name)
        if not last:
            return f"{self.base_name}.0001" if self.base_name else _FIRST_FILE_NAME
        if (
            self.base_name
            or filenames.find_counter_gap(last, last) is not None
            or _DEFAULT_SERIES.search(last)
        ):
            return _LAST_NUMBER.sub(lambda match: f"{int(match[0]) + 1:0{len(match[0])}}", last)
        return f"{last.removesuffix('.rdfp')}-{_FIRST_FILE_NAME}"

    def _shift_files(self) -> None:
        file_index = self._read_file_index()
        shifted_files: list[tuple[str, str]] = []
        # Stopping at the first unused number completes a shift that a crash interrupted.
        while (file_name := self._format_shifted_name(len(shifted_files))) in file_index:
            shifted_files.append((file_index.get_path(file_name), file_name))
        if len(shifted_files) > _MAX_SHIFT:
            # A four-digit suffix denotes the index policy, whose order is the reverse.
            event_log.warning(
                "log_not_rotated", log=shifted_files[0][0], cause="it has 999 rotated files"
            )
            return
        for number, (path, file_name) in reversed(list(enumerate(shifted_files, 1))):
            compression = os.path.basename(path).removeprefix(file_name)
            os.rename(
                path, os.path.join(self.directory, self._format_shifted_name(number) + compression)
            )

    def _format_shifted_name(self, number: int) -> str:
        return f"{self.base_name}.{number:03}" if number else self.base_name


def _parse_shift(file_name: str) -> int | None:
    rotation = filenames.parse_rotation(file_name)
    return rotation.shift if rotation else None
