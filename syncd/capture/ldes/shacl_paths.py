"""Parses and evaluates the SHACL property paths that a stream declares."""

from collections.abc import Iterator
from itertools import count
from typing import Any, TypeAlias

from syncd import terms
from syncd.capture.ldes.page_graph import PageGraph
from syncd.capture.ldes.vocabulary import ACTIVITY_STREAMS, DCTERMS, SHACL
from syncd.errors import truncate_text

MAX_PATH_NODES = 200

ShaclPath: TypeAlias = str | list[Any]
"""A predicate term, or a list of an operator's name and its operands. JSON can store it."""

_OPERATORS = ("alternative", "inverse", "zeroOrOne", "zeroOrMore", "oneOrMore")
_PREFIXES = {"as": ACTIVITY_STREAMS, "dct": DCTERMS, "dcterms": DCTERMS, "": ACTIVITY_STREAMS}
_PREFIXES |= {"prov": "http://www.w3.org/ns/prov#", "rdf": terms.RDF}


def parse_path(graph: PageGraph, node: str) -> ShaclPath:
    """Return the path that `node` denotes in `graph`, or raise `ValueError`."""
    return _parse_node(graph, node, count())


def evaluate_path(path: ShaclPath, graph: PageGraph, nodes: set[str], inverse: bool) -> set[str]:
    """Return the terms that `path` reaches from `nodes` in the default graph of `graph`."""
    if isinstance(path, str):
        if inverse:
            return {subject for node in nodes for subject in graph.list_subjects(path, node)}
        return {value for node in nodes for value in graph.list_objects(node, path)}
    operator, *operands = path
    if operator == "sequence":
        for step in reversed(operands) if inverse else operands:
            nodes = evaluate_path(step, graph, nodes, inverse)
        return nodes
    if operator == "alternative":
        return {term for step in operands for term in evaluate_path(step, graph, nodes, inverse)}
    if operator == "inverse":
        return evaluate_path(operands[0], graph, nodes, not inverse)
    reached = set() if operator == "oneOrMore" else set(nodes)
    while nodes := evaluate_path(operands[0], graph, nodes, inverse) - reached:
        reached |= nodes
        if operator == "zeroOrOne":
            break
    return reached


def _parse_node(graph: PageGraph, node: str, node_counter: Iterator[int]) -> ShaclPath:
    if next(node_counter) > MAX_PATH_NODES:
        raise ValueError(f"the path is recursive, or exceeds the limit of {MAX_PATH_NODES} nodes")
    if terms.is_literal(node):
        return _parse_string(terms.parse_literal(node).lexical)
    if elements := graph.read_list(node):
        steps = [_parse_node(graph, element, node_counter) for element in elements]
        return steps[0] if len(steps) == 1 else ["sequence", *steps]
    for operator in _OPERATORS:
        for operand in graph.list_objects(node, f"<{SHACL}{operator}Path>"):
            operands = graph.read_list(operand) if operator == "alternative" else [operand]
            return [operator, *(_parse_node(graph, step, node_counter) for step in operands)]
    if not terms.is_iri(node):
        raise ValueError(f"the blank node {truncate_text(node)} is neither a list nor a SHACL path")
    return node


def _parse_string(text: str) -> str:
    """A JSON-LD context that lacks `"@type": "@id"` turns a path into a string."""
    prefix, _, name = text.rpartition(":")
    if prefix in _PREFIXES and (prefix or name in ("published", "object")):
        return terms.format_iri(_PREFIXES[prefix] + name)
    if "://" not in text:
        raise ValueError(f"the string {truncate_text(text)!r} is not an IRI")
    return terms.format_iri(text)
