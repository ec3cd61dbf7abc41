"""Reads RDF Patch text: single-line rows by regular expression, all others by the tokenizer."""

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from syncd.formats.patch_events import MAX_ROW_SIZE, Event, Kind, ParseFailure, Prefix
from syncd.formats.patch_text.grammar import (
    CANONICAL_ASCII_IRI,
    CANONICAL_ASCII_LITERAL,
    GAP,
    LINE_END,
    LONG_STRING,
    ROW_END,
    SHORT_STRING,
    canonicalize_term,
    compile_row_pattern,
)
from syncd.formats.patch_text.row_parser import MARKERS, IncompleteRowError, RowParser
from syncd.formats.signatures import WrongFormatError, diagnose_text
from syncd.lazy_patterns import compile_lazily
from syncd.terms import Row, TermError, make_row

_HEADER_VALUE = f"({CANONICAL_ASCII_IRI}|{CANONICAL_ASCII_LITERAL})"
_CONTROL_ROW = compile_lazily(
    rf"{GAP}(?:({'|'.join(MARKERS)})"
    rf"|H[ \t]++(?!previous|true|false)([a-z]++)[ \t]++{_HEADER_VALUE}"
    rf'|PA "([\w-]*+)" (?:"([ !#-\[\]-~]*+)"|({CANONICAL_ASCII_IRI}))){ROW_END}'
)
# It excludes the short, unfinished row at the end of most chunks.
_DATA_ROW_START = compile_lazily(rf"{GAP}[AD<_][^\r\n]{{0,500}}+[\s\S]")
_GAP = compile_lazily(GAP)
_LINE_END = compile_lazily(f"(?:{LINE_END})?")
# After an invalid row, parsing resumes at the first line break outside a long string.
_REST_OF_ROW = compile_lazily(
    rf"(?:<[^\s<>]*+>|{LONG_STRING}|{SHORT_STRING}|[\"']{{3}}[\s\S]*+|#[^\n]*+|\\.|.)*+"
)
# An invalid row that may contain a marker or a header, and so is never safe to drop.
_STRUCTURAL = compile_lazily(
    r"^(?i:T[XBCA]|H\s)|^(?![AD]\s|P[AD]\s)(?:.{0,8}$|.*\0)|(?<![\w/#:-])T[XBCA][ \t]*+\.(?!\S)"
)
_TORN = compile_lazily(r".H (?:id|prev) <[^\s<>]*+> \.\s*$")

MISSING_DOT = "the row has no terminating '.'"
TORN_ROW = "a row is truncated and a new patch follows on its line, as after a crash of the writer"


def read_text(
    chunks: Iterable[bytes], offset: int = 0, line: int = 1, *, fast: bool = True
) -> Iterator[Event]:
    """Yield the events in `chunks`, which begin at byte `offset`, on `line`."""
    return TextReader(offset, line, fast).read_events(chunks)


def read_statements(chunks: Iterable[bytes], offset: int = 0, line: int = 1) -> Iterator[Event]:
    """Read N-Triples or N-Quads: rows that are all adds, and have no code."""
    return TextReader(offset, line, statements=True).read_events(chunks)


class TextReader:
    """Reads one input, which begins at byte `offset`, on `line`."""

    def __init__(self, offset: int, line: int, fast: bool = True, statements: bool = False) -> None:
        self._fast = fast
        self._statements = statements
        self._text = ""
        self._index = 0
        self._line = line
        # The byte offset is known for text[_measured], and computed incrementally.
        self._measured_index = 0
        self._offset = offset
        self._normalizing = False
        self._block_end = 0
        self._truncation_cause = ""

    def read_events(self, chunks: Iterable[bytes]) -> Iterator[Event]:
        """Yield the events in `chunks`."""
        decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        pieces: list[str] = []
        pending_size = 0
        for chunk in chunks:
            pieces.append(decoder.decode(chunk))
            pending_size += len(pieces[-1])
            unparsed_size = len(self._text) - self._index
            # Retry a long, unfinished row only when it has doubled, to stay linear.
            if unparsed_size > 2**16 and pending_size < min(
                unparsed_size, MAX_ROW_SIZE - unparsed_size + 1
            ):
                continue
            self._append_text(pieces)
            pieces, pending_size = [], 0
            yield from self._scan_text(final=False)
            if len(self._text) - self._index > MAX_ROW_SIZE:
                cause = f"the row is longer than the limit of {MAX_ROW_SIZE >> 20} MiB"
                failure = ParseFailure(self._line, cause, code="input-limit-exceeded")
                if diagnosis := diagnose_text(self._text, self._index):
                    failure = ParseFailure(self._line, diagnosis, code="wrong-file-format")
                yield self._build_event("BAD", failure, self._index)
                yield self._build_event("CUT", failure, self._index)
                return
        self._append_text([*pieces, decoder.decode(b"", final=True)])
        yield from self._scan_text(final=True)
        if self._index < len(self._text):
            truncation = ParseFailure(self._line, self._truncation_cause, self._text[self._index :])
            yield self._build_event("CUT", truncation, len(self._text))

    def _append_text(self, pieces: list[str]) -> None:
        self._compute_offset(self._index)
        self._text = "".join([self._text[self._index :], *pieces])
        self._index = self._measured_index = self._block_end = 0
        self._normalizing = False

    def _scan_text(self, final: bool) -> Iterator[Event]:
        text = self._text
        # A token that touches the end of the text may continue in the next chunk.
        limit = len(text) if final else max(map(text.rfind, "\n\r \t")) + 1
        # A read at the head of a log finds only a line break, and then compiles no pattern.
        fast = self._fast and not text.isspace() and (text.isascii() or _is_valid_utf8(text))
        while self._index < limit:
            event = (fast and self._match_event(limit)) or self._parse_row(limit, final)
            if not event:
                return
            yield event

    def _match_event(self, limit: int) -> Event | None:
        may_be_control = not self._statements and self._text[self._index] not in "AD"
        return (may_be_control and self._match_control_row()) or self._match_data_rows(limit)

    def _match_control_row(self) -> Event | None:
        if not (match := _CONTROL_ROW.match(self._text, self._index)):
            return None
        code, field, value, prefix, namespace, namespace_iri = match.groups()
        if code:
            return self._end_row(MARKERS[code], None, match.end())
        if field:
            return self._end_row("H", (field, value), match.end())
        namespace = namespace_iri[1:-1] if namespace_iri else namespace
        return self._end_row("PREFIX", Prefix("", prefix, namespace), match.end())

    def _match_data_rows(self, limit: int) -> Event | None:
        text, index = self._text, self._index
        if index >= self._block_end:
            # Most runs end at the next TC, and a search finds that faster than counting lines.
            self._block_end = text.find("\nTC .", index) + 1 or text.rfind("\n", index) + 1 or limit
        if not self._normalizing:
            pattern = compile_row_pattern(text.isascii(), self._statements)
            rows, end = pattern.findall(text, index, self._block_end), self._block_end
            if not rows[-1][1]:
                rows.pop()
                end = index
                for _ in rows:
                    end = text.index("\n", end) + 1
            if rows:
                if self._statements:
                    rows = [("A", s, p, o, g) for _, s, p, o, g in rows]
                self._index, self._line = end, self._line + len(rows)
                offset = self._compute_offset(text.rfind(".", 0, end) + 1)
                return "ROWS", rows, self._line - 1, offset
        rows, end = self._match_free_form_rows(index, self._block_end)
        return self._end_row("ROWS", rows, end) if rows else None

    def _match_free_form_rows(self, index: int, limit: int) -> tuple[list[Row], int]:
        """Return the consecutive valid data rows from `index` on, and the index after them."""
        rows: list[Row] = []
        if not _DATA_ROW_START.match(self._text, index, limit):
            return rows, index  # The pattern is slow to compile, and most input does not need it.
        pattern = compile_row_pattern(self._text.isascii(), self._statements, normalizing=True)
        with suppress(TermError):  # The tokenizer reports it, with its line.
            for match in pattern.finditer(self._text, index, limit):
                op, s, raw_s, p, raw_p, o, raw_o, g, raw_g = match.groups("")
                if raw_s:
                    s = f"<{raw_s}>" if raw_s[0] == "_" else canonicalize_term(raw_s)
                elif not s:
                    break
                if raw_o:
                    o = f"<{raw_o}>" if raw_o[0] == "_" else canonicalize_term(raw_o)
                if raw_p or raw_g:
                    p, g = p or canonicalize_term(raw_p), canonicalize_term(raw_g) if raw_g else g
                    rows.append(make_row(op or "A", s, p, o, g))
                else:
                    rows.append((op or "A", s, p, o, g))
                index = match.end()
        self._normalizing |= bool(rows)
        return rows, index

    def _end_row(self, kind: Kind, value: Any, end: int) -> Event:
        """Return the event for the row whose match ends with ROW_END at `end`, and advance."""
        text = self._text
        line = self._line = self._line + text.count("\n", self._index, end)
        self._index = end
        offset = self._compute_offset(text.rfind(".", 0, end) + 1)
        return kind, value, line - (text[end - 1] == "\n"), offset

    def _parse_row(self, limit: int, final: bool) -> Event | None:
        text = self._text
        start = _find_match_end(_GAP, text, self._index, limit)
        if start == limit:
            # Keep a comment that may continue; drop the finished lines before it.
            self._advance_index(
                limit if final else max(self._index, text.rfind("\n", 0, limit) + 1)
            )
            return None
        self._advance_index(start)
        parser = RowParser(text, start, limit)
        try:
            kind, value = parser.parse_statement() if self._statements else parser.parse_row()
            if not (text.isascii() or _is_valid_utf8(text[start : parser.index])):
                raise TermError("the row is not valid UTF-8; save the file as UTF-8")
        except IncompleteRowError:
            lacks_dot = final and self._is_complete_row(f"{text[start:limit]}\n.")
            self._truncation_cause = MISSING_DOT if lacks_dot else "the input ends inside a row"
            return None
        except TermError as error:
            self._truncation_cause = str(error)
            return self._skip_invalid_row(error, parser.index, limit)
        event = self._build_event(kind, value, parser.index)
        self._advance_index(_find_match_end(_LINE_END, text, parser.index, limit))
        return event

    def _is_complete_row(self, text: str) -> bool:
        parser = RowParser(text, 0, len(text))
        try:
            parser.parse_statement() if self._statements else parser.parse_row()
        except (IncompleteRowError, TermError):
            return False
        return True

    def _skip_invalid_row(self, error: TermError, error_index: int, limit: int) -> Event | None:
        text, start = self._text, self._index
        end = _find_match_end(_REST_OF_ROW, text, start, limit)
        if text.find("\n", max(end, error_index), limit) < 0:
            return None  # The rest of the line may still make the row valid.
        row = text[start:end].rstrip()
        is_torn = bool(_TORN.search(row))
        structural = not self._statements and (is_torn or bool(_STRUCTURAL.search(row)))
        failure = ParseFailure(self._line, str(error), row, structural, code="invalid-row")
        if is_torn:
            failure = failure._replace(cause=TORN_ROW, code="transaction-malformed")
        elif isinstance(error, WrongFormatError):
            failure = failure._replace(code="wrong-file-format")
        event = self._build_event("BAD", failure, start + len(row))
        self._advance_index(end + 1)
        return event

    def _build_event(self, kind: Kind, value: Any, end: int) -> Event:
        self._advance_index(end)
        return kind, value, self._line, self._compute_offset(end)

    def _advance_index(self, index: int) -> None:
        self._line += self._text.count("\n", self._index, index)
        self._index = index

    def _compute_offset(self, end: int) -> int:
        text, start, self._measured_index = self._text, self._measured_index, end
        if text.isascii():
            self._offset += end - start
        else:
            self._offset += len(text[start:end].encode("utf-8", "surrogateescape"))
        return self._offset


def _is_valid_utf8(text: str) -> bool:
    """Return whether `text` has no lone surrogate, which represents a byte of invalid UTF-8."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _find_match_end(pattern: re.Pattern[str], text: str, start: int, limit: int) -> int:
    match = pattern.match(text, start, limit)
    assert match
    return match.end()
