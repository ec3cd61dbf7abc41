"""`PageGraph`: the quads of one page, indexed for member extraction."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from syncd.capture.ldes.vocabulary import RDF_FIRST, RDF_NIL, RDF_REST
from syncd.terms import Row

_get_subject_and_graph = itemgetter(1, 4)


class PageGraph:
    """Indexes the default graph's rows by subject, and all other rows by graph name."""

    def __init__(self, rows: Iterable[Row] = ()) -> None:
        self.rows_by_subject: dict[str, list[Row]] = {}
        self.rows_by_graph: dict[str, list[Row]] = {}
        self._subjects_by_edge: dict[tuple[str, str], list[str]] | None = None
        for (subject, graph), group in groupby(rows, _get_subject_and_graph):
            index = self.rows_by_graph if graph else self.rows_by_subject
            index.setdefault(graph or subject, []).extend(group)

    def merge_graph(self, name: str) -> None:
        """Move the rows of the graph `name` to the default graph."""
        self._subjects_by_edge = None
        for op, s, p, o, _ in self.rows_by_graph.pop(name, ()):
            self.rows_by_subject.setdefault(s, []).append((op, s, p, o, ""))

    def list_objects(self, subject: str, predicate: str) -> list[str]:
        """Return the objects of `subject` and `predicate` in the default graph."""
        return [row[3] for row in self.rows_by_subject.get(subject, ()) if row[2] == predicate]

    def list_subjects(self, predicate: str, value: str) -> list[str]:
        """Return the subjects that have `predicate` and the object `value` in the default graph."""
        if self._subjects_by_edge is None:
            self._subjects_by_edge = {}
            for rows in self.rows_by_subject.values():
                for row in rows:
                    self._subjects_by_edge.setdefault((row[2], row[3]), []).append(row[1])
        return self._subjects_by_edge.get((predicate, value), [])

    def find_rows(self, predicate: str) -> Iterator[Row]:
        """Yield the rows of the default graph that have `predicate`."""
        return (r for rows in self.rows_by_subject.values() for r in rows if r[2] == predicate)

    def read_list(self, head: str) -> list[str]:
        """Return the elements of the RDF list `head`; none if `head` is not a list."""
        elements: dict[str, str] = {}
        while head not in elements and (first := self.list_objects(head, RDF_FIRST)):
            elements[head] = first[0]
            head = next(iter(self.list_objects(head, RDF_REST)), head)
        return list(elements.values())

    def list_flattened_objects(self, subject: str, predicate: str) -> list[str]:
        """Like `list_objects`, but distinct, and with each RDF list replaced by its elements."""
        values: list[str] = []
        for value in self.list_objects(subject, predicate):
            if value.startswith("<_:"):
                values += self.read_list(value) or [value]
            elif value != RDF_NIL:
                values.append(value)
        return list(dict.fromkeys(values))

    def extract_member(self, member: str) -> list[Row]:
        """Return the triples about `member`, its graph, and the same for each blank object."""
        return self.add_blank_closure(self._get_node_rows(member))

    def add_blank_closure(self, rows: list[Row]) -> list[Row]:
        """Extend `rows` with the triples and graph of each blank node that they reach."""
        visited = set()
        pending = [row[3] for row in rows if row[3][1] == "_" and row[3][0] == "<"]
        for node in pending:  # The list grows during the loop.
            if node not in visited:
                visited.add(node)
                node_rows = self._get_node_rows(node)
                rows += node_rows
                pending += [row[3] for row in node_rows if row[3].startswith("<_:")]
        return rows

    def _get_node_rows(self, node: str) -> list[Row]:
        return [*self.rows_by_subject.get(node, ()), *self.rows_by_graph.get(node, ())]
