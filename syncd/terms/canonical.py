"""RDF terms as canonical text.

A term is its canonical N-Triples text, except that a blank node is `<_:label>`, as in Jena,
because labels in patches may contain any character. Equal terms have equal text.
"""

import codecs
import re
from typing import NamedTuple

from syncd.lazy_patterns import compile_lazily

Row = tuple[str, str, str, str, str]
"""A data row: "A" or "D", subject, predicate, object, graph. The default graph is ""."""

XSD = "http://www.w3.org/2001/XMLSchema#"
RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
XSD_STRING = f"<{XSD}string>"
DEFAULT_GRAPHS = ("<urn:x-arq:DefaultGraph>", "<urn:x-arq:DefaultGraphNode>")
UNION_GRAPH = "<urn:x-arq:UnionGraph>"
MAX_NESTING = 64

SCHEME = r"[A-Za-z][A-Za-z0-9+.-]*+"
LANGUAGE = r"[A-Za-z]++(?:-[A-Za-z0-9]++)*+"

_SHORT_ESCAPES = {"\t": "t", "\b": "b", "\n": "n", "\r": "r", "\f": "f", '"': '"', "\\": "\\"}
_UNESCAPED = {letter: char for char, letter in _SHORT_ESCAPES.items()} | {"'": "'"}
_CONTROL_CHARACTERS = compile_lazily(r"[\x00-\x1f\x7f\ufffe\uffff]")
_IRI_SPECIALS = compile_lazily(r'[\x00-\x20<>"{}|^`\\]')
_NEVER_IN_IRI = compile_lazily(r"[\x00-\x1f<>\\]")
_ESCAPE = compile_lazily(r"\\(?:u(\w{4})|U(\w{8})|u\{(\w{1,6})\}|(.?))", re.S | re.A)
_NONSTANDARD_ESCAPE = compile_lazily(r"""\\(?![tbnrf"'uU])""")
_UNESCAPED_IRI = compile_lazily(rf'{SCHEME}:[^\x00-\x20<>"{{}}|^`\\]*+')
_ABSOLUTE = compile_lazily(f"{SCHEME}:")
_LANGUAGE = compile_lazily(LANGUAGE)
_HEX = compile_lazily("[0-9A-Fa-f]+")
_TRIPLE_PART = compile_lazily(r'<<\(|\)>>|<[^>]*+>|"(?:[^"\\]++|\\.)*+"\S*+')


class TermError(ValueError):
    """A value is not a valid RDF term, or is not allowed at its position in a quad."""


class LiteralParts(NamedTuple):
    """The components of a literal."""

    lexical: str
    datatype: str
    """An IRI term, or "" for plain and language-tagged strings."""
    language: str
    direction: str


def format_iri(value: str) -> str:
    """Return the term for the absolute IRI `value`, or raise `TermError`."""
    if _UNESCAPED_IRI.fullmatch(value):
        return f"<{value}>"
    if not _ABSOLUTE.match(value):
        raise TermError(f"<{value[:80]}> is a relative IRI; expected an absolute IRI with a scheme")
    # A store that expands escapes before parsing would parse these as the end of the IRI.
    if match := _NEVER_IN_IRI.search(value):
        raise TermError(f"an IRI cannot contain {match[0]!r}: <{value[:80]}>")
    return format_unchecked_iri(value)


def is_absolute_iri(value: str) -> bool:
    """Return whether `value` begins with a scheme."""
    return bool(_ABSOLUTE.match(value))


def format_unchecked_iri(value: str) -> str:
    """Return the term for the IRI `value` without validating it, as for a store's results."""
    return f"<{_IRI_SPECIALS.sub(_format_numeric_escape, value)}>"


def format_blank_node(label: str) -> str:
    """Return the term for the blank node `label`."""
    if not label:
        raise TermError("the blank node label is empty")
    return f"<_:{_IRI_SPECIALS.sub(_format_numeric_escape, label)}>"


def format_literal(
    lexical: str, datatype: str = "", language: str = "", direction: str = ""
) -> str:
    """Return the term for a literal. `datatype` is an IRI term."""
    quoted = f'"{_escape_string(lexical)}"'
    if language or direction:
        if not _LANGUAGE.fullmatch(language):
            raise TermError(f"{language[:80]!r} is not a language tag")
        if direction not in ("", "ltr", "rtl"):
            raise TermError(f"the base direction must be ltr or rtl, not {direction[:80]!r}")
        return f"{quoted}@{language.lower()}{direction and '--'}{direction}"
    if datatype in ("", XSD_STRING):
        return quoted
    if not is_iri(datatype):
        raise TermError(f"a datatype must be an IRI, not {datatype[:80]}")
    return f"{quoted}^^{datatype}"


def format_triple_term(s: str, p: str, o: str) -> str:
    """Return the triple term for the terms `s`, `p` and `o`."""
    _check_triple(s, p)
    return f"<<( {s} {p} {o} )>>"


def make_row(op: str, s: str, p: str, o: str, g: str = "") -> Row:
    """Return a row after validating each term's position. The default graph becomes ""."""
    _check_triple(s, p)
    if g in DEFAULT_GRAPHS:
        g = ""
    elif g == UNION_GRAPH:
        raise TermError(f"the union graph {g} is read-only; specify a single graph")
    elif g and not (is_iri(g) or is_blank(g)):
        raise TermError(f"a graph name must be an IRI or a blank node, not {g[:80]}")
    return (op, s, p, o, g)


def is_blank(term: str) -> bool:
    """Return whether `term` is a blank node."""
    return term.startswith("<_:")


def is_triple_term(term: str) -> bool:
    """Return whether `term` is a triple term."""
    return term.startswith("<<")


def is_literal(term: str) -> bool:
    """Return whether `term` is a literal."""
    return term.startswith('"')


def is_iri(term: str) -> bool:
    """Return whether `term` is an IRI."""
    return term[:1] == "<" and term[1] not in "<_"


def parse_iri(term: str) -> str:
    """Return the unescaped IRI of the IRI term `term`."""
    return unescape(term[1:-1])


def parse_blank_label(term: str) -> str:
    """Return the unescaped label of the blank node `term`."""
    return unescape(term[3:-1])


def parse_literal(term: str) -> LiteralParts:
    """Split the literal `term` into its components."""
    quoted, _, suffix = term.rpartition('"')
    lexical = unescape(quoted[1:])
    if suffix.startswith("@"):
        language, _, direction = suffix[1:].partition("--")
        return LiteralParts(lexical, "", language, direction)
    return LiteralParts(lexical, suffix[2:], "", "")


def parse_triple_term(term: str) -> tuple[str, str, str]:
    """Return the subject, predicate and object of the triple term `term`."""
    parts, depth, start = [], 0, 0
    for token in _TRIPLE_PART.finditer(term, 4, len(term) - 4):
        if depth == 0:
            start = token.start()
        depth += (token[0] == "<<(") - (token[0] == ")>>")
        if depth == 0:
            parts.append(term[start : token.end()])
    return parts[0], parts[1], parts[2]


def unescape(text: str) -> str:
    """Decode the N-Triples escape sequences in `text`."""
    if "\\" not in text:
        return text
    # The standard escapes mean the same to Python's codec, which needs no callback for each.
    if not _NONSTANDARD_ESCAPE.search(text.replace("\\\\", "")):
        try:
            decoded = codecs.unicode_escape_decode(text.encode("latin-1", "backslashreplace"))[0]
            decoded.encode()
            return decoded
        except UnicodeError:
            pass  # The digits are invalid, or encode a surrogate.
    return _ESCAPE.sub(_decode_escape, text)


def _escape_string(lexical: str) -> str:
    escaped = lexical.replace("\\", "\\\\").replace('"', '\\"')
    if escaped.isprintable():
        return escaped
    # The frequent control characters need no callback.
    escaped = escaped.replace("\n", "\\n").replace("\r", "\\r").replace("\t", "\\t")
    return _CONTROL_CHARACTERS.sub(_format_string_escape, escaped)


def _check_triple(s: str, p: str) -> None:
    if is_literal(s):
        raise TermError(f"a literal cannot be a subject: {s[:80]}")
    if not is_iri(p):
        raise TermError(f"a predicate must be an IRI, not {p[:80]}")


def _decode_escape(escape: re.Match[str]) -> str:
    if (char := _UNESCAPED.get(escape[4])) is not None:
        return char
    digits = escape[1] or escape[2] or escape[3] or ""
    if not _HEX.fullmatch(digits):
        raise TermError(f"{escape[0]} is not a valid escape")
    code_point = int(digits, 16)
    if code_point > 0x10FFFF or 0xD800 <= code_point <= 0xDFFF:
        raise TermError(
            f"the escape {escape[0]} encodes U+{code_point:04X}, which is not a Unicode scalar "
            "value; expected 0 to D7FF or E000 to 10FFFF, as in \\U0001F600"
        )
    return chr(code_point)


def _format_numeric_escape(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04X}"


def _format_string_escape(match: re.Match[str]) -> str:
    letter = _SHORT_ESCAPES.get(match[0])
    return f"\\{letter}" if letter else _format_numeric_escape(match)
