"""Stores the manifest of applied files in the state graph, as compressed pages.

A page is written in the same request as its cursor record. Small pages are merged when they
double, so a commit rewrites a bounded number of entries.
"""

import json
import secrets
import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from syncd import terms
from syncd.position import Position, get_position_key
from syncd.replication.batch import Batch
from syncd.replication.cursor import MANIFEST
from syncd.replication.cursor_record import (
    CursorRecord,
    build_invalid_record_error,
    build_newer_format_error,
)
from syncd.replication.target import CommitResult, CursorUpdate, Target
from syncd.sources.files.manifest import AppliedFile
from syncd.sources.files.source import FileSource, get_completed_files

PAGE_FORMAT = 1
MAX_PAGE_ENTRIES = 4096
_MIN_PAGE_ENTRIES = 32


class Page(NamedTuple):
    """One literal of the manifest. Only pages of the cursor's `epoch` are valid."""

    term: str
    epoch: int
    files: list[AppliedFile]

    @classmethod
    def from_files(cls, epoch: int, files: list[AppliedFile]) -> "Page":
        """Serialize `files`. A random id keeps one writer from deleting another's equal page."""
        content = b64encode(zlib.compress(json.dumps(files).encode(), 1)).decode()
        fields = {"format": PAGE_FORMAT, "epoch": epoch, "id": secrets.token_hex(8)}
        text = json.dumps(fields | {"files": content}, separators=(",", ":"))
        return cls(terms.format_literal(text), epoch, files)

    @classmethod
    def from_literal(cls, term: str) -> "Page":
        """Parse a literal that `from_files` wrote."""
        try:
            fields = json.loads(terms.parse_literal(term).lexical)
            if fields["format"] > PAGE_FORMAT:
                raise build_newer_format_error("manifest", fields["format"], PAGE_FORMAT)
            rows = json.loads(zlib.decompress(b64decode(fields["files"])))
            files = [(ordinal, name, size, checksum) for ordinal, name, size, checksum in rows]
            return cls(term, fields["epoch"], files)
        except (ValueError, LookupError, TypeError, zlib.error):
            raise build_invalid_record_error(term) from None


class ManifestUpdate(NamedTuple):
    """The change to the manifest that goes with a cursor record at `position`."""

    position: Position | None
    """Its resume state names the revision of the pages, which reveals another writer."""
    new_files: list[AppliedFile]
    added_pages: list[Page]
    deleted_pages: list[Page]

    def extend_cursor_update(self, update: CursorUpdate) -> CursorUpdate:
        """Return `update` with this position and these pages."""
        return update._replace(
            new=replace(update.new, position=self.position),
            added_notes=[(MANIFEST, page.term) for page in self.added_pages],
            deleted_notes=[(MANIFEST, page.term) for page in self.deleted_pages],
        )


class ManifestPages:
    """Keeps the manifest of `log` equal to the one that the target holds."""

    def __init__(self, log: FileSource, target: Target) -> None:
        self._log = log
        self._manifest = log.manifest
        self._target = target
        self._revision: str | None = None
        self._version: tuple[int, str, str | None] | None = None
        self._pages: list[Page] = []
        self._obsolete_pages: list[Page] = []
        self._orphaned_files: list[AppliedFile] = []
        """The valid entries of `_obsolete_pages`."""
        self._has_baseline = False

    def load_pages(self, record: CursorRecord) -> None:
        """Read the pages, unless they were last read or written for the same cursor."""
        if _get_version(record) == self._version:
            return
        pages = [
            Page.from_literal(term) for term in sorted(self._target.cursor.read_notes(MANIFEST))
        ]
        self._pages, self._obsolete_pages, self._orphaned_files = [], [], []
        is_in_log = _is_in_files(record.position)
        self._has_baseline = is_in_log and any(page.epoch == record.epoch for page in pages)
        files: dict[int, AppliedFile] = {}
        for page in pages:
            # A failed or concurrent write can leave duplicates, and entries past the cursor.
            end_ordinal = (
                record.sort_key[0] if is_in_log and page.epoch == record.epoch else -(2**62)
            )
            valid_files = {f[0]: f for f in page.files if f[0] < end_ordinal and f[0] not in files}
            files |= valid_files
            if is_in_log and page.epoch == record.epoch and len(valid_files) == len(page.files):
                self._pages.append(page)
            else:
                self._obsolete_pages.append(page)
                self._orphaned_files += valid_files.values()
        cursor_key = (
            get_position_key(record.position) if self._has_baseline or not is_in_log else None
        )
        self._manifest.replace_entries(files.values(), cursor_key)
        self._version = _get_version(record)
        self._revision = self._version[2]

    def write_baseline(
        self, record: CursorRecord, create_record: Callable[[], CursorRecord]
    ) -> CommitResult | None:
        """Load the pages. If `seek` or format 1 left none, write them and return the result."""
        self.load_pages(record)
        if self._has_baseline or not (record.position and _is_in_files(record.position)):
            return None
        self._target.cursor.read_skips()  # State of a newer format is refused before any write.
        position, files = self._log.create_baseline(record.position)
        return self._write_update(
            self._build_update(record.epoch, position, files), record, create_record()
        )

    def write_deletions(
        self, record: CursorRecord, create_record: Callable[[], CursorRecord]
    ) -> CommitResult | None:
        """If any applied file was deleted, delete its entry and return the result."""
        if not self._manifest.deleted_ordinals:
            return None
        return self._write_update(
            self._build_update(record.epoch, record.position, []), record, create_record()
        )

    def prepare_batch_update(self, batch: Batch, epoch: int) -> ManifestUpdate:
        """Return the update that adds the files that `batch` completes."""
        files: list[AppliedFile] = []
        for position in filter(None, (entry.position for entry in batch.entries)):
            # A position with an origin is the jump to start-at.
            if "origin" in position.resume_state and _is_in_files(position):
                files += self._log.create_baseline(position)[1]
            else:
                files += get_completed_files(position)
        return self._build_update(epoch, batch.end, files)

    def confirm_update(self, update: ManifestUpdate, record: CursorRecord) -> None:
        """Apply `update` in memory, once the target has committed it with `record`."""
        deleted_terms = {page.term for page in update.deleted_pages}
        self._pages = [page for page in self._pages if page.term not in deleted_terms]
        self._pages += update.added_pages
        self._obsolete_pages, self._orphaned_files = [], []
        self._has_baseline, self._version = bool(self._pages), _get_version(record)
        self._revision = self._version[2]
        self._manifest.append_entries(update.new_files, get_position_key(update.position))

    def _write_update(
        self, update: ManifestUpdate, guard: CursorRecord, new_record: CursorRecord
    ) -> CommitResult:
        new_record = new_record.copy_with_new_token(position=update.position)
        cursor_update = update.extend_cursor_update(CursorUpdate(guard, new_record, [guard]))
        result = self._target.write_cursor(cursor_update)
        if result.is_applied:
            self.confirm_update(update, new_record)
        return result

    def _build_update(
        self, epoch: int, position: Position | None, new_files: list[AppliedFile]
    ) -> ManifestUpdate:
        deleted_ordinals = self._manifest.take_deleted_ordinals()
        files, deleted_pages = self._orphaned_files + new_files, self._obsolete_pages.copy()
        for page in sorted(self._pages, key=lambda page: len(page.files)):
            max_merged_count = min(max(len(files), _MIN_PAGE_ENTRIES), MAX_PAGE_ENTRIES // 2)
            if (files and len(page.files) <= max_merged_count) or (
                deleted_ordinals and any(file[0] in deleted_ordinals for file in page.files)
            ):
                files += page.files
                deleted_pages.append(page)
        files = sorted(file for file in files if file[0] not in deleted_ordinals)
        starts = range(0, len(files), MAX_PAGE_ENTRIES)
        added_pages = [Page.from_files(epoch, files[i : i + MAX_PAGE_ENTRIES]) for i in starts]
        is_last_page_deleted = len(deleted_pages) == len(self._pages) + len(self._obsolete_pages)
        if not added_pages and is_last_page_deleted and _is_in_files(position):
            added_pages = [Page.from_files(epoch, [])]  # No page at all would mean no baseline.
        if added_pages or deleted_pages:
            self._version = (
                None  # Unless `confirm_update` follows, the pages in the target are unknown.
            )
            self._revision = secrets.token_hex(4)
        if position and _is_in_files(position):
            position = position._replace(
                resume_state=position.resume_state | {"manifest": self._revision}
            )
        return ManifestUpdate(position, new_files, added_pages, deleted_pages)


def _get_version(record: CursorRecord) -> tuple[int, str, str | None]:
    revision = record.position.resume_state.get("manifest") if record.position else None
    return record.epoch, get_position_key(record.position), revision


def _is_in_files(position: Position | None) -> bool:
    return position is not None and position.resume_state["kind"] == "files"
