"""Converts between term text and rdflib terms. Import it lazily: it loads rdflib.

Pickles of the term classes contain this module's path, so it cannot move.
"""

import re
from collections.abc import Callable
from typing import Any, Self, cast

from rdflib.graph import DATASET_DEFAULT_GRAPH_ID, Graph
from rdflib.term import BNode, Identifier, Literal, Node, URIRef

from syncd import terms
from syncd.terms import TermError
from syncd.terms.rdflib_internals import LazyLiteral, create_string_literal, register_sort_order

_MAX_CACHED_TERM_LENGTH = 200
_MAX_CACHED_TERMS = 16_384
_SURROGATE = re.compile("[\ud800-\udfff]")


class ExactLiteral(LazyLiteral):
    """A typed literal that preserves its lexical form, also when copied or pickled.

    rdflib would normalize `"01"` to `"1"`, and the white space in an `xsd:token`.
    """

    __slots__ = ()

    def __reduce__(self) -> Any:
        return ExactLiteral, (str(self), self.datatype)

    def __repr__(self) -> str:
        return f"ExactLiteral({str(self)!r}, {self.datatype!r})"


class DirectionalLiteral(Literal):
    """An RDF 1.2 string with a language and a base direction, "ltr" or "rtl"."""

    __slots__ = ("direction",)
    direction: str

    def __new__(cls, lexical: str, lang: str, direction: str) -> Self:
        """Validate `lang` and `direction`, and create the literal."""
        if not direction:
            raise TermError(f"the base direction must be ltr or rtl, not {direction!r}")
        terms.format_literal("", language=lang, direction=direction)
        literal = super().__new__(cls, lexical, lang=lang)
        assert isinstance(literal, cls)
        literal.direction = direction
        return literal

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DirectionalLiteral) and from_node(self) == from_node(other)

    def __hash__(self) -> int:
        return hash((str(self), self.direction))

    def __reduce__(self) -> Any:
        return DirectionalLiteral, (str(self), self.language, self.direction)

    def __repr__(self) -> str:
        return f"DirectionalLiteral({str(self)!r}, {self.language!r}, {self.direction!r})"

    def n3(self, namespace_manager: object = None) -> str:
        """Return the N-Triples serialization."""
        return from_node(self)


class TripleTerm(Identifier):
    """An RDF 1.2 triple term."""

    __slots__ = ()

    def __new__(cls, s: Node, p: Node, o: Node) -> Self:
        """Validate the terms and their nesting depth, and create the triple term."""
        text = terms.format_triple_term(from_node(s), from_node(p), from_node(o))
        if text.count("<<(") > terms.MAX_NESTING and _measure_nesting(text) > terms.MAX_NESTING:
            raise TermError(f"triple terms nest deeper than the limit of {terms.MAX_NESTING}")
        return str.__new__(cls, text)

    @property
    def triple(self) -> tuple[Node, Node, Node]:
        """The subject, predicate and object."""
        s, p, o = terms.parse_triple_term(str(self))
        return to_node(s), to_node(p), to_node(o)

    def __reduce__(self) -> Any:
        return TripleTerm, self.triple

    def __repr__(self) -> str:
        return f"TripleTerm{self.triple!r}"

    def n3(self, namespace_manager: object = None) -> str:
        """Return the N-Triples serialization."""
        return str(self)


register_sort_order(ExactLiteral, Literal)
register_sort_order(DirectionalLiteral, Literal)
register_sort_order(TripleTerm, URIRef, offset=1)


class _NodeCache(dict[str, Node]):
    """A cache of short terms. A hit executes no Python code."""

    def __missing__(self, term: str) -> Node:
        node = _create_node(term)
        if len(term) < _MAX_CACHED_TERM_LENGTH:
            if len(self) >= _MAX_CACHED_TERMS:
                self.clear()
            self[term] = node
        return node


to_node: Callable[[str], Node] = _NodeCache().__getitem__


def from_node(node: object) -> str:
    """Return the term text of the rdflib term `node`, or raise `TermError`."""
    if isinstance(node, str) and not node.isascii() and _SURROGATE.search(node):
        raise TermError(
            f"{str(node)[:80]!r} contains a lone surrogate, which is not a Unicode scalar value"
        )
    if isinstance(node, URIRef):
        return terms.format_iri(str(node))
    if isinstance(node, Literal):
        datatype = terms.format_iri(str(node.datatype)) if node.datatype else ""
        direction = node.direction if isinstance(node, DirectionalLiteral) else ""
        return terms.format_literal(str(node), datatype, node.language or "", direction)
    if isinstance(node, BNode):
        return terms.format_blank_node(str(node))
    if isinstance(node, TripleTerm):
        return str(node)
    raise TermError(f"expected an rdflib URIRef, BNode or Literal, not {type(node).__name__}")


def from_graph_name(graph: object) -> str:
    """Return the term text of an rdflib graph or its name, or "" for the default graph."""
    name = graph.identifier if isinstance(graph, Graph) else graph
    return "" if name is None or name == DATASET_DEFAULT_GRAPH_ID else from_node(name)


def _measure_nesting(term: str) -> int:
    return (
        1 + max(map(_measure_nesting, terms.parse_triple_term(term)))
        if terms.is_triple_term(term)
        else 0
    )


def _create_node(term: str) -> Node:
    """Bypass rdflib's constructors, which would validate `term` again and log warnings."""
    if term[0] == '"':
        lexical, datatype, language, direction = terms.parse_literal(term)
        if datatype:
            return ExactLiteral(lexical, cast(URIRef, to_node(datatype)))
        if direction:
            return DirectionalLiteral(lexical, language, direction)
        return create_string_literal(lexical, language)
    if term[1] == "_":
        return str.__new__(BNode, terms.parse_blank_label(term))
    if term[1] == "<":
        return str.__new__(TripleTerm, term)
    return str.__new__(URIRef, terms.parse_iri(term))
