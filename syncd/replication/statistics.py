"""Counters of the work that a pipeline has committed."""

from dataclasses import dataclass

from syncd.replication.batch import Batch


@dataclass
class SyncStatistics:
    """Totals over all confirmed batches."""

    transactions: int = 0
    added: int = 0
    deleted: int = 0
    aborted: int = 0
    skipped: int = 0
    bad_rows: int = 0
    state_rows: int = 0
    """Rows for the state graph, which are dropped."""
    lossy_values: int = 0
    """Added values that the store has altered, as `allow-lossy-values` permits."""
    batches: int = 0

    def to_json(self) -> dict[str, int]:
        """Return the counters under the keys that `sync --json` and the metrics use."""
        return {
            "transactions": self.transactions,
            "added": self.added,
            "deleted": self.deleted,
            "aborted": self.aborted,
            "skipped": self.skipped,
            "bad_rows": self.bad_rows,
            "state_rows": self.state_rows,
            "lossy_values": self.lossy_values,
            "batches": self.batches,
        }

    def count_batch(self, batch: Batch) -> None:
        """Add a confirmed `batch` to the totals."""
        self.batches += 1
        self.lossy_values += batch.lossy_value_count
        self.added += len(batch.changes.inserts)
        self.deleted += len(batch.changes.deletes)
        for entry in batch.entries:
            self.bad_rows += entry.bad_row_count
            self.state_rows += entry.state_row_count
            if entry.skip and not entry.skip.rows_only:
                self.skipped += 1
            elif entry.is_aborted:
                self.aborted += 1
            elif entry.is_transaction:
                self.transactions += 1
