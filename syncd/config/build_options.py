"""`BuildOptions`: how one command or call uses a pipeline."""

from collections.abc import Callable
from dataclasses import dataclass

from syncd.sources.points import Point


@dataclass(frozen=True)
class BuildOptions:
    """The options of one run, as opposed to a pipeline's settings."""

    creates_store: bool = False
    following: bool = False
    no_cursor: bool = False
    accept_change: bool = False
    read_only: bool = False
    """The state directory is not modified."""
    print_updates: Callable[[str], None] | None = None
    """For a dry run: it receives the updates instead of the store."""
    until: Point | None = None
    """Later transactions are not applied."""
    force: bool = False
    """A capture may exceed `max-shrink`."""
    adopt_target: bool = False
    """A new relay log starts from the target's content."""

    @property
    def is_read_only(self) -> bool:
        """Whether the state directory must not be modified."""
        return self.read_only or self.print_updates is not None

    @property
    def may_create_target(self) -> bool:
        """Whether a missing embedded store or log directory may be created."""
        return self.creates_store and not self.print_updates
