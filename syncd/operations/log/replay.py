"""Derives a log's data at a point, and the net patch between two points, by an external sort."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

from syncd.changes.base import RDFChanges
from syncd.diff.quad_history import RowCollector
from syncd.diff.value_history import RowHistory, ValueHistory
from syncd.errors import DataError, UsageError, truncate_text
from syncd.filesystem.external_sort import (
    ExternalSorter,
    decode_row,
    map_last_tags,
    merge_lines,
    split_batches,
)
from syncd.formats.rdf.nquads_writer import format_nquads_line
from syncd.log_store.patches import STATE_HEADER_PREFIX
from syncd.operations.formatting import format_count
from syncd.position import Position, SortKey, format_position, get_sort_key
from syncd.replication.transaction_reader import TransactionReader
from syncd.sources.base import PatchSource
from syncd.sources.delta.snapshot import is_in_snapshot
from syncd.sources.points import Point, locate_point
from syncd.sources.snapshot.source import Phase
from syncd.terms import Row
from syncd.terms.literal_values import LiteralMerging

_BEFORE_RANGE, _IN_RANGE = "0", "1"
_ROW_BATCH_SIZE = 4096
_TDB2_MERGING = LiteralMerging.WITHIN_DATATYPE


@dataclass(slots=True)
class _ValueStates:
    """The quad lines of one value, or a batch of lines that do not affect each other."""

    before: set[str] = field(default_factory=set)
    after: set[str] = field(default_factory=set)
    unmatched_deletes: dict[str, str] = field(default_factory=dict)
    """Each quad whose first row is a delete, with `_BEFORE_RANGE` or `_IN_RANGE`."""
    ambiguous_delete: str | None = None
    """A quad that was deleted while only another form of its value was present."""
    is_one_value: bool = True


@dataclass
class NetPatch:
    """The quads to delete and to add, on disk until the context that yielded the patch exits."""

    deleted_lines: ExternalSorter
    added_lines: ExternalSorter
    deleted: int = 0
    added: int = 0

    def read_rows(self) -> Iterator[Row]:
        """Yield the deletes first, since a store may match a literal by its value."""
        for operation, lines in (("D", self.deleted_lines), ("A", self.added_lines)):
            yield from (decode_row(operation, line) for line in lines)

    def send_to_sink(self, sink: RDFChanges) -> None:
        """Send the patch to `sink` as one transaction."""
        sink.txn_begin()
        for rows in split_batches(self.read_rows(), _ROW_BATCH_SIZE):
            sink.rows(rows)
        sink.txn_commit()


@dataclass
class LogReplay:
    """Replays `source`. `reader` reads it too, after any dump of the data at `start_at`."""

    source: PatchSource
    reader: TransactionReader
    start_at: str | None = None
    has_known_start: bool = False
    """The data before the first patch is known: it is the dump, or is declared to be empty."""
    literal_equality: Literal["term", "value"] | None = None
    """What a delete matches. `None` is "term", but refuses to undo a delete where that matters."""
    unmatched_delete_count: int = field(default=0, init=False)
    """The number of quads that the last export deleted without having added them."""
    is_pipeline_target: bool = field(default=False, init=False)
    """Whether a pipeline wrote a transaction between the points of the last patch."""

    def locate_point(self, point: Point) -> Position | None:
        """Return the position of `point`, which must not precede `start_at`."""
        start_key = _get_replay_key(self.source.locate_position(self.start_at or "start"))
        position = locate_point(self.reader.source if point.time else self.source, point)
        if point.time and self.start_at and _get_replay_key(position) == start_key:
            position = locate_point(self.source, point)  # The time may precede `start_at`.
        if _get_replay_key(position) < start_key:
            raise _build_not_retained_error(point.text, f"start-at, which is {self.start_at}")
        return position

    def export_quads(self, position: Position | None) -> Iterator[str]:
        """Yield the N-Quads line of each quad that is present at `position`."""
        self.unmatched_delete_count = 0

        def list_present_lines(states: _ValueStates) -> list[str]:
            if not self.has_known_start:
                self.unmatched_delete_count += len(states.unmatched_deletes)
            return sorted(states.after)

        with ExternalSorter() as sorter, ExternalSorter() as value_lines:
            history = self._sort_rows(sorter, position, position)
            for states in map(self._replay_value, history.read_value_histories()):
                value_lines.extend(list_present_lines(states))
            batches = map(list_present_lines, map(_replay_quads, history.read_quad_histories()))
            yield from map(_format_quad, merge_lines(value_lines, chain.from_iterable(batches)))

    @contextmanager
    def compute_patch(self, old: Position | None, new: Position | None) -> Iterator[NetPatch]:
        """Yield the patch that turns the data at `old` into the data at `new`."""
        is_backward = _get_replay_key(new) < _get_replay_key(old)
        unknown_count, first_unknown = 0, ""
        with ExternalSorter() as deleted_lines, ExternalSorter() as added_lines:
            patch = NetPatch(deleted_lines, added_lines)
            for value in self._replay_range(old, new, is_backward):
                # These quads may predate the log, so their earlier state is unknown.
                unknown_lines = {
                    line
                    for line, range_tag in value.unmatched_deletes.items()
                    if range_tag == _IN_RANGE and not self.has_known_start
                }
                if not is_backward:
                    old_lines, new_lines = value.before | (unknown_lines - value.after), value.after
                elif value.ambiguous_delete and not self.literal_equality:
                    raise _build_ambiguous_delete_error(value.ambiguous_delete)
                else:
                    old_lines, new_lines = value.after, value.before
                    unknown_count += len(unknown_lines)
                    first_unknown = first_unknown or min(unknown_lines, default="")
                deletes, adds = old_lines - new_lines, new_lines - old_lines
                if deletes and value.is_one_value and self.literal_equality == "value":
                    adds = new_lines  # The deletes remove every form.
                deleted_lines.extend([*deletes])
                added_lines.extend([*adds])
                patch.deleted += len(deletes)
                patch.added += len(adds)
            if unknown_count:
                raise _build_unknown_start_error(unknown_count, first_unknown, new)
            yield patch

    def _replay_range(
        self, old: Position | None, new: Position | None, is_backward: bool
    ) -> Iterator[_ValueStates]:
        """Yield the states at the earlier and the later point, of all that may differ."""
        first, last = (new, old) if is_backward else (old, new)
        with ExternalSorter() as sorter:
            may_undo_values = is_backward and self.literal_equality == "value"
            history = self._sort_rows(sorter, first, last, may_undo_values)
            yield from map(self._replay_value, history.read_value_histories())
            for tagged_lines in history.read_quad_histories():
                if _IN_RANGE in [line[-2] for line in tagged_lines]:
                    yield _replay_quads(tagged_lines)

    def _replay_value(self, history: ValueHistory) -> _ValueStates:
        matches_values = self.literal_equality == "value"
        value, known_lines = _ValueStates(), set[str]()
        for operation, line, range_tag in history:
            if operation == "A":
                value.after.add(line)
            else:
                if not (known_lines if matches_values else line in known_lines):
                    value.unmatched_deletes[line] = range_tag
                if value.after and line not in value.after:
                    value.ambiguous_delete = line
                value.after -= value.after if matches_values else {line}
            known_lines.add(line)
            if range_tag == _BEFORE_RANGE:
                value.before = value.after.copy()
        return value

    def _sort_rows(
        self,
        sorter: ExternalSorter,
        first: Position | None,
        last: Position | None,
        may_undo_values: bool = False,
    ) -> RowHistory:
        history = RowHistory(sorter, _TDB2_MERGING)
        collector, first_key = RowCollector(), _get_replay_key(first)
        previous, snapshot_end_key = None, first_key
        self.is_pipeline_target = False
        for entry in self.reader.replay_transactions(collector, None, {}, _get_replay_key(last)):
            position = entry.position
            if is_in_snapshot(previous) and not is_in_snapshot(position):
                snapshot_end_key = get_sort_key(position)
            previous, rows = position, collector.take_rows()
            range_tag = _IN_RANGE if get_sort_key(position) > first_key else _BEFORE_RANGE
            history.add_rows(rows, range_tag, may_undo_values and range_tag == _IN_RANGE)
            self.is_pipeline_target |= range_tag == _IN_RANGE and any(
                name.startswith(STATE_HEADER_PREFIX) for name in entry.headers
            )
        # A compaction may also have run since the positions were located.
        if is_in_snapshot(previous) or first_key < snapshot_end_key:
            raise _build_not_retained_error(format_position(first), "the log's snapshot")
        return history


def _replay_quads(tagged_lines: list[str]) -> _ValueStates:
    """Return the states of a batch from `RowHistory.read_quad_histories`."""
    states = _ValueStates(after=_find_present_lines(tagged_lines), is_one_value=False)
    earlier_lines = [line for line in tagged_lines if line[-2] == _BEFORE_RANGE]
    is_unchanged = len(earlier_lines) == len(tagged_lines)
    states.before = states.after if is_unchanged else _find_present_lines(earlier_lines)
    if "D" in [line[-1] for line in tagged_lines]:
        first_tags = map_last_tags(tagged_lines[::-1]).items()
        states.unmatched_deletes = {line: tag[-2] for line, tag in first_tags if tag[-1] == "D"}
    return states


def _find_present_lines(tagged_lines: list[str]) -> set[str]:
    return {line for line, tag in map_last_tags(tagged_lines).items() if tag[-1] == "A"}


def _get_replay_key(position: Position | None) -> SortKey:
    """Return the sort key of `position`. The start of the log sorts after any dump."""
    return max(get_sort_key(position), (Phase.LOADED, 0))


def _format_quad(line: str) -> str:
    return format_nquads_line(*decode_row("A", line)[1:])


def _build_not_retained_error(point_text: str, limit: str) -> UsageError:
    return UsageError(
        f"{point_text} precedes {limit}, so the data at that point is unknown",
        code="point-not-retained",
        hint="Specify a later point.",
    )


def _build_unknown_start_error(count: int, line: str, position: Position | None) -> DataError:
    return DataError(
        f"after {format_position(position)}, the log deletes {format_count(count, 'quad')} that "
        "it never added, so the data may predate the log",
        code="log-younger-than-data",
        where=truncate_text(_format_quad(line).strip(), 300),
        hint="Add --snapshot FILE, a dump of the data from when the log began. For a later "
        "dump, which a compacted log requires, also add --start-at POSITION.\n"
        "If the dataset was empty when the log began, add --assume-empty-start.",
    )


def _build_ambiguous_delete_error(line: str) -> DataError:
    return DataError(
        "the log deletes a literal in another lexical form than it added, so the result depends on "
        "the primary's literal-equality",
        code="literal-equality-unknown",
        where=truncate_text(_format_quad(line).strip(), 300),
        hint="If the primary stores numbers and dates by value, as TDB2 does, add "
        "--literal-equality value.\nOtherwise add --literal-equality term.",
    )
