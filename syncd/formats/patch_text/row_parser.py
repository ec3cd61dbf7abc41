"""The tokenizer-based parser of one row of patch text, which accepts the full grammar."""

from typing import Any

from syncd import terms
from syncd.errors import truncate_text
from syncd.formats.patch_events import Kind, Prefix, convert_header_iri, normalize_header_name
from syncd.formats.patch_text.grammar import BARE, BLANK, GAP, IRI, LITERAL, canonicalize_term
from syncd.formats.signatures import WrongFormatError, diagnose_text
from syncd.lazy_patterns import compile_lazily
from syncd.terms import MAX_NESTING, TermError

MARKERS: dict[str, Kind] = {"TX": "TX", "TB": "TX", "TC": "TC", "TA": "TA", "Z": "Z"}

_TOKEN = compile_lazily(
    rf"{GAP}(?:(?P<term>{IRI}|{LITERAL}|{BARE}|{BLANK})|(?P<dot>\.)|(?P<open><<\(?)"
    r"|(?P<close>\)?>>)|(?P<word>[^\W\d][\w-]*+(?::[\w-]*+)?)|(?P<end>\Z)|(?P<other>\S++|[\s\S]))"
)
_SUFFIX_MAY_FOLLOW = compile_lazily(rf"{GAP}(?:\^\^{GAP})?\Z")
_DRAFT = "the 2013 draft of RDF Patch (@prefix, prefixed names, R), which is not supported"


class IncompleteRowError(Exception):
    """The text ends inside the row."""


class RowParser:
    """Parses the row at `text[index:limit]`, leaving `index` after the last token read."""

    def __init__(self, text: str, index: int, limit: int) -> None:
        self._text = text
        self.index = index
        self._limit = limit

    def parse_row(self) -> tuple[Kind, Any]:
        """Parse a patch row, and return its event kind and value."""
        start = self.index
        kind, code = self._read_token()
        if code in ("A", "D"):
            return "ROWS", [self._parse_data_row(code)]
        if code in MARKERS:
            self._expect_dot(code)
            return MARKERS[code], None
        if code == "H":
            return "H", self._parse_header()
        if code in ("PA", "PD"):
            return "PREFIX", self._parse_prefix(code)
        if cause := diagnose_text(self._text, start):
            raise WrongFormatError(cause)
        if code.lower() in ("@prefix", "prefix", "@base", "base"):
            raise WrongFormatError(
                f"the input is Turtle, whose file name must end in .ttl, or {_DRAFT}"
            )
        if code.startswith(("<?xml", "<!DOCTYPE", "<rdf:RDF", "{", "[")):
            raise WrongFormatError(
                "the input is XML or JSON, not a patch: it begins with "
                f"{truncate_text(code, 20)!r}; use the file extension .rdf or .jsonld"
            )
        if "\0" in code or "\udcff" in code:
            raise WrongFormatError("the input is not UTF-8 text; if it is UTF-16, save it as UTF-8")
        if kind == "term":
            raise WrongFormatError(
                f"a data row begins with A or D, not {truncate_text(code)!r}; for N-Quads, use "
                "the file extension .nq"
            )
        raise TermError(
            f"unknown row code {truncate_text(code)!r}; expected H, TX, TC, TA, A, D, PA or PD"
        )

    def parse_statement(self) -> tuple[Kind, Any]:
        """Parse an N-Quads statement as an add, and return its event kind and value."""
        return "ROWS", [self._parse_data_row("A")]

    def _parse_data_row(self, op: str) -> terms.Row:
        row_terms: list[str] = []
        kind, token = self._read_token()
        while kind != "dot":
            if len(row_terms) == 4 or (kind == "word" and len(row_terms) == 3 and ":" not in token):
                raise TermError(
                    f"expected the '.' that ends the row, found {truncate_text(token)!r}"
                )
            row_terms.append(self._parse_term(kind, token))
            kind, token = self._read_token()
        if len(row_terms) < 3:
            raise TermError(f"a data row requires 3 or 4 terms, but this one has {len(row_terms)}")
        return terms.make_row(op, *row_terms)

    def _parse_header(self) -> tuple[str, str]:
        field = normalize_header_name(self._parse_name("a header name"))
        kind, token = self._read_token()
        is_iri_token = kind == "term" and token[0] == "<"
        if is_iri_token and not (iri := terms.unescape(token[1:-1])).startswith("_:"):
            value = convert_header_iri(iri)
        else:
            value = self._parse_term(kind, token)
        end = self.index
        kind, _ = self._read_token()
        if kind != "dot":
            # rdflib omits the dot from this header.
            if field != "prev" or self._text.find("\n", end, self.index) < 0:
                raise TermError(f"expected the '.' that ends the header {truncate_text(field)!r}")
            self.index = end
        return field, value

    def _parse_prefix(self, code: str) -> Prefix:
        name = self._parse_name("a prefix")
        is_quoted = self._text[self.index - 1] in "\"'"
        namespace = None
        if code == "PA":
            value = self._parse_term(*self._read_token())
            if terms.is_literal(value):
                namespace = terms.parse_literal(value).lexical
            elif terms.is_iri(value):
                namespace = terms.parse_iri(value)
            else:
                raise TermError(
                    f"the namespace of a prefix must be an IRI, not {truncate_text(value)}"
                )
        graph = ""
        kind, token = self._read_token()
        if kind != "dot":
            graph = self._parse_term(kind, token)
            self._expect_dot(code)
        # Where Jena has a graph, rdflib's PD (whose prefix is bare) repeats the namespace.
        is_namespace = terms.is_literal(graph) or (code == "PD" and not is_quoted)
        if is_namespace or graph in terms.DEFAULT_GRAPHS:
            graph = ""
        return Prefix(graph, name, namespace)

    def _parse_name(self, description: str) -> str:
        kind, token = self._read_token()
        if kind == "word":
            return token.removesuffix(":")
        if kind == "term" and token[0] in "\"'":
            return terms.parse_literal(canonicalize_term(token)).lexical
        raise TermError(f"expected {description}, found {truncate_text(token)!r}")

    def _parse_term(self, kind: str, token: str, depth: int = 0) -> str:
        if kind == "term":
            return canonicalize_term(token)
        if kind != "open":
            raise TermError(_describe_invalid_term(kind, token))
        if depth == MAX_NESTING:
            raise TermError(f"triple terms nest deeper than the limit of {MAX_NESTING}")
        s, p, o = (self._parse_term(*self._read_token(), depth + 1) for _ in range(3))
        closing = ")>>" if token == "<<(" else ">>"
        if self._read_token()[1] != closing:
            raise TermError(f"expected the {closing} that ends the triple term")
        return terms.format_triple_term(s, p, o)

    def _expect_dot(self, code: str) -> None:
        kind, token = self._read_token()
        if kind != "dot":
            raise TermError(
                f"expected the '.' that ends the {code} row, found {truncate_text(token)!r}"
            )

    def _read_token(self) -> tuple[str, str]:
        match = _TOKEN.match(self._text, self.index, self._limit)
        assert match and match.lastgroup
        kind = match.lastgroup
        token = match[kind]
        if kind == "end" or (kind == "other" and token.startswith(('"""', "'''"))):
            raise IncompleteRowError
        is_string = kind == "term" and token[-1] in "\"'"
        if is_string and _SUFFIX_MAY_FOLLOW.match(self._text, match.end(), self._limit):
            raise IncompleteRowError
        self.index = match.end()
        return kind, token


def _describe_invalid_term(kind: str, token: str) -> str:
    excerpt = truncate_text(token)
    if kind == "word" and ":" in token:
        return f"{excerpt} is a prefixed name; patches need full IRIs in <…>"
    if token == "R":
        return f"this is {_DRAFT}"
    if token[0] == "<":
        return f"the IRI that begins {excerpt} has a space, an invalid escape or no closing '>'"
    if token[0] in "\"'":
        return f"the string that begins {excerpt} is not closed on its line"
    if token.startswith("^^"):
        return "a datatype must be a full IRI in <…>"
    return f"expected a term, found {excerpt!r}"
