"""SPARQL property paths: rdflib parses them, and they are evaluated on the index."""

from collections.abc import Callable, Collection
from functools import lru_cache, partial
from typing import Any

from syncd.terms import TermError
from syncd.transforms.versioning.subject_index import SubjectCache, select_suffixes
from syncd.transforms.versioning.vocabulary import (
    FULL_IRI,
    PREFIXES,
    build_unknown_prefix_error,
    expand_iri,
)

MAX_PATH_LENGTH = 10_000
_INVERTED_NEGATION = "a negated property set cannot be inverted"

Terms = Collection[str]
Evaluator = Callable[[SubjectCache, Terms, str], Terms]
"""Maps the start terms of a path, within one graph, to its distinct end terms."""


class PropertyPath:
    """A compiled property path. Raises `TermError` if `text` is invalid."""

    def __init__(self, text: str) -> None:
        self.inverted_predicates: set[str] = set()
        path = _parse_path(text)
        self.evaluate = self._compile_path(path, False)
        self.predicate = expand_iri(f"<{path}>") if isinstance(path, str) else None
        """The path's term, if it is a single predicate."""

    def _compile_path(self, path: Any, is_inverted: bool) -> Evaluator:
        from rdflib import paths

        if isinstance(path, paths.InvPath):
            return self._compile_path(path.arg, not is_inverted)
        if isinstance(path, paths.SequencePath):
            steps = [self._compile_path(step, is_inverted) for step in path.args]
            return partial(_evaluate_sequence, steps[::-1] if is_inverted else steps)
        if isinstance(path, paths.AlternativePath):
            branches = [self._compile_path(branch, is_inverted) for branch in path.args]
            return partial(_evaluate_alternatives, branches)
        if isinstance(path, paths.MulPath):
            step = self._compile_path(path.path, is_inverted)
            return partial(_evaluate_repetition, step, path.zero, path.more)
        if isinstance(path, paths.NegatedPath):
            if is_inverted:
                raise TermError(_INVERTED_NEGATION)
            prefixes = tuple(f"{expand_iri(f'<{name}>')} " for name in path.args)
            return partial(_evaluate_negation, prefixes)
        predicate = expand_iri(f"<{path}>")
        if is_inverted:
            self.inverted_predicates.add(predicate)
        return partial(_evaluate_inverse if is_inverted else _evaluate_predicate, f"{predicate} ")


@lru_cache(maxsize=256)
def compile_property_path(text: str) -> PropertyPath:
    """Return the path that `text` denotes, from a cache."""
    return PropertyPath(text)


def _parse_path(text: str) -> Any:
    from rdflib import URIRef
    from rdflib.plugins.sparql import algebra, parser

    def translate_node(node: Any) -> Any:
        name = getattr(node, "name", "")
        if name == "pname":
            if node.prefix not in PREFIXES:
                raise build_unknown_prefix_error(node.prefix or "")
            return URIRef(PREFIXES[node.prefix] + (node.localname or ""))
        if name == "InversePath":
            raise TermError(_INVERTED_NEGATION)
        return algebra.translatePath(node)

    if len(text) > MAX_PATH_LENGTH:
        raise TermError(f"the path has {len(text):,} characters; the limit is {MAX_PATH_LENGTH:,}")
    if FULL_IRI.fullmatch(text.strip()):
        return text.strip()
    try:
        parsed = parser.Path.parse_string(text, parse_all=True)[0]
        return algebra.traverse(parsed, visitPost=translate_node)
    except TermError:
        raise
    except Exception:  # rdflib raises its parser's errors, and also plain `Exception`.
        raise TermError(
            f"{text[:80]!r} is not a SPARQL property path (examples: <IRI>, <IRI>/<IRI>)"
        ) from None


def _evaluate_predicate(prefix: str, subjects: SubjectCache, terms: Terms, graph: str) -> Terms:
    objects: list[str] = []
    for term in terms:
        objects += subjects[term, graph].list_objects(prefix)
    return set(objects) if len(terms) > 1 else objects


def _evaluate_inverse(prefix: str, subjects: SubjectCache, terms: Terms, graph: str) -> Terms:
    return {s for term in terms for s in select_suffixes(subjects[term, graph].incoming, prefix)}


def _evaluate_negation(
    prefixes: tuple[str, ...], subjects: SubjectCache, terms: Terms, graph: str
) -> Terms:
    pairs = (pair for term in terms for pair in subjects[term, graph].triples)
    return {pair.partition(" ")[2] for pair in pairs if not pair.startswith(prefixes)}


def _evaluate_sequence(
    steps: list[Evaluator], subjects: SubjectCache, terms: Terms, graph: str
) -> Terms:
    for step in steps:
        terms = step(subjects, terms, graph)
    return terms


def _evaluate_alternatives(
    branches: list[Evaluator], subjects: SubjectCache, terms: Terms, graph: str
) -> Terms:
    return {term for branch in branches for term in branch(subjects, terms, graph)}


def _evaluate_repetition(
    step: Evaluator,
    allows_zero: bool,
    allows_many: bool,
    subjects: SubjectCache,
    terms: Terms,
    graph: str,
) -> Terms:
    visited = set(terms if allows_zero else ())
    while terms := set(step(subjects, terms, graph)) - visited:
        visited |= terms
        if not allows_many:
            break
    return visited
