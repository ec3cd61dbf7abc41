"""The graph mappings under which a relay log has been applied, which outlive `reset`."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from syncd import terms
from syncd.errors import DataError
from syncd.filesystem.atomic_write import make_directory, replace_file_atomically
from syncd.log_store.errors import translate_storage_errors
from syncd.remedies import RunCommand, SetOption
from syncd.transforms.graph_mapping import GraphMapping

_FILE_NAME = "graph-mappings.json"
_MAPPING_KEYS = ("default-graph", "graphs")
_MAX_LISTED_GRAPHS = 20


def map_graphs(settings: dict[str, Any], source_graphs: Iterable[str]) -> set[str]:
    """Return the target's graphs for `source_graphs`, under a cursor record's `settings`."""
    mapping, default_iri = GraphMapping(**settings.get("graphs", {})), settings.get("default-graph")
    default_graph = terms.format_iri(default_iri) if default_iri else ""
    mapped_graphs = map(mapping.map_graph, source_graphs)
    return {graph or default_graph for graph in mapped_graphs if graph is not None}


class MappingHistory:
    """A file in `state_directory` that lists the values of `default-graph` and `graphs`."""

    def __init__(self, state_directory: Path) -> None:
        self._path = state_directory / _FILE_NAME

    def record_mapping(self, settings: dict[str, Any], is_first: bool) -> None:
        """Add the mapping of `settings`. With `is_first`, discard the earlier ones."""
        mapping = {key: settings[key] for key in _MAPPING_KEYS if key in settings}
        mappings = [] if is_first else self._read_mappings()
        if mapping not in mappings:
            with translate_storage_errors(str(self._path)):
                make_directory(str(self._path.parent))
                with replace_file_atomically(str(self._path)) as file:
                    file.write(json.dumps([*mappings, mapping]).encode())

    def check_no_abandoned_graphs(
        self, settings: dict[str, Any], source_graphs: list[str], has_data: Callable[[str], bool]
    ) -> None:
        """Raise `DataError` if a graph that only an earlier mapping wrote to still has data."""
        earlier_graphs = {
            graph
            for mapping in self._read_mappings()
            for graph in map_graphs(mapping, source_graphs)
        }
        graphs = sorted(filter(has_data, earlier_graphs - map_graphs(settings, source_graphs)))
        if not (names := [graph[1:-1] or "default" for graph in graphs[:_MAX_LISTED_GRAPHS]]):
            return
        clear_arguments = tuple(text for name in names for text in ("--clear", name))
        raise DataError(
            "the source's location has changed together with default-graph or graphs, so the "
            f"previous source's data would remain in {', '.join(names)}",
            code="source-location-changed",
            remedies=[
                SetOption("name", "NAME", purpose="To add it as a separate source"),
                RunCommand("reset", clear_arguments, purpose="If only this pipeline wrote there"),
                RunCommand("sync", ("--accept-change",), purpose="To retain that data"),
            ],
        )

    def _read_mappings(self) -> list[dict[str, Any]]:
        with translate_storage_errors(str(self._path)), suppress(FileNotFoundError, ValueError):
            return list(json.loads(self._path.read_bytes()))
        return []
