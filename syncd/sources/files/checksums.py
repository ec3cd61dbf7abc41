"""Checksums of file content, and a local cache that avoids computing one twice."""

import os
import sys
import time
from array import array
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from syncd.errors import ConfigError, DataError, Waiting
from syncd.filesystem.compression import open_file, read_chunks
from syncd.sources.files import filenames

_TIMESTAMP_RESOLUTION_NS = 20_000_000
_COARSE_TIMESTAMP_RESOLUTION_NS = 2_000_000_000
_MIN_COMPACTED_KEYS = 1000


class Digest(NamedTuple):
    """The length and CRC-32 of uncompressed content. A CRC can be extended after a restart."""

    size: int
    checksum: int


def compute_digest(path: str, max_size: int = sys.maxsize) -> Digest:
    """Return the digest of the first `max_size` bytes of `path`.

    An unreadable file, which `seek` can pass, gets its negated stored size as its size.
    """
    size = checksum = 0
    try:
        with open_file(path) as stream:
            chunks = read_chunks(stream, path)
            while size < max_size and (chunk := next(chunks, b"")[: max_size - size]):
                size, checksum = size + len(chunk), crc32(chunk, checksum)
    except (ConfigError, DataError, Waiting):
        return Digest(-os.path.getsize(path), 0)
    return Digest(size, checksum)


def get_stable_status(path_or_descriptor: str | int) -> os.stat_result | None:
    """Return the file's status, or `None` if a further write could leave its timestamps equal."""
    now_ns, status = time.time_ns(), os.stat(path_or_descriptor)
    is_coarse = status.st_ctime_ns % 10**9 == 0
    resolution_ns = _COARSE_TIMESTAMP_RESOLUTION_NS if is_coarse else _TIMESTAMP_RESOLUTION_NS
    return status if abs(now_ns - status.st_ctime_ns) > resolution_ns else None


def make_key(status: os.stat_result, size: int, checksum: int, name: str = "") -> int:
    """Return the cache key for "the file with `status` has this digest".

    `name` is empty for a digest of a prefix. Each shift rotation renames every file, which
    changes its ctime, so ctime is omitted for such a name.
    """
    is_shifted = name[-1:].isdigit() and "." in name and filenames.is_shifted(name)
    change_time = 0 if is_shifted else status.st_ctime_ns
    # The hash of a tuple of integers is the same in every process.
    return hash(
        (status.st_ino, status.st_size, status.st_mtime_ns, change_time, size, checksum, not name)
    )


class ChecksumCache:
    """A set of keys from `make_key`, kept in a file. Losing it costs only time."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._read_only = True
        self._keys: set[int] | None = None
        self._unsaved_keys = array("q")

    def set_path(self, path: Path, read_only: bool) -> None:
        """Use the file at `path`. Until this is called, keys are kept only in memory."""
        self._path, self._read_only, self._keys = path, read_only, None

    @property
    def keys(self) -> set[int]:
        """The keys, loaded on first use."""
        if self._keys is None:
            stored_keys = array("q")
            if self._path:
                with suppress(OSError, ValueError):
                    stored_keys.frombytes(self._path.read_bytes())
                if not stored_keys and not self._read_only:
                    with suppress(OSError):  # Appending to a torn file would misalign all keys.
                        self._path.unlink()
            self._keys = set(stored_keys)
        return self._keys

    def add_key(self, key: int) -> None:
        """Add `key`; `save_keys` writes it to disk."""
        if key not in self.keys:
            self.keys.add(key)
            self._unsaved_keys.append(key)

    def save_keys(self) -> None:
        """Append the keys added since the last call."""
        if self._unsaved_keys:
            self._write_keys("ab")

    def prune_keys(self, used_keys: list[int]) -> None:
        """Keep only `used_keys`, once most keys are obsolete."""
        if len(self.keys) > 2 * len(used_keys) + _MIN_COMPACTED_KEYS:
            self._keys, self._unsaved_keys = set(used_keys), array("q", used_keys)
            self._write_keys("wb")

    def _write_keys(self, mode: str) -> None:
        unsaved_keys, self._unsaved_keys = self._unsaved_keys, array("q")
        if self._path and not self._read_only:
            with suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with open(self._path, mode) as file:
                    file.write(unsaved_keys.tobytes())
