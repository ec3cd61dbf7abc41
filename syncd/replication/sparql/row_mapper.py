"""Maps the rows of a log to the rows that a SPARQL store holds."""

from typing import NamedTuple

from syncd import terms
from syncd.changes.transactional import TransactionalChanges
from syncd.errors import ConfigError
from syncd.formats.sparql_update import build_blank_node_renamer
from syncd.remedies import SetOption
from syncd.replication.batch import BatchEntry
from syncd.stores.base import Store
from syncd.terms import Row
from syncd.terms.blank_nodes import rename_blank_nodes

SET_DEFAULT_GRAPH = SetOption(
    "default-graph", "IRI", purpose="To write the default graph's triples to a named graph"
)
_BLOCK_ROWS = 2**14


class MappedRows(NamedTuple):
    """The result of `RowMapper.map_rows`."""

    rows: list[Row]
    has_blank_nodes: bool
    uses_default_graph: bool


class RowMapper:
    """Skolemises blank nodes, drops rows in `state_graph`, and renames the default graph."""

    def __init__(self, skolem_base: str | None, state_graph: str, default_graph: str | None):
        self._rename_blank_node = build_blank_node_renamer(skolem_base)
        self._state_graph = terms.format_iri(state_graph)
        self._default_graph = terms.format_iri(default_graph) if default_graph else ""

    def map_rows(self, source_rows: list[Row]) -> MappedRows:
        """Return `source_rows` as the store will hold them."""
        rows = rename_blank_nodes(source_rows, self._rename_blank_node)
        has_blank_nodes = rows is not source_rows
        graphs = {row[4] for row in rows}
        if self._state_graph in graphs:
            rows = [row for row in rows if row[4] != self._state_graph]
        if "" in graphs and self._default_graph:
            rows = [(op, s, p, o, g or self._default_graph) for op, s, p, o, g in rows]
        return MappedRows(rows, has_blank_nodes, "" in graphs and not self._default_graph)


class MappingSink(TransactionalChanges):
    """Collects committed rows, and moves them into batch entries through `mapper`."""

    def __init__(self, mapper: RowMapper, store: Store) -> None:
        super().__init__()
        self._mapper = mapper
        self._store = store
        self._committed_rows: list[Row] = []

    def on_commit(self, rows: list[Row]) -> None:
        """Collect `rows` for the next entry."""
        self._committed_rows += rows

    def fill_entry(self, entry: BatchEntry) -> None:
        """Move the rows that were committed since the last call into `entry`."""
        rows, self._committed_rows = self._committed_rows, []
        row_count = len(rows)
        mapped = self._mapper.map_rows(rows) if row_count <= _BLOCK_ROWS else self._map_blocks(rows)
        entry.rows, entry.uses_skolem_base, uses_default_graph = mapped
        entry.state_row_count = row_count - len(entry.rows)
        if uses_default_graph and not self._store.dialect.has_default_graph:
            raise ConfigError(
                f"{self._store.dialect.title} has no default graph, and these changes use it",
                code="default-graph-missing",
                where=entry.location,
                remedies=[SET_DEFAULT_GRAPH],
            )

    def _map_blocks(self, rows: list[Row]) -> MappedRows:
        """Map `rows` in place, so that only one block is in memory in both forms."""
        has_blank_nodes = uses_default_graph = False
        for start in reversed(range(0, len(rows), _BLOCK_ROWS)):  # A block may shrink.
            block = self._mapper.map_rows(rows[start : start + _BLOCK_ROWS])
            rows[start : start + _BLOCK_ROWS] = block.rows
            has_blank_nodes |= block.has_blank_nodes
            uses_default_graph |= block.uses_default_graph
        return MappedRows(rows, has_blank_nodes, uses_default_graph)
