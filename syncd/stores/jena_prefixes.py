"""Abbreviates IRIs to prefixed names, which Jena parses faster because it does not resolve them."""

import re
from collections.abc import Iterable

from syncd.terms import Row

# Matches IRIs that resolution would not change and that need no escape as a prefixed name.
_NAMESPACE_AND_LOCAL_NAME = re.compile(
    r"<(https?://[a-z0-9.-]++/(?:[\w-][\w.-]*+/)*+(?:[\w-][\w.-]*+#)?)(\w[\w-]*+)>", re.ASCII
)
_MAX_PREFIX_COUNT = 200


class PrefixCompressor(dict[str, str]):
    """Maps each term of one request, on demand, to its abbreviated form."""

    def __init__(self) -> None:
        self._prefixes: dict[str, str] = {}

    @property
    def prologue(self) -> str:
        """The PREFIX declarations for the terms abbreviated so far."""
        return "".join(f"PREFIX {name} <{iri}>\n" for iri, name in self._prefixes.items())

    def compress_rows(self, rows: Iterable[Row]) -> list[Row]:
        """Return `rows` with their subjects, predicates, objects and datatypes abbreviated."""
        return [
            (op, self[s], self[p], self[o] if o[0] == "<" else self._compress_datatype(o), g)
            for op, s, p, o, g in rows
        ]

    def __missing__(self, term: str) -> str:
        abbreviation, prefixes = term, self._prefixes
        if match := _NAMESPACE_AND_LOCAL_NAME.fullmatch(term):
            namespace, local_name = match.groups()
            if namespace in prefixes or len(prefixes) < _MAX_PREFIX_COUNT:
                abbreviation = prefixes.setdefault(namespace, f"n{len(prefixes)}:") + local_name
        self[term] = abbreviation
        return abbreviation

    def _compress_datatype(self, term: str) -> str:
        if term[-1] != ">":
            return term
        quoted, carets, datatype = term.rpartition("^^")
        return quoted + carets + self[datatype]
