"""The interfaces between a pipeline and its transformers."""

from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from typing import NamedTuple, Protocol

from syncd.changes.base import RDFChanges
from syncd.position import Position
from syncd.terms import Row


class TransactionContext(NamedTuple):
    """The pipeline's metadata for one transaction. Unlike a header, input cannot set it."""

    is_full_state: bool = False
    """The transaction is an RDF document, which holds the full state of its subjects."""
    loading_chunk: int | None = None
    """The index of the snapshot part that it loads. Its subjects may continue in other parts."""
    finalizing_chunk: int | None = None
    """The index of the part that it finalises. It is empty, and follows the last loaded part."""
    is_format_1: bool = False
    """A writer of format 1 applied it, so its versions follow that format's rules."""
    get_time: Callable[[], int | None] | None = None
    """Returns its recorded time in milliseconds, or `None` if its versions cannot be derived."""
    has_stored_versions: bool = False
    """It rebuilds the index from a compacted log, so its versions are not derived again."""
    read_stored_rows: Callable[[], Iterable[Row]] | None = None
    """Set for one transaction of such a rebuild. Yields the quads of the store."""
    snapshot_time: datetime | None = None
    """It is verified from a compacted log, so versions up to this time cannot be derived."""
    is_change_chunk: bool = False
    """The part belongs to a large change, so it may also modify and delete existing members."""


Transformer = Callable[[RDFChanges], RDFChanges]
"""Wraps the next sink. It is called again each time the pipeline rewinds."""


class TransformerState(Protocol):
    """State that a transformer derives from the log, kept consistent with the cursor."""

    undated_count: int
    """The number of versions that took the transaction's time, having no readable date."""

    def check_format(self) -> None:
        """Raise `ConfigError` if the stored state has an unsupported format."""

    def rewind_to_position(
        self,
        position: Position | None,
        skipped_keys: Collection[str] = (),
        from_start: bool = False,
    ) -> Position | None:
        """Restore the state at `position`, or at an earlier position, and return that position.

        The pipeline replays the log from the result to `position`, and discards the output.
        `skipped_keys` has the position keys of skipped transactions. With `from_start`, the
        stored state is discarded.
        """

    def get_last_times(self) -> list[tuple[Position, int | None]]:
        """Return recent results of `get_time`. The state is valid if the store has the same."""

    def begin_transaction(self, position: Position, context: TransactionContext) -> None:
        """Start the transaction that ends at `position`. An aborted or skipped one is empty."""

    def end_transaction(self) -> None:
        """End the current transaction. This is not called if the transaction raised."""

    def flush(self) -> bool:
        """Commit the state, before a request is sent.

        Returns false if the transactions since the last flush were lost and must be replayed.
        """

    def confirm_position(self, position: Position | None) -> None:
        """Record that the lowest cursor record is at `position`, so older undo data can go."""

    def delete_state(self) -> None:
        """Delete the stored state."""

    def close(self) -> None:
        """Release files and locks until the next `rewind_to_position`."""
