"""An incremental parser of SPARQL JSON results."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from syncd import terms
from syncd.errors import Unavailable

MAX_RESPONSE_SIZE = 256 * 2**20
"""The limit for one row."""
_ARRAY_START = re.compile(r'"bindings"\s*:\s*\[')
_SEPARATOR = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(strict=False)


def parse_bindings(chunks: Iterable[bytes], store_name: str) -> Iterator[dict[str, str]]:
    """Yield each solution in `chunks`, as term text by variable name.

    Raises `Unavailable`, located at `store_name`, if the document is truncated or malformed.
    """
    try:
        for solution in _parse_solutions(codecs.iterdecode(chunks, "utf-8-sig"), store_name):
            yield {name: format_json_term(term) for name, term in solution.items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Unavailable(
            "the response is not a complete SPARQL result",
            code="query-result-incomplete",
            where=store_name,
            hint="The store may have a query timeout; see its log.",
        ) from None


def _parse_solutions(chunks: Iterator[str], store_name: str) -> Iterator[Any]:
    def extend_text(text: str) -> str:
        _check_size(len(text), store_name)
        # Doubling keeps the time linear when one solution spans many chunks.
        return text + _read_minimum_bytes(chunks, len(text))

    text = ""
    while not (match := _ARRAY_START.search(text)):
        text = extend_text(text)
    index, decode = match.end(), _DECODER.raw_decode
    head = text[:index]
    while True:
        with suppress(ValueError, IndexError):
            while text[index := _SEPARATOR.match(text, index).end()] != "]":  # type: ignore[union-attr]
                solution, index = decode(text, index)
                yield solution
            break
        text, index = extend_text(text[index:]), 0
    # A server that fails after its status line can only report that in the rest of the body.
    envelope, size = [head, text[index:]], 0
    for chunk in chunks:
        _check_size(size := size + len(chunk), store_name)
        envelope.append(chunk)
    if _DECODER.decode("".join(envelope))["results"]["bindings"] != []:
        raise ValueError("the parsed array is not results.bindings")


def _check_size(size: int, store_name: str) -> None:
    if size > MAX_RESPONSE_SIZE:
        raise Unavailable(
            f"the response has over {MAX_RESPONSE_SIZE >> 20} MiB without a complete row",
            code="query-result-row-too-large",
            where=store_name,
        )


def _read_minimum_bytes(chunks: Iterator[str], size: int) -> str:
    parts = []
    for chunk in chunks:
        parts.append(chunk)
        if (size := size - len(chunk)) <= 0:
            break
    if not parts:
        raise ValueError("the result is truncated")
    return "".join(parts)


def format_json_term(term: Any) -> str:
    """Return the term text of one term in the SPARQL JSON results format."""
    kind, value = term["type"], term["value"]
    if kind == "uri":
        return terms.format_unchecked_iri(value)
    if kind == "bnode":
        return terms.format_blank_node(value)
    if kind == "triple":
        parts = (format_json_term(value[part]) for part in ("subject", "predicate", "object"))
        return f"<<( {' '.join(parts)} )>>"
    datatype = terms.format_unchecked_iri(term["datatype"]) if "datatype" in term else ""
    return terms.format_literal(value, datatype, term.get("xml:lang", ""), term.get("its:dir", ""))
