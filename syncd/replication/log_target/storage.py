"""The interface between `PatchLogTarget` and the log that it appends to."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping
from itertools import accumulate
from typing import Protocol

from syncd import terms
from syncd.filesystem.external_sort import ExternalSorter, decode_row, select_last_tags
from syncd.formats.transactions import Transaction
from syncd.log_store.patches import STATE_HEADER_PREFIX, Head, NewPatch, format_state_header_name
from syncd.terms import Row

PatchBuilder = Callable[[Head], list[NewPatch]]
"""Returns the patches that follow a head, or none to cancel. It may be called repeatedly."""


class LogState:
    """The last term of each state header. A key has the form GROUP-SLOT; "" deletes its value."""

    def __init__(self) -> None:
        self._groups: defaultdict[str, dict[str, str]] = defaultdict(dict)

    def apply_headers(self, headers: Mapping[str, str]) -> None:
        """Record the terms of state `headers`, given by header name."""
        for name, term in headers.items():
            group, _, slot = name.rpartition("-")
            if term == '""':
                self._groups[group].pop(slot, None)
            else:
                self._groups[group][slot] = term

    def apply_patch(self, patch: NewPatch) -> None:
        """Record the state of `patch`."""
        self.apply_headers(
            {format_state_header_name(k): terms.format_literal(v) for k, v in patch.state.items()}
        )

    def get_group(self, group: str) -> Mapping[str, str]:
        """Return the terms of `group` by slot."""
        return self._groups.get(format_state_header_name(group), {})

    def list_groups(self) -> list[str]:
        """Return the name of each group."""
        return [name.removeprefix(STATE_HEADER_PREFIX) for name in self._groups]

    def export_values(self) -> dict[str, str]:
        """Return all values in the form of `NewPatch.state`."""
        return {
            f"{group}-{slot}": terms.parse_literal(term).lexical
            for group in self.list_groups()
            for slot, term in self.get_group(group).items()
        }

    def exceeds_size(self, limit: int) -> bool:
        """Return whether the terms have more than `limit` characters in total."""
        sizes = (len(term) for group in self._groups.values() for term in group.values())
        return any(size > limit for size in accumulate(sizes))


class PatchStorage(Protocol):
    """A log of patches with state headers."""

    name: str
    """The location, without secrets."""
    state: LogState
    """The state as of the last `refresh_state` or `append_patches`."""

    def exists(self) -> bool:
        """Return false if the log is yet to be created."""

    def create_log(self) -> None:
        """Create the log if it does not exist, or raise if that is not allowed."""

    def refresh_state(self) -> None:
        """Bring `state` up to the head."""

    def may_have_lost_cursors(self) -> bool:
        """Return whether retention may have deleted cursors, as of the last `refresh_state`."""

    def check_complete(self) -> None:
        """Raise `DataError` unless `read_transactions` yields all of the log's data."""

    def check_writable(self) -> None:
        """Raise unless this process may append. Nothing is appended."""

    def contains_patch(self, patch_id: str) -> bool:
        """Return whether a retained patch is known to have the UUID `patch_id`."""

    def append_patches(self, build_patches: PatchBuilder) -> bool:
        """Refresh `state`, and append the result of `build_patches` with no write in between.

        Returns whether it appended. After a crash, the log may hold only the first few patches.
        """

    def read_transactions(self) -> Iterator[Transaction]:
        """Yield the retained transactions, from the oldest to the head."""

    def close(self) -> None:
        """Release files and connections. The next use opens them again."""


def read_final_lines(
    storage: PatchStorage, is_selected: Callable[[Row], bool] = lambda row: True
) -> Iterator[str]:
    """Yield the sorted quad lines of the selected quads that remain at the head of `storage`."""
    with ExternalSorter() as lines:
        rows = (
            row
            for transaction in storage.read_transactions()
            if not transaction.aborted
            for row in filter(is_selected, transaction.rows)
        )
        lines.extend(
            f"{g}\t{s}\t{p}\t{o}\t{number:012x}{op}" for number, (op, s, p, o, g) in enumerate(rows)
        )
        yield from (line for line, tag in select_last_tags(lines) if tag[-1] == "A")


def read_final_rows(
    storage: PatchStorage, is_selected: Callable[[Row], bool] = lambda row: True
) -> Generator[Row, None, None]:
    """Like `read_final_lines`, but yield a row that adds each quad."""
    return (decode_row("A", line) for line in read_final_lines(storage, is_selected))
