"""What `VersionedSource` needs of a log: an RDF Delta server, `syncd serve`, or a log directory."""

import re
from collections.abc import Generator, Iterable
from typing import NamedTuple, Protocol

from syncd.errors import Unavailable, Waiting

_UUID = re.compile(r"(?:urn:uuid:|uuid:|id:)?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})", re.I)

PatchStream = Generator[Iterable[bytes], None, None]
"""Patches, each as chunks that must be read before the next patch is requested."""


class VersionNotServed(Unavailable):
    """The server responds, but not with the patch of a version that it lists."""

    code = "delta-version-not-served"


class VersionNotFound(Waiting):
    """The server responds with 404 for a version that it lists."""

    code = "delta-version-not-found"


class CompactedDuringRead(Unavailable):
    """A compaction has outdated the `LogInfo`. The next read describes the log again."""

    code = "log-compacted-during-read"

    def __init__(self, location: str) -> None:
        super().__init__("the log was compacted while it was being read", where=location)


class SnapshotDescription(NamedTuple):
    """The snapshot that replaces the versions before `LogInfo.oldest_version`."""

    patch_id: str
    """The id of the last version in it."""
    timestamp: str
    """The time of that version, in ISO 8601."""
    part_count: int
    has_unmatched_deletes: bool


class LogInfo(NamedTuple):
    """The range of versions that a log holds."""

    id: str
    oldest_version: int
    head_version: int
    head_id: str
    has_extensions: bool = False
    """syncd stores the log, so it offers ranges and `wait_for_change`."""
    snapshot: SnapshotDescription | None = None


class LogClient(Protocol):
    """Reads one log of numbered patches."""

    location: str
    """The URL without secrets, or the directory."""

    def describe_log(self) -> LogInfo:
        """Return the log's current range of versions."""

    def fetch_patches(self, log: LogInfo, first: int, last: int) -> PatchStream:
        """Yield the versions from `first` to `last`."""

    def fetch_snapshot(self, log: LogInfo, first_part: int) -> PatchStream:
        """Yield the parts of `log.snapshot` from `first_part` on."""

    def wait_for_change(self, log: LogInfo) -> LogInfo:
        """Describe the log once its head differs from that in `log`, or after a timeout."""

    def close(self) -> None:
        """Release connections and files."""


def parse_uuid(text: str) -> str | None:
    """Return the bare, lower-case UUID in any of Delta's forms of an id, or `None`."""
    match = _UUID.fullmatch(text)
    return match[1].lower() if match else None
