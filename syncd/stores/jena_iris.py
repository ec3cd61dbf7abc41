"""Prevents Jena's parser from normalising IRIs.

Jena resolves every `<IRI>`, which removes `.` and `..` segments, and treats `<http:foo>` as
relative to its default base. Prefixed names avoid the first, and another base the second.
"""

import re
from itertools import chain

from syncd.errors import truncate_text
from syncd.lazy_patterns import compile_lazily
from syncd.terms import Row

_POSSIBLE_DOT_SEGMENT = compile_lazily(r"\.(?<=[/:]\.)\.?[/>?#]")
_SCHEME_RELATIVE_IRI = compile_lazily("<http:(?!//)")
_UNRELATED_BASE = "BASE <x-syncd-base:/>\n"
_TOKEN = compile_lazily(r'"(?:[^"\\]++|\\.)*+"|<(?!_:)([^<>\s]*+)>')
_SEGMENT = compile_lazily(r"([^:/?#]*+:|[^?#]*?/)(\.\.?(?:[/?#].*)?)")
_RESERVED = compile_lazily(r"[~.\-!$&'()*+,;=/?#@%]")
# SPARQL's PN_LOCAL, with the characters that PN_LOCAL_ESC can escape.
_LOCAL_NAME = compile_lazily(
    r"[A-Za-z0-9_:~.\-!$&'()*+,;=/?#@%\u00b7\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u037d\u037f-\u1fff"
    r"\u200c\u200d\u203f\u2040\u2070-\u218f\u2c00-\u2fef\u3001-\ud7ff\uf900-\ufdcf\ufdf0-\ufffd"
    r"\U00010000-\U000effff]*"
)


def protect_dot_segments(text: str) -> str:
    """Rewrite a request, which has no comments and only "short" strings, to keep its IRIs."""
    base = _UNRELATED_BASE if _SCHEME_RELATIVE_IRI.search(text) else ""
    if not _POSSIBLE_DOT_SEGMENT.search(text):
        return base + text
    prefixes: dict[str, str] = {}

    def abbreviate_iri(token: re.Match[str]) -> str:
        parts = _SEGMENT.fullmatch(token[1] or "")
        if parts is None or not _LOCAL_NAME.fullmatch(parts[2]):
            return token[0]
        name = prefixes.setdefault(parts[1], f"dots{len(prefixes)}")
        return name + ":" + _RESERVED.sub(r"\\\g<0>", parts[2])

    text = _TOKEN.sub(abbreviate_iri, text)
    return base + "".join(f"PREFIX {name}: <{iri}>\n" for iri, name in prefixes.items()) + text


def find_unwritable_iri(rows: list[Row]) -> str | None:
    """Describe the first IRI in `rows` that has a dot segment and cannot be a prefixed name."""
    text = " ".join(chain.from_iterable(rows))
    if _POSSIBLE_DOT_SEGMENT.search(text):
        for iri in _TOKEN.findall(text):
            if (parts := _SEGMENT.fullmatch(iri)) and not _LOCAL_NAME.fullmatch(parts[2]):
                return (
                    f"the IRI <{truncate_text(iri, 120)}>: its parser removes dot segments, and a "
                    "prefixed name cannot have all of these characters"
                )
    return None
