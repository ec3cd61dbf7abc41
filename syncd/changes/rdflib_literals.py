"""Matches literals across rdflib's normalization, which rewrites `"01"` as `"1"` and so on."""

import re
from collections.abc import Iterator
from decimal import Decimal
from math import isfinite
from typing import Any

from rdflib import XSD, Graph, Literal
from rdflib.store import Store
from rdflib.term import Node

from syncd.changes.rdflib_undo_log import Triple
from syncd.terms.nodes import ExactLiteral

_TIME = re.compile(r"(.*\d\d:\d\d:\d\d)(?:\.(\d+))?([+-]\d\d:\d\d|)")


def normalize_literal(literal: Literal) -> Literal:
    """Return `literal` as rdflib's parsers would store it."""
    return Literal(str(literal), datatype=literal.datatype, normalize=True)


def is_normalized_by_rdflib(node: Node) -> bool:
    """Return whether `node` is a typed literal whose original lexical form may have been lost."""
    return isinstance(node, Literal) and bool(node.datatype) and not isinstance(node, ExactLiteral)


class NormalizedTripleFinder:
    """Finds the triples that rdflib stored under another lexical form than a patch has."""

    def __init__(self) -> None:
        self._cache: dict[tuple[Node, Node, Graph], set[Node]] = {}

    def find_triples(self, triple: Triple, context: Graph) -> list[Triple]:
        """Return `triple` normalized, if `context` holds that and a patch did not add it."""
        subject, predicate, value = triple
        if not isinstance(value, ExactLiteral):
            return []
        normalized = normalize_literal(value)
        candidate = subject, predicate, normalized
        if normalized == value or not any(context.store.triples(candidate, context)):
            return []
        key = subject, predicate, context
        if key not in self._cache:
            stored_values = _list_objects(subject, predicate, context)
            self._cache[key] = set(filter(is_normalized_by_rdflib, stored_values))
        return [candidate] if normalized in self._cache[key] else []


def expand_pattern(store: Store, pattern: Any, context: Graph | None) -> list[Any]:
    """Return `pattern`, and the stored triples that equal it after rdflib's normalization.

    A patch stores `"01"` unchanged, while `Literal("01", datatype=XSD.integer)` is `"1"`.
    """
    subject, predicate, value = pattern
    if not (isinstance(value, Literal) and value.datatype):
        return [pattern]
    if (normalized := normalize_literal(value)) != value:  # As from rdflib's SPARQL parser.
        stored_triples = store.triples((subject, predicate, None), context)
        parsed_triples = [
            triple
            for triple, _ in stored_triples
            if is_normalized_by_rdflib(triple[2]) and triple[2] == normalized
        ]
        return [pattern, *parsed_triples]
    if isinstance(value, ExactLiteral):
        return [pattern]
    is_single_quad = subject is not None and predicate is not None and context is not None
    if is_single_quad and any(store.triples(pattern, context)):
        return [pattern]
    original_triples = [
        triple
        for triple, _ in store.triples((subject, predicate, None), context)
        if isinstance(triple[2], ExactLiteral)
        and triple[2].datatype == value.datatype
        and normalize_literal(triple[2]) == value
    ]
    return [pattern, *original_triples]


def list_original_forms(literal: Node) -> list[Literal]:
    """Return the common lexical forms, other than its own, that rdflib normalizes to `literal`."""
    if not (isinstance(literal, Literal) and is_normalized_by_rdflib(literal)):
        return []
    candidates = (
        ExactLiteral(lexical, str(literal.datatype))
        for lexical in dict.fromkeys(_generate_lexical_forms(literal))
        if lexical != str(literal)
    )
    return [candidate for candidate in candidates if normalize_literal(candidate) == literal]


def _generate_lexical_forms(literal: Literal) -> Iterator[str]:
    value = literal.value
    if literal.datatype in (XSD.dateTime, XSD.time) and (match := _TIME.fullmatch(literal)):
        seconds, fraction, zone = match.groups("")
        digits = fraction.rstrip("0")
        for suffix in (zone, "Z") if zone == "+00:00" else (zone,):
            for padded in (digits, digits.ljust(3, "0"), fraction):
                yield f"{seconds}{padded and '.'}{padded}{suffix}"
    elif isinstance(value, bool):
        yield str(int(value))
    elif isinstance(value, float) and isfinite(value):
        mantissa, _, exponent = f"{Decimal(repr(value)).normalize():E}".partition("E")
        yield f"{mantissa if '.' in mantissa else f'{mantissa}.0'}E{int(exponent)}"
        yield str(literal).removesuffix(".0")
    elif isinstance(value, float):
        yield from ("INF", "-INF", "NaN")
    elif literal.datatype == XSD.date and value is not None:
        yield f"{literal}Z"


def _list_objects(subject: Node, predicate: Node, context: Graph) -> list[Node]:
    return [triple[2] for triple, _ in context.store.triples((subject, predicate, None), context)]
