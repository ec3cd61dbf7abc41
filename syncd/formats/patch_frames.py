"""Frames that delimit and checksum the text patches in a segment, a snapshot or a range response.

A frame header is a comment line, so a sequence of frames is itself valid RDF Patch text.
"""

import re
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

MEDIA_TYPE = "application/rdf-patch"
MAX_HEADER_SIZE = 128
HEADER_PATTERN = re.compile(
    rb"# frame (\d{1,19}) batch (\d{1,19}) length (\d{1,19}) crc32 ([0-9a-f]{8})\n"
)
_CHUNK_SIZE = 2**17


class FrameError(ValueError):
    """The bytes at an offset are not a complete frame with the expected number and checksum."""


class Frame(NamedTuple):
    """A frame whose checksum has been verified."""

    first_chunk: bytes
    """The start of the patch; all of it, unless it is large."""
    start: int
    """The offset of the patch, after the frame header."""
    end: int

    def read_chunks(self, file: IO[bytes]) -> Iterator[bytes]:
        """Yield the patch. `file` is the file that the frame was read from."""
        yield self.first_chunk
        yield from read_byte_range(file, self.start + len(self.first_chunk), self.end)


def format_frame_header(number: int, batch: int, chunks: Iterable[bytes]) -> bytes:
    """Return the header for the patch `chunks`. `batch` is the first number of the same fsync."""
    length = checksum = 0
    for chunk in chunks:
        length, checksum = length + len(chunk), zlib.crc32(chunk, checksum)
    return b"# frame %d batch %d length %d crc32 %08x\n" % (number, batch, length, checksum)


def read_frame(file: IO[bytes], offset: int, number: int) -> Frame | None:
    """Read and verify frame `number` at `offset`. Return `None` at the end of `file`."""
    file.seek(offset)
    line = file.readline(MAX_HEADER_SIZE)
    if not line:
        return None
    header = HEADER_PATTERN.fullmatch(line)
    if not header or int(header[1]) != number:
        raise FrameError(f"expected the header of frame {number} at byte {offset}")
    start, length = offset + len(line), int(header[3])
    first_chunk = file.read(min(length, _CHUNK_SIZE))
    size, checksum = len(first_chunk), zlib.crc32(first_chunk)
    if size < length:
        for chunk in read_byte_range(file, start + size, start + length):
            size, checksum = size + len(chunk), zlib.crc32(chunk, checksum)
    if size != length or checksum != int(header[4], 16):
        raise FrameError(f"frame {number} at byte {offset} is truncated or fails its checksum")
    return Frame(first_chunk, start, start + length)


def read_frames(file: IO[bytes], first_number: int, offset: int = 0) -> Iterator[Frame]:
    """Yield the consecutive frames from `offset` to the end of `file`."""
    number = first_number
    while frame := read_frame(file, offset, number):
        yield frame
        number, offset = number + 1, frame.end


def read_byte_range(file: IO[bytes], start: int, end: int) -> Iterator[bytes]:
    """Yield the bytes from `start` to `end`, or to the end of `file` if that comes first."""
    while start < end:
        file.seek(start)
        chunk = file.read(min(end - start, _CHUNK_SIZE))
        if not chunk:
            return
        start += len(chunk)
        yield chunk
