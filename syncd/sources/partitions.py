"""The interface of a source that is one partition of a topic."""

from typing import Protocol, runtime_checkable

from syncd.errors import TryLater


class PartitionCountChangedError(TryLater):
    """The partition count has changed since the sources were opened. Reopen them."""

    code = "partition-count-changed"


@runtime_checkable
class SharedSource(Protocol):
    """A partition that a consumer group assigns to one of several processes."""

    def is_assigned(self) -> bool:
        """Return whether the partition is assigned to this process."""
