"""Reads binary patches: concatenated Thrift rows in the compact protocol."""

from collections.abc import Iterable, Iterator
from typing import Any, cast

from thrift.protocol.fastbinary import decode_compact
from thrift.protocol.TCompactProtocol import TCompactProtocol
from thrift.protocol.TProtocol import TProtocolException
from thrift.transport.TTransport import TMemoryBuffer

from syncd import terms
from syncd.formats.patch_events import (
    MAX_ROW_SIZE,
    Event,
    Kind,
    ParseFailure,
    Prefix,
    convert_header_iri,
    normalize_header_name,
)
from syncd.formats.patch_thrift.row_matcher import RowMatcher, TermCache
from syncd.formats.patch_thrift.schema import MARKERS, MAX_NESTING, ROW, Struct
from syncd.terms import TermError

_DIRECTIONAL = f"<{terms.RDF}dirLangString>"
_INVALID_ROW = "the bytes are not a valid row of a binary patch"
_TOO_LONG = f"the row is longer than the limit of {MAX_ROW_SIZE >> 20} MiB"
_TOO_DEEP = f"triple terms nest deeper than the binary syntax's limit of {MAX_NESTING}"


class _CorruptInputError(Exception):
    """Parsing cannot resume, because the syntax has no delimiter between rows."""


def read_binary(
    chunks: Iterable[bytes], offset: int = 0, line: int = 1, *, fast: bool = True
) -> Iterator[Event]:
    """Yield the events in `chunks`, which begin at byte `offset`, after row `line` unless at 0."""
    return _BinaryReader(offset, line if offset else line - 1, fast).read_events(iter(chunks))


class _BinaryReader:
    def __init__(self, offset: int, rows_read: int, fast: bool) -> None:
        self._offset = offset
        self._row_number = rows_read
        self._matcher = RowMatcher() if fast else None
        self._iris = TermCache(lambda raw: terms.format_iri(_decode_string(raw)))

    def read_events(self, chunks: Iterator[bytes]) -> Iterator[Event]:
        pieces: list[bytes] = []
        end, unparsed_size = self._offset, 0
        try:
            for chunk in chunks:
                pieces.append(chunk)
                end += len(chunk)
                # Retry a long, unfinished row only when it has doubled, to stay linear.
                if unparsed_size > 2**16 and end - self._offset <= min(
                    2 * unparsed_size, MAX_ROW_SIZE
                ):
                    continue
                data = b"".join(pieces)
                yield from self._scan_rows(data)
                unparsed_size = end - self._offset
                pieces = [data[len(data) - unparsed_size :]]
                if unparsed_size > MAX_ROW_SIZE:
                    raise _CorruptInputError(_TOO_LONG)
            yield from self._scan_rows(b"".join(pieces))
            cause = "the input ends inside a row"
        except _CorruptInputError as error:
            cause = str(error)
            code = "invalid-row" if cause == _INVALID_ROW else "input-limit-exceeded"
            failure = ParseFailure(self._row_number + 1, cause, code=code)
            yield "BAD", failure, failure.line, self._offset
            end += sum(map(len, chunks))
        if self._offset < end:
            yield "CUT", ParseFailure(self._row_number + 1, cause), self._row_number + 1, end

    def _scan_rows(self, data: bytes) -> Iterator[Event]:
        """Yield the events of all complete rows in `data`."""
        transport = TMemoryBuffer(data)
        protocol = TCompactProtocol(transport, MAX_ROW_SIZE, container_length_limit=0)
        buffer, start, matcher = transport.cstringio_buf, self._offset, self._matcher
        while (index := self._offset - start) < len(data):
            if matcher and (control := matcher.match_control_row(data, index)):
                kind, value, end = control
                yield self._build_event(kind, value, 1, start + end)
                continue
            rows, end = matcher.match_data_rows(data, index) if matcher else ([], index)
            if rows:
                yield self._build_event("ROWS", rows, len(rows), start + end)
                continue
            buffer.seek(index)
            try:
                row = decode_compact(None, protocol, ROW)
            except EOFError:
                return
            except TProtocolException:
                raise _CorruptInputError(_TOO_DEEP) from None
            except (OverflowError, TypeError, ValueError):
                raise _CorruptInputError(_INVALID_ROW) from None
            yield self._build_event(*self._convert_row(row), 1, start + buffer.tell())

    def _convert_row(self, row: Struct) -> tuple[Kind, Any]:
        if len(vars(row)) != 1:
            raise _CorruptInputError(_INVALID_ROW)
        iris = self._iris
        try:
            if quad := row.add or row.delete:
                graph = _convert_term(quad.g, iris) if quad.g else ""
                s, p, o = [_convert_term(term, iris) for term in (quad.s, quad.p, quad.o)]
                return "ROWS", [terms.make_row("A" if row.add else "D", s, p, o, graph)]
            if row.header:
                term = row.header.term
                iri = term.iri if term else None
                value = (
                    convert_header_iri(_decode_string(iri.text))
                    if iri
                    else _convert_term(term, iris)
                )
                return "H", (normalize_header_name(_decode_string(row.header.name)), value)
            if prefix := row.add_prefix or row.delete_prefix:
                graph = _convert_term(prefix.g, iris) if prefix.g else ""
                namespace = _decode_string(prefix.text) if row.add_prefix else None
                is_default = graph in terms.DEFAULT_GRAPHS or terms.is_literal(graph)
                return "PREFIX", Prefix(
                    "" if is_default else graph, _decode_string(prefix.name), namespace
                )
        except TermError as error:
            return "BAD", ParseFailure(
                self._row_number + 1, str(error), structural=bool(row.header)
            )
        if row.marker not in range(len(MARKERS)):
            raise _CorruptInputError(_INVALID_ROW)
        return cast(Kind, MARKERS[row.marker]), None

    def _build_event(self, kind: Kind, value: Any, row_count: int, end: int) -> Event:
        self._row_number += row_count
        self._offset = end
        return kind, value, self._row_number, end


def _convert_term(term: Struct | None, iris: TermCache) -> str:
    if term is None:
        raise TermError("the row has no subject, predicate or object")
    if iri := term.iri:
        return iris[iri.text]
    if literal := term.literal:
        if literal.prefixed_datatype:
            raise TermError("a datatype must be a full IRI, not a prefixed name")
        lexical = _decode_string(literal.text)
        datatype = "" if literal.datatype is None else iris[literal.datatype]
        if literal.direction:
            return terms.format_literal(
                lexical, "", _decode_string(literal.language), _decode_string(literal.direction)
            )
        if not literal.language:
            return terms.format_literal(lexical, datatype)
        if datatype == _DIRECTIONAL:
            raise TermError(
                "the literal's base direction is missing; Jena omits it in the binary syntax"
            )
        return terms.format_literal(lexical, "", _decode_string(literal.language))
    if term.blank:
        return terms.format_blank_node(_decode_string(term.blank.text))
    if triple := term.triple:
        return terms.format_triple_term(
            *(_convert_term(part, iris) for part in (triple.s, triple.p, triple.o))
        )
    raise TermError("a term must be an IRI, a blank node, a literal or a triple term")


def _decode_string(raw: bytes | None) -> str:
    if raw is None:
        raise TermError("a required string field of the row is missing")
    try:
        return raw.decode()
    except UnicodeDecodeError:
        raise TermError("the row is not valid UTF-8") from None
