"""Reads one file of a log, and computes fingerprints and checksums at offsets in it."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedIOBase
from zlib import crc32

from syncd.filesystem.completion import CompletionCheck, IncompleteFile
from syncd.filesystem.compression import (
    COMPRESSION_SUFFIXES,
    open_file,
    read_chunks,
    translate_read_errors,
)
from syncd.formats.rdf.file_types import is_rdf_document
from syncd.formats.registry import is_binary, read_events
from syncd.formats.transactions import EndOfInputMode, Transaction, read_transactions
from syncd.sources.documents import DocumentReader
from syncd.sources.files.checksums import compute_digest, get_stable_status

FINGERPRINT_SPAN = 4096
MAX_LINE_BREAK_SIZE = 2
_MAX_WINDOW_SIZE = 2**23
_RETRY_SECONDS = 0.05


class PatchFileReader:
    """Reads a file up to the size that it had when it was opened.

    A fingerprint covers the first 4 KB and the 4 KB before an offset.
    """

    def __init__(
        self,
        stream: BufferedIOBase,
        path: str,
        base_name: str,
        completion: CompletionCheck,
        document_reader: DocumentReader,
    ) -> None:
        self._document_reader = document_reader
        self._stream = stream
        self.path = path
        self.base_name = base_name
        descriptor = stream.fileno()
        self.stable_status = get_stable_status(descriptor)
        self.status = self.stable_status or os.fstat(descriptor)
        self.incomplete_error = completion.find_incomplete_reason(path, descriptor)
        """Why the end of the file cannot end a transaction yet."""
        self.has_writer = bool(self.incomplete_error) and completion.has_writer(path, descriptor)
        if not self.incomplete_error and self._has_changed():
            self.incomplete_error = IncompleteFile(path, _RETRY_SECONDS)
        self.is_verified = True
        """False if the content before the resume offset was not compared with its checksum."""
        self.is_compressed = path.endswith(COMPRESSION_SUFFIXES)
        self.is_document = is_rdf_document(path)
        self.read_size = 0
        """The number of decompressed bytes read."""
        self._head = b""
        self._head_checksum = ""
        self._window = bytearray()
        self._checksum = self._checksum_offset = 0

    def get_age_seconds(self) -> float:
        """Return the time since the file's last modification."""
        return abs(time.time() - self.status.st_mtime)

    def is_renamed(self) -> bool:
        """Return whether `path` no longer refers to this file."""
        return get_inode(self.path) != self.status.st_ino

    def is_text_patch(self) -> bool:
        """Return whether the file is an uncompressed text patch, going by what has been read."""
        return not (self.is_compressed or self.is_document or is_binary(self._head))

    def has_same_prefix(self, other: "PatchFileReader") -> bool:
        """Return whether this file starts with the head that `other` has read."""
        return bool(other._head) and self._head.startswith(other._head)

    def resume_at_offset(self, offset: int, fingerprint: str) -> bool:
        """Seek to `offset`, and return whether the file has `fingerprint` there."""
        with translate_read_errors(self.path):
            self._head = self._stream.read(min(offset, FINGERPRINT_SPAN))
            if not fingerprint.startswith(f"{crc32(self._head):08x}"):
                return False
            self._stream.seek(max(offset - FINGERPRINT_SPAN, 0))
            self._window = bytearray(self._stream.read(min(offset, FINGERPRINT_SPAN)))
            self.read_size = offset
            if len(self._window) < min(offset, FINGERPRINT_SPAN) or (
                offset and self.is_document and self._stream.read(1)
            ):
                return False
        return self.compute_fingerprint(offset) == fingerprint

    def set_checksum(self, checksum: int) -> None:
        """Set the checksum of the content before the offset given to `resume_at_offset`."""
        self._checksum, self._checksum_offset = checksum, self.read_size

    def get_checksum(self, offset: int) -> int:
        """Return the checksum up to `offset`. Call it before `compute_fingerprint`."""
        if offset < self._checksum_offset:
            return compute_digest(self.path, offset).checksum
        window_offset = self.read_size - len(self._window)
        content = self._window[self._checksum_offset - window_offset : offset - window_offset]
        self._checksum, self._checksum_offset = crc32(content, self._checksum), offset
        return self._checksum

    def compute_fingerprint(self, offset: int) -> str:
        """Return the fingerprint at `offset`, and release the buffered content before it."""
        window = self._window
        start = offset - FINGERPRINT_SPAN if offset > FINGERPRINT_SPAN else 0
        if (released_size := start - self.read_size + len(window)) >= 0:
            del window[:released_size]
        else:  # Many blank lines follow offset.
            with open_file(self.path) as stream, translate_read_errors(self.path):
                stream.seek(start)
                window = bytearray(stream.read(offset - start))
        if offset < FINGERPRINT_SPAN:
            return f"{crc32(self._head[:offset]):08x}{crc32(window[:offset]):08x}"
        self._head_checksum = self._head_checksum or f"{crc32(self._head):08x}"
        return self._head_checksum + crc32(window[:FINGERPRINT_SPAN]).to_bytes(4).hex()

    def read_transactions(self, line: int, end_mode: EndOfInputMode) -> Iterator[Transaction]:
        """Parse the transactions from the current offset, which is on `line`."""
        if not self.is_document:
            events = read_events(self._read_chunks(), self.read_size, line, assemble=True)
            return read_transactions(events, self.path, end_mode)
        return iter(()) if self.read_size else self._read_document()

    def _read_document(self) -> Iterator[Transaction]:
        if self.incomplete_error:
            raise self.incomplete_error
        with translate_read_errors(self.path):
            events = self._document_reader.read_events(self._stream, self.path)
            for transaction in read_transactions(events, self.path, EndOfInputMode.CLOSED):
                if transaction.end is not None:
                    self._stream.seek(0)
                    for _ in self._read_chunks():
                        pass
                    transaction.end = self.read_size
                if self._has_changed():
                    raise IncompleteFile(self.path, _RETRY_SECONDS)
                yield transaction

    def _has_changed(self) -> bool:
        status = os.fstat(self._stream.fileno())
        return (status.st_size, status.st_mtime_ns) != (
            self.status.st_size,
            self.status.st_mtime_ns,
        )

    def _read_chunks(self) -> Iterator[bytes]:
        for chunk in read_chunks(self._stream, self.path):
            if not self.is_compressed:
                chunk = chunk[: max(self.status.st_size - self.read_size, 0)]
                if not chunk:
                    return
            if len(self._head) < FINGERPRINT_SPAN:
                self._head += chunk[: FINGERPRINT_SPAN - len(self._head)]
            if len(self._window) > _MAX_WINDOW_SIZE:
                self.get_checksum(
                    max(self.read_size - _MAX_WINDOW_SIZE // 2, self._checksum_offset)
                )
                del self._window[: -_MAX_WINDOW_SIZE // 2]
            self._window += chunk
            self.read_size += len(chunk)
            yield chunk


def get_inode(path: str) -> int | None:
    """Return the inode number of `path`, or `None` if it is inaccessible."""
    with suppress(OSError):
        return os.stat(path).st_ino
    return None


def get_file_size(path: str) -> int:
    """Return the size of `path`, or 0 if it is inaccessible."""
    with suppress(OSError):
        return os.stat(path).st_size
    return 0
