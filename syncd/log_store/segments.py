"""Segment files and their indexes.

Only the last segment of a log is appended to, and each process indexes it in memory. The others
are sealed: immutable, with an index file that is rebuilt if it is missing or invalid.
"""

import json
import os
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import IO, Self
from uuid import UUID, uuid4

from syncd.formats.patch_frames import HEADER_PATTERN, MAX_HEADER_SIZE, read_frames
from syncd.log_store.patches import EPOCH, Head, parse_headers

_SEGMENT_NAME = re.compile(r"segment-([0-9]{12,})\.rdfp")
_RECORD = struct.Struct("<16sqq")  # Patch id, end offset, timestamp in microseconds.
_MICROSECOND = timedelta(microseconds=1)


def get_segment_path(directory: str, first_version: int) -> str:
    """Return the path of the segment that begins with `first_version`."""
    return f"{directory}/segment-{first_version:012}.rdfp"


def get_index_path(directory: str, first_version: int) -> str:
    """Return the path of the index of the segment that begins with `first_version`."""
    return f"{directory}/.index/{first_version:012}"


def list_segments(directory: str) -> list[int]:
    """Return the first version of each segment in `directory`, in ascending order."""
    matches = map(_SEGMENT_NAME.fullmatch, os.listdir(directory))
    return sorted(int(match[1]) for match in matches if match)


def encode_patch_id(patch_id: str) -> bytes:
    """Return the 16 bytes of the UUID `patch_id`."""
    return bytes.fromhex(patch_id.replace("-", ""))


class SegmentIndex:
    """The offset, id and timestamp of each patch in one segment, and its last state headers."""

    def __init__(self, directory: str, first_version: int) -> None:
        self.first_version = first_version
        self.path = get_segment_path(directory, first_version)
        self.state: dict[str, str] = {}
        self._index_path = get_index_path(directory, first_version)
        self._records = bytearray()

    @classmethod
    def load_sealed_index(cls, directory: str, first_version: int) -> Self:
        """Read the index file of a sealed segment, or rebuild it from the segment."""
        index = cls(directory, first_version)
        if not index._read_file():
            index = cls(directory, first_version)
            with open(index.path, "rb") as file:
                index.scan_frames(file)
            index.write_file()
        return index

    @property
    def last_version(self) -> int:
        """The last indexed version; `first_version` - 1 if there is none."""
        return self.first_version + len(self._records) // _RECORD.size - 1

    @property
    def size(self) -> int:
        """The offset after the last indexed patch."""
        return self.get_end_offset(self.last_version)

    def get_end_offset(self, version: int) -> int:
        """Return the offset after the frame of `version`, which is where the next one begins."""
        return self._get_record(version)[1] if version >= self.first_version else 0

    def describe_version(self, version: int) -> Head:
        """Return the id and timestamp of `version`."""
        patch_id, _, microseconds = self._get_record(version)
        return Head(version, str(UUID(bytes=patch_id)), EPOCH + microseconds * _MICROSECOND)

    def find_version(self, patch_id: bytes) -> int | None:
        """Return the version of the patch with `patch_id`, if it is in this segment."""
        offset = self._records.find(patch_id)
        while offset > 0 and offset % _RECORD.size:
            offset = self._records.find(patch_id, offset + 1)
        return None if offset < 0 else self.first_version + offset // _RECORD.size

    def list_ids(self, first_version: int) -> Iterator[bytes]:
        """Yield the ids of the patches from `first_version` on."""
        start = max(first_version - self.first_version, 0) * _RECORD.size
        return (record[0] for record in _RECORD.iter_unpack(self._records[start:]))

    def add_patch(self, head: Head, end_offset: int, state: dict[str, str]) -> None:
        """Index the next patch."""
        assert head.id and head.timestamp
        microseconds = (head.timestamp - EPOCH) // _MICROSECOND
        self._records += _RECORD.pack(encode_patch_id(head.id), end_offset, microseconds)
        if state:
            self.state = self.state | state  # A copy, since other threads may be iterating.

    def scan_frames(self, file: IO[bytes]) -> None:
        """Index the frames after `size`. Raises `FrameError` at the first invalid one."""
        first_version = self.last_version + 1
        frames = read_frames(file, first_version, self.size)
        for version, frame in enumerate(frames, first_version):
            head, state = parse_headers(frame.read_chunks(file), version)
            self.add_patch(head, frame.end, state)

    def has_later_batch(self, file: IO[bytes]) -> bool:
        """Return whether a later append follows the invalid frame at `size`.

        That frame had then been acknowledged, so it is corrupt and not a torn write.
        """
        file.seek(self.size)
        while line := file.readline(2**20):
            header = HEADER_PATTERN.fullmatch(line) if len(line) < MAX_HEADER_SIZE else None
            if header and int(header[2]) > self.last_version + 1:
                return True
        return False

    def write_file(self) -> None:
        """Store the index if possible. It has a checksum and can be rebuilt, so needs no fsync."""
        content = json.dumps(self.state).encode() + b"\n" + self._records
        temporary_path = f"{self._index_path}.{uuid4().hex}.tmp"
        try:
            with suppress(FileExistsError):
                os.mkdir(os.path.dirname(self._index_path))
            with open(temporary_path, "wb") as output:
                output.write(zlib.crc32(content).to_bytes(4) + content)
            os.rename(temporary_path, self._index_path)
        except OSError:
            with suppress(OSError):
                os.unlink(temporary_path)

    def _read_file(self) -> bool:
        try:
            with open(self._index_path, "rb") as file:
                checksum, content = file.read(4), file.read()
        except OSError:
            return False
        if not content or zlib.crc32(content).to_bytes(4) != checksum:
            return False
        state, _, records = content.partition(b"\n")
        self.state, self._records = json.loads(state), bytearray(records)
        return self.size == os.path.getsize(self.path)

    def _get_record(self, version: int) -> tuple[bytes, int, int]:
        # A slice, because a buffer export would stop another thread from extending the array.
        start = (version - self.first_version) * _RECORD.size
        return _RECORD.unpack(self._records[start : start + _RECORD.size])
