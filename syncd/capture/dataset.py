"""`DatasetCapturer`: captures a state source as its difference from the relay log."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import Any

from syncd.capture.base import BOOKKEEPING_GRAPH, Capture, CaptureContext, Capturer
from syncd.diff.quad_diff import QuadDiff
from syncd.filesystem.external_sort import ExternalSorter, split_line_batches
from syncd.formats.patch_events import ParseFailure
from syncd.transforms.graph_mapping import GraphMapping

_PROGRESS_INTERVAL_LINES = 10_000


@dataclass(frozen=True)
class DatasetOptions:
    """The settings that determine which quads a state source gives."""

    state_graphs: tuple[str, ...]
    """As term text. They are never copied."""
    graphs: GraphMapping = field(default_factory=GraphMapping)
    """Only its selection applies here. The pipeline renames graphs."""
    ignore_bad_tuples: bool = False
    fingerprint: str = ""
    """Changes with any setting that could give other quads for an unchanged source."""
    merged_graphs: Mapping[str, str] = field(default_factory=dict)
    """Maps graphs that share a target graph to one of them. See `find_merged_graphs`."""
    label_salt: str = "0"
    """Distinguishes this pipeline's blank node labels from those of other mirrors."""

    def build_graph_filter(self) -> Callable[[str], bool]:
        """Return a function that tells whether a graph, as term text, is captured."""
        excluded = {*self.state_graphs, BOOKKEEPING_GRAPH}
        return lru_cache(4096)(
            lambda graph: graph not in excluded and self.graphs.map_graph(graph) is not None
        )


@dataclass
class DatasetState:
    """The result of reading a state source."""

    lines: ExternalSorter
    validator: Any
    """JSON by which the next read can tell that the source is unchanged, such as an ETag."""
    rejected_rows: list[ParseFailure] = field(default_factory=list)


class DatasetCapturer(ABC):
    """A `Capturer` for a source that can only be read whole."""

    source_type: str
    poll_seconds: float | None = None

    def __init__(self, location: str, options: DatasetOptions) -> None:
        self.location = location
        self.options = options

    @abstractmethod
    def check_access(self) -> None:
        """Raise if the source does not exist or is unreachable."""

    @abstractmethod
    def read_state(self, state: DatasetState, context: CaptureContext) -> bool:
        """Fill `state` with all quads, or raise. Return false if its validator is still valid."""

    @abstractmethod
    def close(self) -> None:
        """Release connections and files."""

    def capture_changes(self, context: CaptureContext) -> Iterator[Capture]:
        """Yield the difference from the relay log, unless the source is known to be unchanged."""
        stored = json.loads(context.checkpoint or "{}")
        is_comparable = (
            stored.get("settings") == self.options.fingerprint and not context.ignores_validator
        )
        with ExternalSorter() as lines, create_difference(self.options.label_salt) as difference:
            state = DatasetState(lines, stored["validator"] if is_comparable else None)
            is_read = self.read_state(state, context)
            fields = {"settings": self.options.fingerprint, "validator": state.validator}
            if not is_read:
                if fields != stored:
                    yield Capture((), json.dumps(fields))
                return
            if self.options.merged_graphs:
                _merge_graphs(lines, self.options.merged_graphs)
            new_lines = report_line_progress(lines, "quads compared", context)
            # The pipeline drops deletes in a deselected graph, so its quads stay in the relay log.
            old_lines = _select_graphs(context.read_lines(), self.options.build_graph_filter())
            difference.compare_quads(old_lines, new_lines, is_sorted=True)
            context.check_shrink(difference.old_count, difference.new_count)
            lines.close()
            yield Capture(
                difference.generate_rows(),
                json.dumps(fields),
                rejected_rows=state.rejected_rows,
                is_sorted=True,
            )


def create_difference(label_salt: str) -> QuadDiff:
    """Return a comparison with a relay log. Without `label_salt`, blank nodes match by label."""
    return QuadDiff(keep_old_labels=True, match_by_label=not label_salt, label_salt=label_salt)


def _select_graphs(
    sorted_lines: Iterable[str], is_selected: Callable[[str], bool]
) -> Iterator[str]:
    def filter_batch(lines: list[str]) -> list[str]:
        first_graph, last_graph = (line.partition("\t")[0] for line in (lines[0], lines[-1]))
        if first_graph == last_graph:
            return lines if is_selected(first_graph) else []
        return [line for line in lines if is_selected(line.partition("\t")[0])]

    return chain.from_iterable(map(filter_batch, split_line_batches(sorted_lines)))


def get_label_salt(capturer: Capturer) -> str:
    """Return the salt of the blank node labels, or "" if `capturer` assigns its own labels."""
    return capturer.options.label_salt if isinstance(capturer, DatasetCapturer) else ""


def find_merged_graphs(graphs: GraphMapping, default_graph: str) -> dict[str, str]:
    """Map each graph to the lowest one that has the same target graph, if that is another.

    Such graphs are captured as one, so a triple is deleted only when none of them contains it.
    `default_graph` is the term text of the `default-graph` setting, or "".
    """
    first_graphs: dict[str, str] = {}
    merged_graphs = {}
    for graph in sorted({"", default_graph, *graphs.list_rename_graphs()}):
        if (target := graphs.map_graph(graph)) is not None:
            first_graph = first_graphs.setdefault(target or default_graph, graph)
            if first_graph != graph:
                merged_graphs[graph] = first_graph
    return merged_graphs


def _merge_graphs(lines: ExternalSorter, merged_graphs: Mapping[str, str]) -> None:
    with ExternalSorter() as merged_lines:
        for line in lines:
            graph, _, triple = line.partition("\t")
            merged_lines.add(f"{merged_graphs.get(graph, graph)}\t{triple}")
        lines.close()
        lines.extend(merged_lines)


def report_line_progress(lines: Iterable[str], unit: str, context: CaptureContext) -> Iterator[str]:
    """Yield `lines`, and report their count as `unit`."""
    line_count = 0
    for batch in split_line_batches(lines):
        yield from batch
        line_count += len(batch)
        if line_count % _PROGRESS_INTERVAL_LINES < len(batch):
            context.report_progress(unit, line_count, None)
    context.report_progress(unit, line_count, None)
