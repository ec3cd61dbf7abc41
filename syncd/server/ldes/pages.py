"""Divides a log into pages. A page is named by its first version, and depends on no earlier patch.

The limits are a stored format, because a closed page never changes.
"""

import os
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple
from weakref import finalize

from syncd.log_store.errors import translate_storage_errors
from syncd.log_store.latest_versions import read_latest_versions
from syncd.log_store.metadata import Metadata
from syncd.log_store.patches import EPOCH, Head
from syncd.log_store.reader import LogReader
from syncd.log_store.version_members import read_members
from syncd.server.ldes.trig import format_member, format_page_header

PAGE_SIZE = 2**19
"""The limit on the bytes of a page's patches. A larger patch is split into parts of this size."""
MAX_PATCHES_PER_PAGE = 250
_PAGE_INTERVAL_SECONDS = 3600


class PageRange(NamedTuple):
    """The patches of a page. It has none if `last.version` is less than `first_version`."""

    first_version: int
    last: Head
    is_closed: bool
    is_split: bool
    """It is one patch that exceeds `PAGE_SIZE`."""


def find_page_range(log: LogReader, first_version: int, head: Head) -> PageRange:
    """Return the page that begins at `first_version`, which is at most `head.version` + 1."""
    if first_version > head.version:
        return PageRange(first_version, head, False, False)
    last, size = log.describe_version(first_version), 0
    group = _get_page_group(last)
    for version in range(first_version, head.version + 1):
        patch, byte_range = log.describe_version(version), log.open_range(version, version)
        byte_range.file.close()
        size += byte_range.end - byte_range.start
        if size > PAGE_SIZE or _get_page_group(patch) != group:
            return PageRange(first_version, last, True, version == first_version)
        last = patch
    return PageRange(first_version, last, False, False)


def align_compaction(log: LogReader, version: int) -> int:
    """Return the last version up to `version` at which a compaction divides no closed page."""
    base_version = log.metadata.base.version
    if base_version < version < log.get_head().version:
        group = _get_page_group(log.describe_version(version + 1))
        while version > base_version and _get_page_group(log.describe_version(version)) == group:
            version -= 1
    return version


def format_members(log: LogReader, page: PageRange) -> Iterator[bytes]:
    """Yield the TriG of each member of `page`, in log order."""
    for member in read_members(log, page.first_version, page.last.version):
        yield format_member(member, log.metadata.id).encode()


def format_latest_versions(log: LogReader, metadata: Metadata, first_sequence: int) -> bytes:
    """Return the page of the compaction in `metadata` that begins at `first_sequence`."""
    content = bytearray()
    next_page, next_time = str(metadata.base.version + 1), metadata.base.timestamp
    with closing(read_latest_versions(log, metadata, first_sequence)) as members:
        for member in members:
            text = format_member(member, metadata.id).encode()
            if content and len(content) + len(text) > PAGE_SIZE:
                next_page = format_latest_page_name(metadata, member.sequence)
                next_time = member.commit_time
                break
            content += text
    return format_page_header(next_page, next_time).encode() + content


def format_latest_page_name(metadata: Metadata, first_sequence: int) -> str:
    """Return the name of a page of latest versions. Each compaction gives them new names."""
    return f"{metadata.base.version}-latest-{first_sequence}"


class SplitPatch:
    """The parts of a large patch, in an anonymous temporary file, so that it is parsed once."""

    def __init__(self, log: LogReader, page: PageRange) -> None:
        self._offsets = [0]
        with translate_storage_errors(tempfile.gettempdir()):
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            finalize(self, self._file.close)
            for part in _join_parts(format_members(log, page)):
                self._file.write(zlib.compress(part, 1))
                self._offsets.append(self._file.tell())
            self._file.flush()
        self.part_count = len(self._offsets) - 1

    def read_part(self, number: int) -> bytes:
        """Return the members of the part `number`, which counts from 1."""
        start, end = self._offsets[number - 1 : number + 1]
        return zlib.decompress(os.pread(self._file.fileno(), end - start, start))


def _join_parts(members: Iterator[bytes]) -> Iterator[bytes]:
    """Yield at least one part. A part exceeds `PAGE_SIZE` only if it has a single member."""
    part = bytearray()
    for member in members:
        if part and len(part) + len(member) > PAGE_SIZE:
            yield bytes(part)
            part.clear()
        part += member
    yield bytes(part)


def _get_page_group(patch: Head) -> tuple[int, float]:
    """Return a key that all patches of a page share: a block of versions, and an hour."""
    hour = (patch.timestamp or EPOCH).timestamp() // _PAGE_INTERVAL_SECONDS
    return (patch.version - 1) // MAX_PATCHES_PER_PAGE, hour
