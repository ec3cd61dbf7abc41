"""The terms of RDF Patch text, from which the fast path and the tokenizer are both built."""

import re
from functools import cache, lru_cache

from syncd import terms
from syncd.lazy_patterns import compile_lazily
from syncd.terms import LANGUAGE, SCHEME, XSD, XSD_STRING, TermError

GAP = r"(?:[ \t\r\n\f\ufeff]++|#[^\r\n]*+)*+"
LINE_END = r"[ \t\r]*+\n"
# Without a delimiter after it, the dot could be the start of a number.
ROW_END = rf"[ \t]*+\.(?:{LINE_END}|(?=[ \t\r#]))"

IRI = r"<(?!<)(?:[^\x00-\x20<>\\]++|\\[uU])*+>"
_LABEL_CHAR = r"[\w\u00b7\u0300-\u036f\u203f\u2040-]"
BLANK = rf"_:\w[0-9A-Za-z]*+{_LABEL_CHAR}*+(?:\.++{_LABEL_CHAR}++)*+"
BARE = (
    r"(?:[+-]?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)[eE][+-]?[0-9]++|[0-9]*+\.[0-9]++|[0-9]++)"
    r"|true|false)(?![\w:])"
)


def _build_short_string_pattern(quote: str) -> str:
    return rf"{quote}(?!{quote * 2})(?:[^{quote}\\\r\n]++|\\[^\r\n])*+{quote}"


def _build_long_string_pattern(quote: str) -> str:
    return rf"{quote * 3}(?:[^{quote}\\]++|\\[\s\S]|{quote}(?!{quote * 2}))*+{quote * 3}"


SHORT_STRING = "|".join(map(_build_short_string_pattern, "\"'"))
LONG_STRING = "|".join(map(_build_long_string_pattern, "\"'"))
_TAG = rf"@{LANGUAGE}(?:--[A-Za-z]++)?"
LITERAL = rf"(?:{SHORT_STRING}|{LONG_STRING})(?:{GAP}(?:{_TAG}|\^\^{GAP}{IRI}))?"

_IRI_CHAR = r'[^\x00-\x20<>"{}|^`\\]'
_STRING_CHAR = r'[^"\\\x00-\x1f\x7f\ufffe\uffff]'
# Positive character classes match a third faster, and literal schemes faster than SCHEME.
_ASCII_IRI_CHAR = r"[!#-;=?-\[\]_a-z~]"
_ASCII_STRING_CHAR = r"[ !#-\[\]-~]"
_SCHEMES = f"https:|http:|{SCHEME}:"


def _build_canonical_string_pattern(char: str) -> str:
    return rf'"{char}*+(?:"|(?:\\[tbnrf"\\]{char}*+)++")'


def _build_canonical_literal_pattern(char: str, iri: str) -> str:
    tag = r"@[a-z]++(?:-[a-z0-9]++)*+(?:--ltr|--rtl|)"
    suffix = rf"(?:{tag}|\^\^(?!{re.escape(XSD_STRING)}){iri}|)"
    return _build_canonical_string_pattern(char) + suffix


CANONICAL_ASCII_IRI = rf"<{SCHEME}:{_ASCII_IRI_CHAR}*+>"
CANONICAL_ASCII_LITERAL = _build_canonical_literal_pattern(_ASCII_STRING_CHAR, CANONICAL_ASCII_IRI)

_CANONICAL_STRING = compile_lazily(
    rf"({_build_canonical_string_pattern(_STRING_CHAR)})"
    rf"(?:(@{LANGUAGE})|\^\^{re.escape(XSD_STRING)})"
)
_PLAIN_SUFFIX = compile_lazily(rf"@{LANGUAGE}|\^\^{CANONICAL_ASCII_IRI}|")
_MAX_CACHED_SUFFIX_SIZE = 200
_LITERAL_PARTS = compile_lazily(
    rf"(?:({SHORT_STRING})|({LONG_STRING})){GAP}(?:({_TAG})|\^\^{GAP}({IRI}))?"
)


def canonicalize_term(token: str) -> str:
    """Return the canonical text of `token`. A triple term must have matched the row pattern."""
    first = token[0]
    if first in "\"'":
        return _canonicalize_literal(token)
    if first == "_":
        return f"<{token}>"
    if first == "<" and token[1] == "<":
        s, p, o = token[4:-4].split(" ", 2)
        s, o = (term if term[0] == "<" else canonicalize_term(term) for term in (s, o))
        return f"<<( {s} {p} {o} )>>"
    if first == "<":
        value = terms.unescape(token[1:-1])
        return (
            terms.format_blank_node(value[2:])
            if value.startswith("_:")
            else terms.format_iri(value)
        )
    if first in "tf":
        return f'"{token}"^^<{XSD}boolean>'
    if "e" in token or "E" in token:
        return f'"{token}"^^<{XSD}double>'
    return f'"{token}"^^<{XSD}decimal>' if "." in token else f'"{token}"^^<{XSD}integer>'


@lru_cache(maxsize=1024)
def _canonicalize_suffix(suffix: str) -> str | None:
    if not _PLAIN_SUFFIX.fullmatch(suffix):
        return None
    return suffix.lower() if suffix[:1] == "@" else suffix.removesuffix(f"^^{XSD_STRING}")


def _canonicalize_literal(token: str) -> str:
    if match := _CANONICAL_STRING.fullmatch(token):
        return match[1] + (match[2] or "").lower()
    # If only a tag or a datatype follows the last quote, that quote ends the string.
    start, _, suffix = token.rpartition('"')
    is_cacheable = token[0] == '"' and len(suffix) <= _MAX_CACHED_SUFFIX_SIZE
    if is_cacheable and (canonical_suffix := _canonicalize_suffix(suffix)) is not None:
        content = start[3:-2] if start.startswith('"""') else start[1:]
        return terms.format_literal(terms.unescape(content)) + canonical_suffix
    parts = _LITERAL_PARTS.fullmatch(token)
    if parts is None:
        raise TermError(f"malformed literal {token[:80]}")
    short, long, tag, datatype = parts.groups("")
    language, _, direction = tag[1:].partition("--")
    lexical = terms.unescape(short[1:-1] if short else long[3:-3])
    return terms.format_literal(
        lexical, datatype and canonicalize_term(datatype), language, direction
    )


@cache
def compile_row_pattern(
    ascii_only: bool, statement: bool, normalizing: bool = False, separator: str = ""
) -> re.Pattern[str]:
    """Compile a pattern for a data row or N-Quads statement, or else the remainder.

    `findall` thus returns consecutive rows, then one empty tuple if anything else follows. Without
    `normalizing`, only canonical rows match, one per line. With it, spacing is free, comments may
    precede the row, and each term has a second group for text that needs `canonicalize_term`.
    Text that matches `separator`, a pattern without groups, also gives an empty tuple.
    """
    iri_char = _ASCII_IRI_CHAR if ascii_only else _IRI_CHAR
    iri = rf"<(?:{_SCHEMES}){iri_char}*+>"
    node = rf"<(?:{_SCHEMES}|_:(?!>)){iri_char}*+>"
    literal = _build_canonical_literal_pattern(
        _ASCII_STRING_CHAR if ascii_only else _STRING_CHAR, iri
    )
    value = rf"({node}|{literal}|<<\( {node} {iri} (?:{node}|{literal}) \)>>)"
    graph = rf"(?!<urn:x-arq:)({node})"
    if normalizing:
        space = r"[ \t\r\n]++"
        code = "()" if statement else f"([AD]){space}"
        raw_node = f"({BLANK}|{IRI})"
        raw_term = rf"{BLANK}|{BARE}|(?:{SHORT_STRING}|{LONG_STRING})(?:{_TAG}|\^\^{iri}|)"
        raw_value = rf"({raw_term}|{IRI}|<<\( (?:{node}|{BLANK}) {iri} (?:{node}|{raw_term}) \)>>)"
        row = (
            rf"(?:(?=[AD<_])|{GAP}){code}(?:({node})|{raw_node}){space}(?:({iri})|({IRI})){space}"
            rf"(?:{value}|{raw_value})(?: \.\n|(?:{space}(?:{graph}|{raw_node})|){ROW_END})"
        )
    else:
        code = "()" if statement else "([AD]) "
        row = rf"{code}({node}) ({iri}) {value} (?:{graph} |)\.(?:\n|\r\n)"
    return re.compile("|".join(filter(None, (row, separator, "(?s:.++)"))))
