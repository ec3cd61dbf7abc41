"""Folds the older patches of a log into its snapshot.

The snapshot and the first retained segment are written beside the current files. Replacing the
metadata file then commits the compaction, so a crash at any point leaves a complete log.
"""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from io import BytesIO
from itertools import chain
from typing import IO, NamedTuple

from syncd.errors import ConfigError
from syncd.filesystem.atomic_write import replace_file_atomically, sync_directory
from syncd.filesystem.external_sort import ExternalSorter
from syncd.formats.patch_events import Prefix
from syncd.formats.patch_frames import format_frame_header
from syncd.formats.patch_text.reader import read_text
from syncd.log_store.errors import (
    VersionCompactedError,
    build_corruption_error,
    translate_storage_errors,
)
from syncd.log_store.latest_versions import write_latest_versions
from syncd.log_store.metadata import SnapshotInfo
from syncd.log_store.patch_log import PatchLog
from syncd.log_store.patches import (
    EPOCH,
    STATE_HEADER_PREFIX,
    Head,
    NewPatch,
    format_timestamp_header,
    write_extra_headers,
    write_transaction,
)
from syncd.log_store.reader import get_snapshot_path, wait_for_lock
from syncd.log_store.segments import get_index_path, get_segment_path, list_segments
from syncd.log_store.snapshot_rows import SnapshotRows
from syncd.log_store.version_properties import DeclaredProperties
from syncd.sources.delta.snapshot import PART_HEADER

SNAPSHOT_PART_SIZE = 2**20
"""The approximate number of bytes in one part of a snapshot."""
_SNAPSHOT_NAME = re.compile(r"(?:snapshot|latest-versions)-([0-9]{12,})\.(?:rdfp|sqlite)")


class CompactionResult(NamedTuple):
    """What a compaction did."""

    patch_count: int
    """The number of patches that it folded; 0 if there was nothing to do."""
    version: int
    """The version of the log's snapshot."""
    quad_count: int


def compact_log(log: PatchLog, version: int, *, has_feed: bool = True) -> CompactionResult:
    """Fold the patches up to `version` into the snapshot. Appends and reads run concurrently.

    A concurrent compaction of the same log is waited for. With `has_feed`, the latest version
    object of each entity is retained for the log's LDES.
    """
    with lock_compaction(log):
        version = min(version, log.get_head().version)
        while version > log.metadata.base.version and _is_inside_copied_snapshot(log, version):
            version -= 1
        patch_count = max(version - log.metadata.base.version, 0)
        try:
            _delete_unused_files(log)
            if patch_count:
                _replace_snapshot(log, version, has_feed)
        finally:
            log.get_head()
            _delete_unused_files(log)
        snapshot = log.metadata.snapshot
        quad_count = snapshot.quad_count if snapshot else 0
        return CompactionResult(patch_count, log.metadata.base.version, quad_count)


def find_expired_version(log: PatchLog, retention: timedelta) -> int:
    """Return the last version that is older than `retention`, or 0 if it has been compacted."""
    now = datetime.now(UTC)
    with suppress(VersionCompactedError):
        return log.find_version_by_time(now - min(retention, now - EPOCH))
    return 0


@contextmanager
def lock_compaction(log: PatchLog) -> Iterator[None]:
    """Wait for a running compaction of `log`, and exclude others, so that no file is deleted."""
    with (
        translate_storage_errors(log.directory),
        wait_for_lock(os.path.join(log.directory, ".compaction.lock"), create=True),
    ):
        yield


def _is_inside_copied_snapshot(log: PatchLog, version: int) -> bool:
    """Return whether the patch `version` is a part of another log's snapshot, but not the last."""
    byte_range = log.open_range(version, version)
    with byte_range.file:
        for kind, value, _, _ in read_text(byte_range.read_bytes()):
            if kind != "H":
                break
            if value[0] == PART_HEADER:
                number, _, count = value[1].strip('"').partition("/")
                return bool(number != count)
    return False


def _replace_snapshot(log: PatchLog, version: int, has_feed: bool) -> None:
    metadata, base = log.metadata, log.describe_version(version)
    if metadata.base.version and not metadata.snapshot:
        raise ConfigError(
            f"cannot compact a log that begins at version {metadata.base.version + 1} without a "
            "snapshot: the result would omit the earlier data",
            code="log-not-compactable",
            where=log.directory,
        )
    patches = log.read_patches(metadata.base.version + 1, version)
    if metadata.snapshot:
        patches = chain(log.open_snapshot(metadata.base.version).read_patches(), patches)
    with ExternalSorter() as sorter:
        reducer = _PatchReducer(sorter, metadata.snapshot, log.directory)
        reducer.add_patches(patches)
        with replace_file_atomically(get_snapshot_path(log.directory, version)) as output:
            snapshot = reducer.write_snapshot(output, base)
    if has_feed:
        version_count = write_latest_versions(log, base, snapshot)
        snapshot = replace(snapshot, latest_version_count=version_count)
    _split_segment(log, version + 1)
    log.replace_metadata(replace(metadata, base=base, snapshot=snapshot))


def _split_segment(log: PatchLog, first_version: int) -> None:
    """Make a segment begin at `first_version`. Until the commit it overlaps its predecessor."""
    log.seal_segment()
    if not os.path.exists(path := get_segment_path(log.directory, first_version)):
        with replace_file_atomically(path) as output:
            output.writelines(log.open_range(first_version, log.get_head().version).read_bytes())


def _delete_unused_files(log: PatchLog) -> None:
    """Delete what the metadata no longer refers to, and what an interrupted compaction left."""
    directory, version = log.directory, log.metadata.base.version
    names = glob.glob(".s*.rdfp.tmp", root_dir=directory)
    names += glob.glob(".latest-versions-*.tmp", root_dir=directory)
    for match in map(_SNAPSHOT_NAME.fullmatch, os.listdir(directory)):
        if match and int(match[1]) != version:
            names.append(match[0])
    paths = [os.path.join(directory, name) for name in names]
    for first_version in list_segments(directory):
        if first_version <= version:
            paths += [get_index_path(directory, first_version)]
            paths += [get_segment_path(directory, first_version)]
    sync_directory(directory)  # An interrupted compaction may not have synced its metadata.
    for path in paths:
        with suppress(FileNotFoundError):
            os.unlink(path)


class _PatchReducer:
    """Reduces patches to the quads, prefixes and state headers that remain after them."""

    def __init__(self, sorter: ExternalSorter, previous: SnapshotInfo | None, source: str) -> None:
        self._rows = SnapshotRows(sorter)
        self._source = source
        self._properties = DeclaredProperties()
        self._prefixes: dict[tuple[str, str], Prefix] = {}
        self._state = dict(previous.state) if previous else {}
        self._has_unmatched_deletes = bool(previous and previous.has_unmatched_deletes)

    def add_patches(self, patches: Iterable[Iterable[bytes]]) -> None:
        for kind, value, _, _ in read_text(chain.from_iterable(patches)):
            if kind == "ROWS":
                self._rows.add_rows(value)
            elif kind == "TC":
                self._rows.end_transaction()
            elif kind == "PREFIX":
                self._prefixes[value.graph, value.name] = value
            elif kind == "H" and value[0].startswith(STATE_HEADER_PREFIX):
                self._state[value[0]] = value[1]
            elif kind == "H":
                self._properties.add_header(value[0], value[1])
            elif kind in ("BAD", "CUT"):
                raise build_corruption_error(f"a row is invalid: {value.cause}", self._source)

    def write_snapshot(self, output: IO[bytes], base: Head) -> SnapshotInfo:
        assert base.timestamp
        prefixes = [prefix for prefix in self._prefixes.values() if prefix.iri is not None]
        part_offsets, quad_count = [0], 0
        for number, rows in enumerate(self._rows.split_parts(SNAPSHOT_PART_SIZE), 1):
            part = BytesIO()
            part.write(format_timestamp_header(base.timestamp).encode())
            write_extra_headers(part, NewPatch(headers=self._properties.build_headers()))
            write_transaction(part, rows, prefixes if number == 1 else ())
            output.write(format_frame_header(number, 1, [part.getvalue()]) + part.getvalue())
            part_offsets.append(output.tell())
            quad_count += sum(row[0] == "A" for row in rows)
        quad_count -= self._rows.transient_quad_count
        has_unmatched_deletes = self._has_unmatched_deletes or self._rows.has_unmatched_deletes
        return SnapshotInfo(part_offsets, quad_count, has_unmatched_deletes, self._state)
