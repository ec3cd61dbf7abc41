"""Reads the transactions of consecutive files, and checks that none is missing between them."""

import itertools
import time
from collections.abc import Iterator
from contextlib import ExitStack
from hashlib import blake2b

from syncd.errors import Waiting
from syncd.filesystem.completion import IncompleteFile
from syncd.formats.transactions import EndOfInputMode
from syncd.position import Position, get_position_key
from syncd.sources.base import LogEntry, PatchChain, follows_patch
from syncd.sources.files import continuity, filenames
from syncd.sources.files.checksums import ChecksumCache, make_key
from syncd.sources.files.cursor_file import CursorFileFinder
from syncd.sources.files.empty_poll_cache import OpenTransaction
from syncd.sources.files.file_opener import FileOpener, FilesMovedError
from syncd.sources.files.file_reader import MAX_LINE_BREAK_SIZE, PatchFileReader, get_file_size
from syncd.sources.files.manifest import AppliedFile, Manifest

_MIN_COPYTRUNCATE_DELAY_SECONDS = 1.0
_MIN_SCANNED_TRANSACTION_SIZE = 2**18
_LOOKAHEAD_FILE_COUNT = 3


class EntryReader:
    """Turns the files that `opener` opens into log entries with positions."""

    def __init__(
        self,
        opener: FileOpener,
        finder: CursorFileFinder,
        manifest: Manifest,
        cache: ChecksumCache,
        ignore_gaps: bool,
    ) -> None:
        self._opener = opener
        self._file_index = opener.file_index
        self._completion = opener.completion
        self._finder = finder
        self._manifest = manifest
        self._cache = cache
        self._ignore_gaps = ignore_gaps

    def read_files(
        self, after: Position | None, uncommitted_files: list[AppliedFile]
    ) -> Iterator[LogEntry]:
        """Yield the entries after `after`. Raises `FilesMovedError` if the index is stale."""
        chain, first_index, last_position = PatchChain(after), 0, after
        completed_files: list[AppliedFile] = []
        previous_file: PatchFileReader | None = None
        with ExitStack() as stack:
            if after:
                previous_file, first_index = self._finder.require_file(
                    after, stack, uncommitted_files
                )
            base_names = self._file_index.base_names
            if after:
                cursor_name = (
                    previous_file.base_name if previous_file else after.resume_state["file"]
                )
                self._opener.poll_cache.cursor_name = cursor_name
                self.check_applied_files(after, cursor_name)
            if after and previous_file:
                resume_state = build_start_position(previous_file, after.sort_key[0]).resume_state
                resume_state |= {key: after.resume_state[key] for key in ("line", "scope")}
                resume_state["timestamp"] = after.resume_state.get("timestamp")
                start = after._replace(resume_state=resume_state)
                for entry in self.read_file(
                    previous_file, base_names, first_index, start, chain, after
                ):
                    last_position = entry.position or last_position
                    yield entry
                completed_files += self._complete_file(previous_file, after.sort_key[0])
                first_index += 1
        first_ordinal = after.sort_key[0] + 1 if after else 0
        for ordinal, index in enumerate(range(first_index, len(base_names)), first_ordinal):
            with ExitStack() as stack:
                file = self._opener.open_reader(base_names[index], stack)
                start, last_id = build_start_position(file, ordinal), chain.last_id
                entries = self.read_file(file, base_names, index, start, chain, last_position)
                first_entry = next(entries, None)
                is_linked = bool(first_entry and follows_patch(first_entry.transaction, last_id))
                self._check_rotation_race(previous_file, file)
                self._check_boundary(previous_file, after, file, is_linked, bool(first_entry))
                if first_entry is None and file.incomplete_error and index + 1 < len(base_names):
                    raise file.incomplete_error
                for entry in itertools.chain([first_entry], entries) if first_entry else ():
                    if entry.position:
                        last_position = entry.position
                        if completed_files:
                            last_position.resume_state["completed"] = completed_files
                            completed_files = []
                    yield entry
                completed_files += self._complete_file(file, ordinal)
            previous_file = file

    def read_file(
        self,
        file: PatchFileReader,
        base_names: list[str],
        index: int,
        start: Position,
        chain: PatchChain,
        last_position: Position | None,
    ) -> Iterator[LogEntry]:
        """Yield the entries of `file`, which is `base_names[index]`, from `start` on."""
        base_name, (ordinal, offset), resume_state = (
            file.base_name,
            start.sort_key,
            start.resume_state,
        )
        scope, is_only_transaction = resume_state["scope"], offset == 0 and not file.is_compressed
        checksum, poll_cache = file.get_checksum(offset), self._opener.poll_cache
        timestamp = resume_state["timestamp"]
        try:
            end_mode = self._select_end_mode(file, base_names, index)
            for transaction in file.read_transactions(resume_state["line"], end_mode):
                if timestamp is None and not transaction.headers:  # Format 1 did not store it.
                    timestamp = self._read_timestamp(base_name, offset)
                timestamp = transaction.inherit_timestamp(timestamp or "")
                patch_id, end, position = chain.check_link(transaction), transaction.end, None
                if end is not None:
                    offset, checksum = end, file.get_checksum(end)
                    fingerprint = file.compute_fingerprint(end)
                    scope = scope or _compute_scope(base_name, fingerprint)
                    if is_only_transaction:
                        is_only_transaction = file.status.st_size - end <= MAX_LINE_BREAK_SIZE
                    end_state = resume_state.copy()
                    end_state["line"], end_state["scope"] = transaction.end_line, scope
                    end_state["whole"], end_state["checksum"] = is_only_transaction, checksum
                    end_state["timestamp"] = timestamp
                    last_position = position = Position(
                        (ordinal, end), f"{base_name}@{end}", fingerprint, patch_id, end_state
                    )
                yield LogEntry(transaction, file.path, position, scope, file.is_document)
        except IncompleteFile:
            raise
        except Waiting as parser_error:
            if not (error := file.incomplete_error):
                raise
            error.what, error.where = f"{parser_error.what}, and {error.what}", parser_error.where
            error.args = (error.what,)
            is_large = file.read_size - offset > _MIN_SCANNED_TRANSACTION_SIZE
            if is_large and file.is_text_patch() and not self._completion.blocking:
                poll_cache.open_transaction = OpenTransaction(
                    last_position, self._file_index.generation, error, file.status
                )
            raise error from None
        finally:
            if not (file.stable_status and file.is_verified):
                poll_cache.expiry_time = max(self._finder.next_verify_time, time.monotonic() + 1)
            elif index + 1 == len(base_names):
                self._cache.add_key(make_key(file.stable_status, offset, checksum))

    def check_applied_files(self, after: Position, cursor_name: str) -> None:
        """Raise `DataError` if a file before `cursor_name` differs from the manifest."""
        file_index, changed_names = self._file_index, self._file_index.take_changed_names()
        for base_name in file_index.duplicated_names:
            if file_index.find_index(base_name) < file_index.find_index(cursor_name):
                continuity.check_variants(file_index, base_name)
        if self._manifest.cursor_key != get_position_key(after):
            if changed_names:
                self._manifest.schedule_full_check()
            return
        if mismatches := self._manifest.find_mismatches(cursor_name, changed_names):
            if file_index.is_rotated(base_name := mismatches[-1].name):
                # With copytruncate, a partial copy exists before the live file is truncated.
                with open(file_index.get_path(base_name), "rb", buffering=0) as file:
                    if error := self._completion.find_incomplete_reason(file.name, file.fileno()):
                        raise error
            raise continuity.build_mismatch_error(file_index, mismatches, after, cursor_name)

    def _read_timestamp(self, base_name: str, offset: int) -> str:
        """Return the `timestamp` header of the transaction that ends at `offset`, or ""."""
        with ExitStack() as stack:
            file = self._opener.open_reader(base_name, stack)
            for transaction in file.read_transactions(1, EndOfInputMode.CLOSED) if offset else ():
                if transaction.end is not None and transaction.end >= offset:
                    return transaction.headers.get("timestamp", "")
        return ""

    def _complete_file(self, file: PatchFileReader, ordinal: int) -> list[AppliedFile]:
        """Return the manifest entry of `file`, which was read to its end, unless it is empty."""
        checksum = file.get_checksum(file.read_size)
        if file.stable_status and file.is_verified:
            self._cache.add_key(
                make_key(file.stable_status, file.read_size, checksum, file.base_name)
            )
        return [(ordinal, file.base_name, file.read_size, checksum)] if file.read_size else []

    def _check_rotation_race(
        self, previous_file: PatchFileReader | None, file: PatchFileReader
    ) -> None:
        """Raise if a rotation may have inserted a file between `previous_file` and `file`."""
        file_index = self._file_index
        if not file_index.is_rotated(file.base_name) or filenames.is_dated(file.base_name):
            return  # The name of `file` is never reassigned.
        generation = file_index.generation
        file_index.rescan_directory()
        is_renamed = file.is_renamed() or (previous_file and previous_file.is_renamed())
        if generation != file_index.generation or is_renamed:
            raise FilesMovedError
        if previous_file and file.has_same_prefix(previous_file):
            # With copytruncate, the copy exists before the live file is truncated.
            delay_seconds = max(self._completion.settle_seconds, _MIN_COPYTRUNCATE_DELAY_SECONDS)
            if (remaining_seconds := delay_seconds - previous_file.get_age_seconds()) > 0:
                self._opener.poll_cache.is_repeatable = False
                raise IncompleteFile(previous_file.path, remaining_seconds)

    def _check_boundary(
        self,
        previous_file: PatchFileReader | None,
        after: Position | None,
        file: PatchFileReader,
        is_linked: bool,
        has_entries: bool,
    ) -> None:
        """Raise unless `file` directly follows `previous_file`, or the deleted file of `after`."""
        if previous_file:
            is_appendable = not previous_file.is_compressed
            if is_appendable and get_file_size(previous_file.path) > previous_file.status.st_size:
                raise FilesMovedError
            if has_entries and previous_file.has_writer and previous_file.incomplete_error:
                raise previous_file.incomplete_error
            names = previous_file.base_name, file.base_name
            gap = continuity.find_missing_numbers(self._file_index, *names)
            if gap and not (is_linked or self._ignore_gaps):
                raise continuity.build_gap_error(self._file_index, *names, gap)
        elif after and not is_linked:
            gap = continuity.find_missing_numbers(
                self._file_index, after.resume_state["file"], file.base_name
            )
            if gap is None or gap or not after.resume_state["whole"]:
                raise continuity.build_trimmed_error(self._file_index, after, file.base_name)

    def _select_end_mode(
        self, file: PatchFileReader, base_names: list[str], index: int
    ) -> EndOfInputMode:
        if file.incomplete_error:
            return EndOfInputMode.GROWING
        for base_name in base_names[index + 1 : index + 1 + _LOOKAHEAD_FILE_COUNT]:
            if base_name in self._file_index:
                path = self._file_index.get_path(base_name)
                self._opener.poll_cache.add_dependency(path)
                if get_file_size(path):
                    return EndOfInputMode.CLOSED
        return EndOfInputMode.QUIET


def build_start_position(file: PatchFileReader, ordinal: int) -> Position:
    """Return the position at offset 0 of `file`, which has the number `ordinal` in the log."""
    resume_state = {
        "kind": "files",
        "file": file.base_name,
        "inode": file.status.st_ino,
        "line": 1,
        "scope": "",
        # True if the file contains only the applied transaction, so that it may be deleted.
        "whole": False,
        "checksum": 0,
        "timestamp": "",
    }
    return Position((ordinal, 0), f"{file.base_name}@0", "0" * 16, None, resume_state)


def _compute_scope(base_name: str, first_fingerprint: str) -> str:
    identity = f"{filenames.get_live_name(base_name)} {first_fingerprint}"
    return blake2b(identity.encode(errors="surrogateescape"), digest_size=8).hexdigest()
