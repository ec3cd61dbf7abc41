"""The events that the text and binary patch readers yield."""

from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from syncd import terms
from syncd.changes.base import RDFChanges
from syncd.errors import truncate_text

if TYPE_CHECKING:
    from rdflib.term import Node

MAX_ROW_SIZE = 128 * 2**20

Kind = Literal[
    "H", "TX", "TC", "TA", "Z", "ROWS", "PREFIX", "BAD", "CUT", "TRANSACTIONS", "COMMITTED"
]

Event = tuple[Kind, Any, int, int]
"""Kind, value, the line on which it ends (in binary, the row number), and the byte offset there.

| Kind | Value |
|---|---|
| H | (field in lower case, term) |
| TX, TC, TA, Z | None |
| ROWS | list of `Row` |
| PREFIX | `Prefix` |
| BAD | `ParseFailure` |
| CUT | `ParseFailure`: the input ends inside this row. Always the last event |
| TRANSACTIONS | list of valid, committed `Transaction`, in place of their events. Only on request |
| COMMITTED | The same, but each transaction is only its list of `Row` |
"""


class Prefix(NamedTuple):
    """A prefix declaration or deletion."""

    graph: str
    name: str
    iri: str | None
    """`None` deletes the prefix."""

    @classmethod
    def from_event(cls, g: "Node | None", name: str, iri: str | None) -> "Prefix":
        """Return the prefix for the arguments of `add_prefix` or `delete_prefix`."""
        if g is None:
            return cls("", name, iri)
        from syncd.terms.nodes import from_graph_name

        return cls(from_graph_name(g), name, iri)

    def send_to_sink(self, sink: RDFChanges) -> None:
        """Send the declaration or deletion to `sink`."""
        graph = None
        if self.graph:
            from syncd.terms.nodes import to_node

            graph = to_node(self.graph)
        if self.iri is None:
            sink.delete_prefix(graph, self.name)
        else:
            sink.add_prefix(graph, self.name, self.iri)


class ParseFailure(NamedTuple):
    """A row that could not be parsed, and the cause."""

    line: int
    cause: str
    text: str = ""
    structural: bool = True
    """The row may conceal where a transaction begins or ends, so dropping it is never safe."""
    code: str = "invalid-row"
    """The error code that is reported if the failure halts processing."""
    is_truncated: bool = False
    """The input ends inside the row, so later rows may be missing."""

    def format_location(self, source: str) -> str:
        """Return `source` and the line, followed by an excerpt of the row if there is one."""
        excerpt = self.text and f": {truncate_text(self.text)}"
        return f"{source}, line {self.line}{excerpt}"


def normalize_header_name(name: str) -> str:
    """Return `name` in lower case, with "previous" replaced by "prev"."""
    name = name.lower()
    return "prev" if name == "previous" else name


def convert_header_iri(value: str) -> str:
    """Return the term for a header's IRI. A relative one, such as a bare UUID, becomes a string."""
    return terms.format_iri(value) if terms.is_absolute_iri(value) else terms.format_literal(value)
