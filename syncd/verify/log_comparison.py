"""Compares a replayed source with the quads that a target log yields at its head."""

from collections.abc import Iterable, Iterator

from syncd.diff.quad_history import Change, is_addition
from syncd.filesystem.external_sort import align_lines, select_last_tags
from syncd.replication.log_target.storage import PatchStorage, read_final_lines
from syncd.verify.discrepancy import Discrepancy, DiscrepancyKind


class LogComparison:
    """Merge-joins a sorted history with the quads of `storage`, which preserves every term."""

    def __init__(self, storage: PatchStorage) -> None:
        self.quads = 0
        """The number of quads that the replayed source contains."""
        self._storage = storage

    def find_discrepancies(self, history: Iterable[str]) -> Iterator[Discrepancy]:
        """Yield the discrepancies between the tagged lines `history` and the target."""
        self._storage.check_complete()
        stored_lines = read_final_lines(self._storage)
        for line, tag, is_stored in align_lines(select_last_tags(history), stored_lines):
            if tag is None:
                yield Discrepancy.from_line(DiscrepancyKind.UNKNOWN, line)
                continue
            self.quads += (is_added := is_addition(tag))
            if is_added != is_stored:
                kind = DiscrepancyKind.MISSING if is_added else DiscrepancyKind.DELETED
                yield Discrepancy.from_line(kind, line, Change.from_tag(tag).log)
