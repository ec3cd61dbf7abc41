"""The metadata file, which identifies a log and commits each compaction."""

import json
import os
from dataclasses import asdict, dataclass, field
from datetime import datetime
from uuid import UUID

from syncd.errors import ConfigError
from syncd.filesystem.atomic_write import replace_file_atomically
from syncd.log_store.detection import METADATA_FILE_NAME
from syncd.log_store.errors import build_corruption_error
from syncd.log_store.patches import Head

FORMAT_VERSION = 1


@dataclass(frozen=True)
class SnapshotInfo:
    """Describes the snapshot of the versions up to `Metadata.base`."""

    part_offsets: list[int]
    """The offset of each part in the snapshot file, followed by the file's size."""
    quad_count: int
    has_unmatched_deletes: bool
    """A compacted patch deleted a quad that the log had not added: its data may predate it."""
    state: dict[str, str] = field(default_factory=dict)
    """The last term of each state header in the compacted patches."""
    latest_version_count: int | None = None
    """The number of versions in the file of latest versions; `None` if they were not retained."""

    @property
    def part_count(self) -> int:
        """The number of parts in the snapshot."""
        return len(self.part_offsets) - 1


@dataclass(frozen=True)
class Metadata:
    """The content of the metadata file."""

    id: str
    """The log's UUID."""
    uri: str | None = None
    """The URI by which RDF Delta clients may look the log up."""
    base: Head = Head()  # noqa: RUF009 - immutable
    """The version that precedes the oldest retained patch."""
    snapshot: SnapshotInfo | None = None


def parse_metadata(content: bytes, path: str) -> Metadata:
    """Parse the metadata file `path`, and refuse a newer format."""
    try:
        fields = json.loads(content)
        if fields["format"] > FORMAT_VERSION:
            raise ConfigError(
                f"the log has format {fields['format']}, and this version of syncd supports "
                f"formats up to {FORMAT_VERSION}",
                code="log-format-unsupported",
                where=path,
                hint="Upgrade syncd. The log has not been modified.",
            )
        base, snapshot = fields["base"], fields["snapshot"]
        timestamp = base["timestamp"] and datetime.fromisoformat(base["timestamp"])
        return Metadata(
            str(UUID(fields["id"])),
            fields["uri"],
            Head(int(base["version"]), base["id"], timestamp),
            snapshot and SnapshotInfo(**snapshot),
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise build_corruption_error(f"invalid metadata: {error!r}", path) from None


def write_metadata(directory: str, metadata: Metadata) -> None:
    """Replace the metadata file atomically and durably."""
    fields = {"format": FORMAT_VERSION, **asdict(metadata), "base": metadata.base._asdict()}
    with replace_file_atomically(os.path.join(directory, METADATA_FILE_NAME)) as output:
        output.write(json.dumps(fields, indent=2, default=datetime.isoformat).encode() + b"\n")
