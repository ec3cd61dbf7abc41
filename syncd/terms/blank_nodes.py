"""Renames blank nodes, by skolemisation or by prefixing their labels with a scope."""

from collections.abc import Callable
from urllib.parse import quote

from syncd.terms import (
    Row,
    format_iri,
    is_blank,
    is_triple_term,
    parse_blank_label,
    parse_triple_term,
)

DEFAULT_SKOLEM_BASE = "urn:syncd:genid:"

Rename = Callable[[str], str]

_UNRESERVED = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-~")


def build_skolemiser(base: str) -> Rename:
    """Return a function that maps a blank node to the IRI `base` plus its percent-encoded label."""
    prefix = format_iri(base)[:-1]

    def skolemise_node(node: str) -> str:
        if _UNRESERVED.issuperset(node[3:-1]):
            return prefix + node[3:]
        return f"{prefix}{quote(parse_blank_label(node), safe='')}>"

    return skolemise_node


def build_scoper(scope: str) -> Rename:
    """Return a function that prefixes a blank node's label with `scope`."""
    return lambda node: f"<_:{scope}-{node[3:]}"


def rename_blank_nodes(rows: list[Row], rename: Rename) -> list[Row]:
    """Apply `rename` to each blank node. Return `rows` itself if it contains none."""
    if not [1 for _, s, _, o, g in rows if "<_:" in s or "<_:" in o or "<_:" in g]:
        return rows
    renamed = _RenameCache()
    renamed.rename = rename
    return [
        (
            op,
            renamed[s] if "<_:" in s else s,
            p,
            renamed[o] if "<_:" in o else o,
            renamed[g] if "<_:" in g else g,
        )
        for op, s, p, o, g in rows
    ]


class _RenameCache(dict[str, str]):
    rename: Rename

    def __missing__(self, term: str) -> str:
        name = self[term] = rename_in_term(term, self.rename)
        return name


def rename_in_term(term: str, rename: Rename) -> str:
    """Apply `rename` to each blank node in `term`, which may be a triple term."""
    if is_blank(term):
        return rename(term)
    if is_triple_term(term):
        s, p, o = parse_triple_term(term)
        return f"<<( {rename_in_term(s, rename)} {p} {rename_in_term(o, rename)} )>>"
    return term
