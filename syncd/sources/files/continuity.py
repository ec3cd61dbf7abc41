"""Detects gaps between the files of a log, and builds the errors for missing or changed files."""

import os
from contextlib import suppress
from zlib import crc32

from syncd.errors import DataError, SyncdError, Waiting
from syncd.filesystem.compression import COMPRESSION_SUFFIXES, open_file, translate_read_errors
from syncd.position import Position
from syncd.remedies import Remedy, ResetPipeline, SeekCursor, SetOption
from syncd.sources.base import DIFFERENT_LOG_REMEDIES
from syncd.sources.files import filenames
from syncd.sources.files.checksums import compute_digest
from syncd.sources.files.file_index import FileIndex
from syncd.sources.files.file_reader import FINGERPRINT_SPAN, get_file_size
from syncd.sources.files.long_counters import find_long_counter_gap
from syncd.sources.files.manifest import Mismatch

_MAX_LISTED_NAMES = 5


def compute_predecessor_checksum(file_index: FileIndex, base_name: str) -> str | None:
    """Return the checksum of the head of the file before `base_name`; `None` for the first file."""
    if not (index := file_index.find_index(base_name)):
        return None
    return f"{crc32(_read_head(file_index.get_path(file_index.base_names[index - 1]))):08x}"


def check_variants(file_index: FileIndex, base_name: str) -> None:
    """Raise `DataError` if the compressed and uncompressed variants of `base_name` differ."""
    if len(variants := file_index.get_variants(base_name)) > 1:
        heads = sorted(_read_head(os.path.join(file_index.root, name)) for name in variants)
        if not all(map(heads[-1].startswith, heads)):
            raise DataError(
                f"{' and '.join(sorted(variants))} differ, and only one of them can be read",
                code="conflicting-files",
                where=file_index.root,
                hint="Remove one, or rename it so that it sorts at its position in the log.",
            )


def find_missing_numbers(file_index: FileIndex, earlier_name: str, later_name: str) -> range | None:
    """Return the numbers missing between two adjacent files; `None` if they are not one series."""
    rotation = filenames.parse_rotation(earlier_name)
    if rotation and rotation.shift is not None and later_name == rotation.live_name:
        return range(rotation.shift - 1, 0, -1)
    gap = filenames.find_counter_gap(earlier_name, later_name)
    return find_long_counter_gap(file_index, earlier_name, later_name) if gap is None else gap


def find_checkpoint_mismatches(
    file_index: FileIndex, position: Position, cursor_name: str
) -> list[Mismatch]:
    """Return a late or extended file before `position`, going by a format 1 cursor.

    That format has no manifest. It stores checkpoints (`behind`: earlier files, each with its
    distance from the cursor's file) and the sizes of the nearest earlier files.
    """
    checkpoints: list[tuple[str, int]] = position.resume_state.get("behind", [])
    if file_index.is_rotated(cursor_name):
        is_comparable = all(filenames.is_dated(name) for name, _ in checkpoints)
    else:
        is_comparable = cursor_name == position.resume_state["file"]
    if not (checkpoints and is_comparable):
        return []
    end_index = cursor_index = file_index.find_index(cursor_name)
    has_deletions = False
    for name, distance in checkpoints:
        start_index = file_index.find_index(name)
        if cursor_index - start_index > distance:
            paths = {
                file_index.get_path(n): n for n in file_index.base_names[start_index:end_index]
            }
            newest_path = max(paths, key=os.path.getctime)
            # Format 1 did not count the files that a glob matches only when decompressed.
            return (
                []
                if newest_path.endswith(COMPRESSION_SUFFIXES)
                else [Mismatch(paths[newest_path], None)]
            )
        has_deletions |= name in file_index and cursor_index - start_index < distance
        end_index = start_index
    if end_index and not file_index.get_path(file_index.base_names[0]).endswith(
        COMPRESSION_SUFFIXES
    ):
        return [Mismatch(file_index.base_names[0], None)]
    if has_deletions or cursor_name not in file_index:
        return []
    earlier_names = reversed(file_index.base_names[:cursor_index])
    for name, size in zip(earlier_names, reversed(position.resume_state["sizes"]), strict=False):
        path = file_index.get_path(name)
        if not path.endswith(COMPRESSION_SUFFIXES) and get_file_size(path) > size:
            return [Mismatch(name, (0, name, *compute_digest(path, size)))]
    return []


def build_gap_error(
    file_index: FileIndex, earlier_name: str, later_name: str, missing_numbers: range
) -> Waiting:
    """Return the error for `missing_numbers` between two files."""
    return Waiting(
        f"{_format_numbers(missing_numbers)} missing between {earlier_name} and {later_name}",
        code="file-gap",
        where=file_index.root,
        hint="Supply the missing files.",
        remedies=[
            SeekCursor(later_name, purpose="To continue without them"),
            SetOption("source.ignore-gaps", purpose="If this log's numbers have gaps by design"),
        ],
    )


def build_trimmed_error(file_index: FileIndex, position: Position, next_name: str) -> DataError:
    """Return the error for a deleted cursor file that `next_name` is not known to follow."""
    deleted_name = position.resume_state["file"]
    if missing_numbers := find_missing_numbers(file_index, deleted_name, next_name):
        loss = f"{_format_numbers(missing_numbers)} missing"
    else:
        loss = f"{deleted_name} may have had unapplied transactions"
    return DataError(
        f"the cursor's file {deleted_name} was deleted, and the next file is {next_name}: {loss}",
        code="log-trimmed",
        where=file_index.root,
        hint="Restore the deleted files.",
        remedies=[
            SeekCursor(next_name, purpose="To continue without them"),
            *DIFFERENT_LOG_REMEDIES,
        ],
    )


def build_cursor_file_error(file_index: FileIndex, position: Position) -> DataError:
    """Return the error for a cursor file that no longer contains `position`."""
    base_name, line = position.resume_state["file"], position.resume_state["line"]
    exists = base_name in file_index
    change = "was rewritten or truncated" if exists else "was deleted"
    return DataError(
        f"{base_name}, which was applied up to line {line}, {change}",
        code="cursor-file-changed",
        where=file_index.root,
        hint="Restore the file's original content.",
        remedies=[*(_build_reapply_remedies(base_name) if exists else ()), *DIFFERENT_LOG_REMEDIES],
    )


def build_mismatch_error(
    file_index: FileIndex, mismatches: list[Mismatch], position: Position, cursor_name: str
) -> DataError:
    """Return the error for the oldest of `mismatches`; a replay from there covers them all."""
    name, applied_file = mismatches[0]
    path, hint, may_have_lost_rows = file_index.get_path(name), "", False
    if applied_file is None and file_index.is_rotated(name) and filenames.is_shifted(name):
        change, may_have_lost_rows = "was modified or added", True
    elif applied_file is None:
        change = "was added"
    elif compute_digest(path, applied_file[2]) == applied_file[2:]:
        change = "has grown"
    else:
        change, may_have_lost_rows = "was modified", True
        hint = "Restore the file's original content."
    display_name = f"{cursor_name}@{position.sort_key[1]}"
    message = f"{name} {change} behind the cursor, which is at {display_name}"
    if other_names := [mismatch.name for mismatch in mismatches[1:]]:
        message += (
            f"; {len(other_names)} more changed: {', '.join(other_names[:_MAX_LISTED_NAMES])}"
        )
        message += ", …" if len(other_names) > _MAX_LISTED_NAMES else ""
    purpose = "To apply it and every later file again (a deleted file cannot be applied again)"
    remedies: list[Remedy] = [SeekCursor(name, purpose=purpose)]
    if may_have_lost_rows or other_names:
        remedies = _build_reapply_remedies(name)
    remedies.append(SeekCursor(display_name, purpose="To continue without these changes"))
    return DataError(message, code="applied-file-changed", where=path, hint=hint, remedies=remedies)


def _build_reapply_remedies(base_name: str) -> list[Remedy]:
    purpose = (
        "To apply it and every later file again, keeping the effect of rows that were removed "
        "from it"
    )
    return [
        SeekCursor(base_name, purpose=purpose),
        ResetPipeline(clear_graphs=True, purpose="To rebuild from the current files"),
    ]


def _read_head(path: str) -> bytes:
    with suppress(SyncdError), open_file(path) as stream, translate_read_errors(path):
        return stream.read(FINGERPRINT_SPAN)
    return b""


def _format_numbers(numbers: range) -> str:
    if len(numbers) == 1:
        return f"number {numbers[0]} is"
    return f"numbers {numbers[0]} to {numbers[-1]} are"
