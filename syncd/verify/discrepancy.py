"""The differences between a store and its log."""

from enum import StrEnum
from typing import NamedTuple

from syncd.terms import Row


class DiscrepancyKind(StrEnum):
    """How a quad differs between the store and the log."""

    MISSING = "missing"
    DELETED = "deleted"
    """The log deleted it, and the store has it."""
    UNKNOWN = "unknown"
    """The store has it, and it does not occur in the log."""


class Discrepancy(NamedTuple):
    """One quad that differs. Instances sort by graph, then by kind."""

    g: str
    kind: DiscrepancyKind
    s: str
    p: str
    o: str
    log: int = 0
    """The index of the log that last changed it, among those that share the store."""
    retained_objects: tuple[str, ...] = ()
    """Expected objects that the store may also remove when this one is deleted."""

    @classmethod
    def from_line(cls, kind: DiscrepancyKind, line: str, log: int = 0) -> "Discrepancy":
        """Return the discrepancy for the quad line `line`."""
        g, s, p, o = line.split("\t")
        return cls(g, kind, s, p, o, log)

    @classmethod
    def from_text(cls, text: str) -> "Discrepancy":
        """Parse the value of the `text` property."""
        g, kind, s, p, o, log, *retained_objects = text.split("\t")
        return cls(g, DiscrepancyKind(kind), s, p, o, int(log), tuple(retained_objects))

    @property
    def text(self) -> str:
        """The serialization, as one sortable line."""
        return "\t".join((*self[:5], str(self.log), *self.retained_objects))

    @property
    def line(self) -> str:
        """The quad line."""
        return f"{self.g}\t{self.s}\t{self.p}\t{self.o}"

    @property
    def row(self) -> Row:
        """The row that repairs the discrepancy."""
        return (
            "A" if self.kind is DiscrepancyKind.MISSING else "D",
            self.s,
            self.p,
            self.o,
            self.g,
        )
