"""Positions in a log."""

from typing import Any, NamedTuple

SortKey = tuple[int, int]


class Position(NamedTuple):
    """The position immediately after a transaction."""

    sort_key: SortKey
    """Orders the positions of one log: the file, version or record, then the offset in it."""
    display_name: str
    """The text that commands print and that `--at` accepts."""
    fingerprint: str
    """Distinguishes different content at the same sort key."""
    patch_id: str | None
    """The id that the next `prev` header must name, if known."""
    resume_state: dict[str, Any]
    """Source-specific JSON that is required to resume here. Its "kind" is the source type."""

    @property
    def key(self) -> str:
        """The identifier of the transaction that ends here, which is stable across renames."""
        return f"{self.sort_key[0]}:{self.sort_key[1]}:{self.fingerprint}"

    def to_json(self) -> dict[str, Any]:
        """Return the stored form. Its keys are a stored format, independent of attribute names."""
        return {
            "rank": self.sort_key,
            "label": self.display_name,
            "fingerprint": self.fingerprint,
            "patch_id": self.patch_id,
            "mark": self.resume_state,
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Position":
        """Parse the result of `to_json`."""
        return cls(
            sort_key=tuple(fields["rank"]),
            display_name=fields["label"],
            fingerprint=fields["fingerprint"],
            patch_id=fields["patch_id"],
            resume_state=fields["mark"],
        )


def get_sort_key(position: Position | None) -> SortKey:
    """Return the sort key of `position`. `None`, the start of a log, sorts first."""
    return position.sort_key if position else (-(2**62), 0)


def get_position_key(position: Position | None) -> str:
    """Return the key of `position`, or "" for the start of a log."""
    return position.key if position else ""


def format_position(position: Position | None) -> str:
    """Return the display name of `position`, or "start" for `None`."""
    return position.display_name if position else "start"
