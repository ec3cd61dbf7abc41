"""Failover for a partition, which a consumer group assigns to one daemon among several."""

from collections.abc import Callable
from typing import Any

from syncd.replication.cursor_record import CursorRecord
from syncd.replication.standby import Standby


class SharedStandby(Standby):
    """Is the active writer while the partition is assigned to this daemon.

    The assignment is only a preference. A lagging partition is taken over like
    any log, since its assignee may be blocked, or write to another store.
    """

    def __init__(self, is_assigned: Callable[[], bool], **timing: Any) -> None:
        super().__init__(**timing)
        self._is_assigned = is_assigned
        self._was_assigned = True

    def should_wait(self, records: list[CursorRecord], is_lagging: Callable[[], bool]) -> bool:
        """Return false if the partition is assigned; otherwise behave as `Standby`."""
        is_assigned = self._is_assigned()
        if is_assigned != self._was_assigned:
            self._was_assigned, self.active, self._lagging_since = (
                is_assigned,
                not is_assigned,
                None,
            )
        return not is_assigned and super().should_wait(records, is_lagging)
