"""Numbers a graph's nodes from its structure alone, by partition refinement in O(m log n)."""

from collections import defaultdict, deque
from collections.abc import Iterable

Edges = list[list[tuple[int, int]]]
"""For each node: the kind of each edge, and the node at its other end."""


class Partition:
    """Cells of nodes that are indistinguishable so far. Cell indexes are label-independent."""

    def __init__(self, cells: Iterable[Iterable[int]], edges: Edges) -> None:
        self._edges = edges
        self._cells = [dict.fromkeys(cell) for cell in cells]
        self.cell_indexes = [0] * len(edges)
        for cell_index, cell in enumerate(self._cells):
            for node in cell:
                self.cell_indexes[node] = cell_index
        self._refine_cells(range(len(self._cells)))

    def find_tied_nodes(self) -> list[int]:
        """Return the nodes of the first cell that has more than one."""
        return next((list(cell) for cell in self._cells if len(cell) > 1), [])

    def individualize_node(self, node: int) -> None:
        """Move `node` to a cell of its own, and refine the partition."""
        self._refine_cells([self._split_cell([node])])

    def copy(self) -> "Partition":
        """Return an independent copy."""
        clone = Partition([], [])
        clone._edges, clone.cell_indexes = self._edges, self.cell_indexes.copy()
        clone._cells = [cell.copy() for cell in self._cells]
        return clone

    def number_nodes(self) -> list[int]:
        """Return a unique index for each node. The order of symmetric nodes is irrelevant."""
        for cell in self._cells:
            while len(cell) > 1:
                self.individualize_node(cell.popitem()[0])
        return self.cell_indexes

    def _refine_cells(self, splitters: Iterable[int]) -> None:
        queue = deque(splitters)
        queued_cells = set(queue)
        while queue and len(self._cells) < len(self.cell_indexes):
            queued_cells.remove(splitter := queue.popleft())
            for cell_index, groups in self._group_neighbours(splitter):
                if sum(map(len, groups)) == len(self._cells[cell_index]):
                    groups.remove(max(groups, key=len))
                parts = [cell_index, *map(self._split_cell, groups)]
                # Hopcroft's rule: the largest part is redundant as a splitter.
                redundant_part = (
                    cell_index
                    if cell_index in queued_cells
                    else max(parts, key=self._get_cell_size)
                )
                parts.remove(redundant_part)
                queue += parts
                queued_cells.update(parts)

    def _group_neighbours(self, splitter: int) -> list[tuple[int, list[list[int]]]]:
        """Return the neighbours of the cell `splitter`, grouped by cell and then by edge kinds."""
        kinds: defaultdict[int, list[int]] = defaultdict(list)
        for node in self._cells[splitter]:
            for kind, neighbour in self._edges[node]:
                kinds[neighbour].append(kind)
        cells: defaultdict[int, dict[tuple[int, ...], list[int]]] = defaultdict(dict)
        for node, edge_kinds in kinds.items():
            if len(self._cells[cell_index := self.cell_indexes[node]]) > 1:
                cells[cell_index].setdefault(tuple(sorted(edge_kinds)), []).append(node)
        return [
            (cell_index, [groups[key] for key in sorted(groups)])
            for cell_index, groups in sorted(cells.items())
        ]

    def _split_cell(self, nodes: list[int]) -> int:
        cell_index = len(self._cells)
        for node in nodes:
            self._cells[self.cell_indexes[node]].pop(node, None)
            self.cell_indexes[node] = cell_index
        self._cells.append(dict.fromkeys(nodes))
        return cell_index

    def _get_cell_size(self, cell_index: int) -> int:
        return len(self._cells[cell_index])
