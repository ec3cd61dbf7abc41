"""Selects, drops and renames graphs."""

from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

from syncd import terms
from syncd.changes.base import RDFChanges
from syncd.changes.wrapper import RDFChangesWrapper
from syncd.terms import Row

DEFAULT = "default"


class GraphMapping:
    """The `select`, `drop` and `rename` settings, applied to a graph's term text."""

    def __init__(
        self,
        select: str | Collection[str] | None = None,
        drop: str | Collection[str] = (),
        rename: Mapping[str, str] | None = None,
    ) -> None:
        self._select = [select] if isinstance(select, str) else select
        self._drop = [drop] if isinstance(drop, str) else drop
        self._rename = {old: format_graph_term(new) for old, new in (rename or {}).items()}

    def map_graph(self, graph: str) -> str | None:
        """Return the graph that receives the rows of `graph`, or `None` if they are dropped."""
        name = terms.parse_iri(graph) if graph else DEFAULT
        if _matches_any(name, self._drop) or not (
            self._select is None or _matches_any(name, self._select)
        ):
            return None
        return self._rename.get(name, graph)

    def list_rename_graphs(self) -> list[str]:
        """Return the graphs on both sides of `rename`, as term text."""
        return [*map(format_graph_term, self._rename), *self._rename.values()]

    def list_selected_graphs(self) -> list[str] | None:
        """Return the graphs that `select` names, or `None` if it is unset or has a wildcard."""
        if self._select is None or any("*" in pattern for pattern in self._select):
            return None
        graphs = dict.fromkeys(map(format_graph_term, self._select))
        return [graph for graph in graphs if self.map_graph(graph) is not None]


class RDFChangesGraphs(RDFChangesWrapper):
    """Selects, drops and renames the graphs of the rows that pass through.

    A graph is an IRI, or "default". In `select` and `drop`, `*` matches any text.
    """

    def __init__(
        self,
        other: RDFChanges,
        *,
        select: str | Collection[str] | None = None,
        drop: str | Collection[str] = (),
        rename: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(other)
        self._get_target = lru_cache(maxsize=4096)(GraphMapping(select, drop, rename).map_graph)

    def on_rows(self, rows: list[Row]) -> None:
        """Forward the selected `rows`, with their graphs renamed."""
        get_target = self._get_target
        self.other.rows(
            [
                (op, s, p, o, target)
                for op, s, p, o, g in rows
                if (target := get_target(g)) is not None
            ]
        )


def format_graph_term(name: str) -> str:
    """Return the term of the graph `name`, which is "" for the default graph."""
    return "" if name == DEFAULT or f"<{name}>" in terms.DEFAULT_GRAPHS else terms.format_iri(name)


def _matches_any(name: str, patterns: Collection[str]) -> bool:
    return any(
        fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]")) for pattern in patterns
    )
