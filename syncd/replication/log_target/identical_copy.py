"""Copies a log of numbered patches so that each patch keeps its version number and id."""

from collections.abc import Callable, Iterator

from syncd.errors import DataError
from syncd.formats.transactions import Transaction
from syncd.log_store.patches import Head
from syncd.position import Position
from syncd.remedies import SeekCursor
from syncd.replication.batch import Batch
from syncd.replication.log_target.storage import PatchStorage
from syncd.sources.base import Lag, LogEntry, PatchSource, Subscription, normalize_patch_id
from syncd.sources.delta.protocol import parse_uuid
from syncd.sources.delta.source import VersionedSource


class WholePatchSource(PatchSource):
    """Reads each patch of `inner` as one transaction, so that it stays one version."""

    def __init__(self, inner: VersionedSource) -> None:
        self._inner = inner

    def check_access(self) -> None:
        """Check the wrapped source."""
        self._inner.check_access()

    def read_entries(self, after: Position | None) -> Iterator[LogEntry]:
        """Yield one entry for each patch, at the position of the patch's end."""
        transactions: list[Transaction] = []
        for entry in self._inner.read_entries(after):
            assert entry.position
            version, offset = entry.position.sort_key
            transactions.append(entry.transaction)
            if version < 0 or not offset:  # The parts of a snapshot have negative versions.
                yield entry._replace(transaction=_merge_transactions(transactions))
                transactions = []

    def locate_position(
        self, label: str, known_position: Position | None = None
    ) -> Position | None:
        """Return the wrapped source's position named `label`."""
        return self._inner.locate_position(label, known_position)

    def measure_lag(self, after: Position | None) -> Lag:
        """Return the wrapped source's lag."""
        return self._inner.measure_lag(after)

    def subscribe_to_changes(self, on_change: Callable[[], None]) -> Subscription:
        """Subscribe to the wrapped source."""
        return self._inner.subscribe_to_changes(on_change)

    def close(self) -> None:
        """Close the wrapped source."""
        self._inner.close()


def list_copied_ids(batch: Batch, head: Head, storage: PatchStorage) -> list[str | None] | None:
    """Return the source's id of each entry, or `None` unless `batch` continues a copy at `head`.

    Raises `DataError` if `storage` already has the batch's first patch.
    """
    positions = [entry.position for entry in batch.entries if entry.position]
    id_terms = [entry.headers.get("id") for entry in batch.entries]
    patch_ids = [
        parse_uuid(normalize_patch_id(term) if term else position.patch_id or "")
        for term, position in zip(id_terms, positions, strict=True)
    ]
    if patch_ids[0] and storage.contains_patch(patch_ids[0]):
        raise DataError(
            f"the target already contains the patch {patch_ids[0]}, version "
            f"{positions[0].display_name} of the source: it is the same log, or a copy of it",
            code="patch-already-in-target",
            where=storage.name,
            hint="Specify another target.",
            remedies=[SeekCursor(purpose="If it is a copy, to continue after its last version")],
        )
    previous_id = batch.start and batch.start.patch_id
    is_aligned = all(
        position.sort_key == (version, 0)
        for version, position in enumerate(positions, head.version + 1)
    )
    return patch_ids if is_aligned and previous_id in (None, head.id) else None


def _merge_transactions(transactions: list[Transaction]) -> Transaction:
    if len(transactions) == 1:
        return transactions[0]
    merged = Transaction(transactions[0].line, transactions[0].headers, end=transactions[-1].end)
    for transaction in transactions:
        merged.structural_error = merged.structural_error or transaction.structural_error
        if not transaction.aborted:
            merged.rows += transaction.rows
            merged.prefixes += transaction.prefixes
            merged.bad_rows += transaction.bad_rows
    return merged
