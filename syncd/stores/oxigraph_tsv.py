"""Reads Oxigraph's TSV results, in which most rows already are quad lines."""

import re
from collections.abc import Iterable, Iterator

from syncd import terms
from syncd.errors import Unavailable
from syncd.formats.sparql_results import MAX_RESPONSE_SIZE, parse_bindings

TSV_RESULTS = "text/tab-separated-values"

_HEADER = "?g\t?s\t?p\t?o\t?n\n"
# Each of these matches only text that is canonical.
_IRI = r'<[^\x00-\x20<>"{}|^`\\]++>'
_STRING = r'"(?:[^"\\\x00-\x1f\x7f\ufffe\uffff]++|\\[tnr"\\])*+"'
_SUFFIX = rf"@[a-z]++(?:-[a-z0-9]++)*+|\^\^(?!{re.escape(terms.XSD_STRING)}){_IRI}"
_ROW = re.compile(
    rf"((?:{_IRI})?+\t{_IRI}\t{_IRI}\t"
    rf"(?:(?:{_IRI}|{_STRING}(?:{_SUFFIX})?+)(?=\t)|(?=[-0-9tf])))"
    r"((?<=\t)(?:-?[0-9]++(?:\.[0-9]++)?+|true|false))?+\t\n|(.*+\n)"
)
_COUNT_ROW = re.compile(r"\t{4}([0-9]++)\n")
_INTEGER, _DECIMAL, _BOOLEAN = (
    f"<{terms.XSD}{name}>" for name in ("integer", "decimal", "boolean")
)


class TsvError(Exception):
    """The response is not valid TSV with the variables g, s, p, o and n."""


def parse_quad_rows(chunks: Iterable[bytes]) -> Iterator[list[str] | int]:
    """Yield batches of quad lines, and the number in a row that binds only n."""
    texts = _split_at_line_ends(chunks)
    if not (first_text := next(texts, "")).startswith(_HEADER):
        raise TsvError
    yield from _parse_rows(first_text[len(_HEADER) :])
    for text in texts:
        yield from _parse_rows(text)


def _split_at_line_ends(chunks: Iterable[bytes]) -> Iterator[str]:
    buffer = bytearray()
    for chunk in chunks:
        if end := chunk.rfind(b"\n") + 1:
            try:
                text = (buffer + chunk[:end]).decode()
            except UnicodeDecodeError:
                raise TsvError from None
            yield text
            buffer.clear()
        buffer += chunk[end:]
        if len(buffer) > MAX_RESPONSE_SIZE:
            raise TsvError
    if buffer:
        raise TsvError


def _parse_rows(text: str) -> Iterator[list[str] | int]:
    matches = _ROW.findall(text)
    yield [
        f'{line}"{bare}"^^{_DECIMAL if "." in bare else _BOOLEAN if bare[-1] == "e" else _INTEGER}'
        if bare
        else line
        for line, bare, _ in matches
        if line
    ]
    other_rows = []
    for row in [row for _, _, row in matches if row]:
        if match := _COUNT_ROW.fullmatch(row):
            yield int(match[1])
        else:
            other_rows.append(row)
    if other_rows:
        yield _convert_rows(other_rows)


def _convert_rows(rows: list[str]) -> list[str]:
    """Return the quad lines of `rows` with any terms, which Oxigraph converts to JSON."""
    from pyoxigraph import QueryResultsFormat, QuerySolutions, parse_query_results

    try:
        solutions = parse_query_results("".join([_HEADER, *rows]), QueryResultsFormat.TSV)
        assert isinstance(solutions, QuerySolutions)
        content = solutions.serialize(format=QueryResultsFormat.JSON) or b""
        return [
            f"{row.get('g', '')}\t{row['s']}\t{row['p']}\t{row['o']}"
            for row in parse_bindings([content], "")
        ]
    except (SyntaxError, KeyError, Unavailable):
        raise TsvError from None
