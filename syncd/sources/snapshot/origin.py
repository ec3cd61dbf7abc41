"""The stored description of where a replica started."""

from typing import Any, NamedTuple

from syncd.position import Position


class ReplicaOrigin(NamedTuple):
    """The snapshot and start position of a replica, which every cursor record stores."""

    start_at: str | None = None
    """The configured value."""
    start: dict[str, Any] | None = None
    """The position that `start_at` resolved to when the cursor was created."""
    snapshot: bool = False
    labels: str | None = None
    """The `labels` setting, recorded at the first labelled blank node."""
    chunks: int | None = None
    """Set, with the fingerprint, once the whole dump has been read."""
    fingerprint: str = ""

    @property
    def position(self) -> Position | None:
        """The parsed `start`."""
        return Position.from_json(self.start) if self.start else None

    def to_json(self) -> dict[str, Any]:
        """Return the `origin` object of a cursor record."""
        return {
            "start_at": self.start_at,
            "start": self.start,
            "snapshot": self.snapshot,
            "labels": self.labels,
            "chunks": self.chunks,
            "fingerprint": self.fingerprint,
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any] | None) -> "ReplicaOrigin":
        """Parse the result of `to_json`. `None` means the start of the log, with no snapshot."""
        if not fields:
            return cls()
        return cls(
            start_at=fields["start_at"],
            start=fields["start"],
            snapshot=fields["snapshot"],
            labels=fields["labels"],
            chunks=fields["chunks"],
            fingerprint=fields["fingerprint"],
        )
