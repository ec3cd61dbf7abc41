"""`RelayLog`: the patch log that stores a source's captures."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from syncd import event_log, terms
from syncd.capture.base import Capture
from syncd.diff.quad_history import build_tagged_lines, is_addition
from syncd.filesystem.atomic_write import replace_file_atomically, sync_directory
from syncd.filesystem.external_sort import (
    ExternalSorter,
    align_batches,
    encode_quad_lines,
    map_last_tags,
)
from syncd.formats.patch_text.reader import read_text
from syncd.log_store.compaction import compact_log
from syncd.log_store.detection import is_log_directory
from syncd.log_store.errors import (
    LogNotFoundError,
    VersionCompactedError,
    build_corruption_error,
    translate_storage_errors,
)
from syncd.log_store.patch_log import PatchLog
from syncd.log_store.patches import Head, NewPatch
from syncd.log_store.reader import ByteRange
from syncd.sources.delta.protocol import CompactedDuringRead
from syncd.terms import Row

DIRECTORY_NAME = "relay"
REJECTED_ROW_HEADER = "syncd-rejected-"
MIN_COMPACTION_SIZE = 4 * 2**20
"""Applied patches are compacted once they exceed both this and half of the initial data."""

_MIN_LARGE_PATCH_SIZE = 2**16
_MIN_DELETE_SHARE = 0.05
_SORTED_HEADER = "syncd-sorted"
_CHECKPOINT_FILE_NAME = ".checkpoint.json"


class SourceIdentity(NamedTuple):
    """The source that a relay log was captured from."""

    source_type: str
    location: str


class RelayLog:
    """The log in `directory`, which is created by the first append.

    With a `parent`, it continues that log from its current head, and leaves it unchanged.
    """

    def __init__(self, directory: Path, parent: "RelayLog | None" = None) -> None:
        self.directory = directory
        self.cache_directory = directory / ".cache"
        self._log: PatchLog | None = None
        self._cleanup = ExitStack()
        self._parent = parent if parent and parent.get_head().version else None
        if self._parent:
            self.cache_directory = self._parent.cache_directory
            head, log_id = self._parent.get_head(), self._parent.get_id()
            self._log = PatchLog.open_or_create(directory, log_id=log_id, base=head)

    @classmethod
    def create_temporary(cls, parent: "RelayLog | None" = None) -> "RelayLog":
        """Return a log that `close` deletes."""
        with translate_storage_errors("the temporary directory"):
            directory = TemporaryDirectory(prefix="syncd-relay-")
        relay = cls(Path(directory.name, DIRECTORY_NAME), parent)
        relay._cleanup.callback(directory.cleanup)
        return relay

    def get_head(self) -> Head:
        """Return the latest version. It also detects that another process replaced the log."""
        if self._log:
            with suppress(LogNotFoundError):
                return self._log.get_head()
            self._close_log()
        if not is_log_directory(self.directory):
            return Head()
        self._log = PatchLog(self.directory)
        return self._log.get_head()

    def get_id(self) -> str | None:
        """Return the log's UUID, as of the last `get_head`."""
        return self._log.metadata.id if self._log else None

    def get_oldest_log(self) -> PatchLog:
        """Return the log that holds the first version, or the snapshot."""
        return self._parent.get_oldest_log() if self._parent else self._require_log()

    def get_state(self, key: str) -> str | None:
        """Return the last value of the state header `key`."""
        value = self._log.get_state(key) if self.get_head().version and self._log else None
        return self._parent.get_state(key) if value is None and self._parent else value

    def get_source(self) -> SourceIdentity | None:
        """Return the source of the last capture."""
        text = self.get_state("source")
        fields = text and json.loads(text)
        return SourceIdentity(fields["type"], fields["location"]) if fields else None

    def get_checkpoint(self) -> str | None:
        """Return the checkpoint of the last capture."""
        head = self.get_head()
        with suppress(OSError, ValueError, LookupError):  # The log has an older, valid one.
            fields = json.loads((self.directory / _CHECKPOINT_FILE_NAME).read_bytes())
            if fields["patch_id"] == head.id:
                return str(fields["checkpoint"]) or None
        if self._parent and head == self._require_log().metadata.base:
            return self._parent.get_checkpoint() if self._parent.get_head() == head else None
        return self.get_state("checkpoint") or None

    def describe_version(self, version: int) -> Head:
        """Return the id and timestamp of `version`."""
        with self._translate_compaction():
            return self._select_log(version).describe_version(version)

    def open_patch(self, version: int) -> ByteRange:
        """Open the frame of `version`."""
        with self._translate_compaction():
            return self._select_log(version).open_range(version, version)

    def measure_size(self, first: int, last: int) -> int:
        """Return the size in bytes of the versions from `first` to `last`."""
        size = 0
        while first <= last:
            log = self._select_log(first)
            with self._translate_compaction():
                byte_range = log.open_range(first, min(last, log.get_head().version))
            byte_range.file.close()
            size, first = size + byte_range.end - byte_range.start, byte_range.last_number + 1
        return size

    def append_capture(
        self, capture: Capture, source: SourceIdentity, state: Mapping[str, str] | None = None
    ) -> None:
        """Store `capture` durably. The caller holds the lock that excludes other captures."""
        head, rows = self.get_head(), iter(capture.rows)
        first_rows = list(islice(rows, 1))
        if not (first_rows or capture.rejected_rows) and source == self.get_source():
            self._write_checkpoint(head, capture.checkpoint)
            return
        patch = NewPatch()

        def stream_rows() -> Iterator[Row]:
            yield from chain(first_rows, rows)
            identity = json.dumps({"type": source.source_type, "location": source.location})
            patch.state = {"source": identity, "checkpoint": capture.checkpoint or ""}
            patch.state = {**patch.state, **(state or {})}
            patch.timestamp, patch.headers = capture.timestamp, _build_headers(capture)

        patch.rows = stream_rows()
        self._log = self._log or PatchLog.open_or_create(self.directory)
        self._log.append([patch], head.version)

    def read_lines(self) -> Iterator[str]:
        """Return the quads at the head as sorted lines. Only later changes need sorting."""
        return chain.from_iterable(self._read_batches())

    def _read_batches(self) -> Iterator[list[str]]:
        head_version = self.get_head().version
        if not head_version:
            return
        metadata = self.get_oldest_log().metadata
        initial_version = metadata.base.version
        with ExternalSorter() as changes, self._translate_compaction():
            initial_lines: Iterable[str] = ()
            if metadata.snapshot:
                parts = self.get_oldest_log().open_snapshot(initial_version).read_patches()
                lines = self._parse_lines(chain.from_iterable(parts))
                # Any later rows add and delete the same quads.
                initial_lines = islice(lines, metadata.snapshot.quad_count)
            elif self._is_sorted(1):
                initial_lines, initial_version = self._parse_lines(self._read_patch(1)), 1
            versions = range(initial_version + 1, head_version + 1)
            chunks = chain.from_iterable(map(self._read_patch, versions))
            for number, rows in enumerate(self._parse_rows(chunks)):
                changes.extend(build_tagged_lines(rows, number))
            for tagged_lines, batch in align_batches(changes, initial_lines, is_left_tagged=True):
                if tags := map_last_tags(tagged_lines):
                    batch = [line for line in batch if line not in tags]
                    batch += [line for line, tag in tags.items() if is_addition(tag)]
                    batch.sort()
                yield batch

    def compact_if_large(self, applied_version: int) -> None:
        """Fold the versions up to `applied_version` into a snapshot, if that shortens a replay."""
        metadata = self._require_log().metadata
        first = max(metadata.base.version, 1) + 1
        if (size := self.measure_size(first, applied_version)) < MIN_COMPACTION_SIZE:
            return
        snapshot = metadata.snapshot
        if 2 * size <= (snapshot.part_offsets[-1] if snapshot else self.measure_size(1, 1)):
            return
        has_large_patches = size >= _MIN_LARGE_PATCH_SIZE * (applied_version - first + 1)
        if not has_large_patches or self._has_many_deletes(first, applied_version, size):
            self.compact_versions(applied_version)
            event_log.info("relay_compacted", version=applied_version)

    def compact_versions(self, last_version: int) -> None:
        """Fold the versions up to `last_version` into the snapshot."""
        compact_log(self._require_log(), last_version, has_feed=False)

    def delete_log(self) -> None:
        """Delete the directory. After a crash it is either complete or absent."""
        self._close_log()
        discarded = self.directory.with_suffix(".deleted")
        with translate_storage_errors(str(self.directory)):
            shutil.rmtree(discarded, ignore_errors=True)
            if self.directory.exists():
                self.directory.rename(discarded)
                shutil.rmtree(discarded)

    def replace_with(self, other: "RelayLog") -> None:
        """Move the log `other`, which is in the same parent directory, to this directory."""
        other._close_log()
        self.delete_log()
        with translate_storage_errors(str(self.directory)):
            other.directory.rename(self.directory)
            sync_directory(os.fspath(self.directory.parent))

    def close(self) -> None:
        """Close the log's files."""
        self._close_log()
        self._cleanup.close()

    def _has_many_deletes(self, first: int, last: int, size: int) -> bool:
        """Return whether the versions `first` to `last`, of `size` bytes, have rows to reclaim.

        After a negative result, they are not read again until `size` has grown by half.
        """
        path = self.cache_directory / f"delete-check-{first}"
        with suppress(OSError, ValueError):
            if 2 * size < 3 * int(path.read_bytes()):
                return False
        row_count = delete_count = 0
        for chunk in chain.from_iterable(map(self._read_patch, range(first, last + 1))):
            row_count += chunk.count(b"\n")
            delete_count += chunk.count(b"\nD ")
        has_many_deletes = delete_count >= _MIN_DELETE_SHARE * row_count
        with suppress(OSError):
            self.cache_directory.mkdir(exist_ok=True)
            if has_many_deletes:
                path.unlink()
            else:
                path.write_text(str(size))
        return has_many_deletes

    def _close_log(self) -> None:
        if self._log:
            self._log.close()
        self._log = None

    def _require_log(self) -> PatchLog:
        assert self._log
        return self._log

    def _select_log(self, version: int) -> PatchLog:
        log = self._require_log()
        is_inherited = version <= log.metadata.base.version
        return self._parent._select_log(version) if self._parent and is_inherited else log

    def _read_patch(self, version: int) -> Iterator[bytes]:
        yield from chain.from_iterable(self.open_patch(version).read_patches())

    def _is_sorted(self, version: int) -> bool:
        for kind, value, _, _ in read_text(self._read_patch(version)):
            if kind != "H" or value[0] == _SORTED_HEADER:
                return kind == "H"
        return False

    def _parse_rows(self, chunks: Iterable[bytes]) -> Iterator[list[Row]]:
        for kind, value, _, _ in read_text(chunks):
            if kind == "ROWS":
                yield value
            elif kind in ("BAD", "CUT"):
                cause = f"a row is invalid: {value.cause}"
                raise build_corruption_error(cause, str(self.directory))

    def _parse_lines(self, chunks: Iterable[bytes]) -> Iterator[str]:
        return chain.from_iterable(map(encode_quad_lines, self._parse_rows(chunks)))

    def _write_checkpoint(self, head: Head, checkpoint: str | None) -> None:
        path = str(self.directory / _CHECKPOINT_FILE_NAME)
        with translate_storage_errors(path), replace_file_atomically(path) as file:
            file.write(json.dumps({"patch_id": head.id, "checkpoint": checkpoint or ""}).encode())

    @contextmanager
    def _translate_compaction(self) -> Iterator[None]:
        try:
            yield
        except VersionCompactedError:
            raise CompactedDuringRead(str(self.directory)) from None


def _build_headers(capture: Capture) -> dict[str, str]:
    headers = {_SORTED_HEADER: terms.format_literal("true")} if capture.is_sorted else {}
    for number, row in enumerate(capture.rejected_rows):
        fields = {"line": row.line, "cause": row.cause, "text": row.text, "code": row.code}
        headers[f"{REJECTED_ROW_HEADER}{number}"] = terms.format_literal(json.dumps(fields))
    return headers
