"""Blocks of N-Quads, into which every RDF document is converted, and the parsers' shared types."""

import re
import shlex
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from io import BufferedIOBase
from typing import NamedTuple

from syncd.errors import truncate_text
from syncd.formats.patch_events import MAX_ROW_SIZE, ParseFailure
from syncd.formats.patch_text.reader import read_statements
from syncd.formats.signatures import diagnose_encoding
from syncd.terms import Row

ANONYMOUS_LABEL_PREFIX = "anon~"
"""No explicit label can collide with it, because labels cannot contain a tilde."""

# Cursors within a snapshot count blocks, so this is part of their format.
BLOCK_SIZE = 2**17

_GROUP_LINE_COUNT = 32
_STATEMENT = re.compile(rb"^[ \t\r]*+[^#\n]", re.MULTILINE)
_VERSION_DIRECTIVE = re.compile(rb'[ \t]*+VERSION[ \t]*+"[^"]*+"\s*+(?:#.*)?')


class Block(NamedTuple):
    """Complete statements, as N-Quads. A file yields the same blocks on every run."""

    content: bytes
    line: int
    line_based: bool = True
    """If false, `line` is approximate, and an invalid statement cannot be skipped."""

    def parse_rows(self) -> tuple[list[Row], list[ParseFailure]]:
        """Parse the block, and return its rows and its parse failures."""
        content = self.content
        rows, failures = _parse_statements(content, self.line)
        if not self.line_based:
            return rows, [failure._replace(line=self.line, structural=True) for failure in failures]
        if failures or len(rows) not in _count_statements(content):
            # The reader lets a row span lines, so an invalid line could consume valid ones.
            rows, failures = _parse_lines(content.split(b"\n"), self.line, len(failures))
        return rows, failures


class RdfSyntaxError(Exception):
    """A syntax error after which parsing of the document cannot resume."""

    def __init__(self, line: int, cause: str, code: str = "") -> None:
        super().__init__(cause)
        self.failure = ParseFailure(line, cause, code=code or "invalid-rdf-document")


ContextLoader = Callable[[str], bytes]
"""Returns the JSON-LD context document at a URL. Its exceptions reach the reader's caller."""


def reject_context(url: str) -> bytes:
    """Raise `RdfSyntaxError` for `url`. This is the default `ContextLoader`."""
    url = truncate_text(url, 200)
    raise RdfSyntaxError(
        1,
        f"the @context {url} is remote, and remote contexts are not fetched; "
        f"download it and add --context {shlex.quote(f'{url}=FILE')}",
        code="jsonld-context-unavailable",
    )


class ParseOptions(NamedTuple):
    """The inputs, other than its content, that determine a document's statements."""

    base: str | None = None
    """Resolves relative IRIs, unless the document declares its own base."""
    load_context: ContextLoader = reject_context
    document_url: str = ""
    """Resolves relative `@context` references."""


def read_first_bytes(stream: BufferedIOBase, allow_utf16: bool = False) -> bytes:
    """Read the first block of `stream`, without any byte order mark."""
    head = stream.read(BLOCK_SIZE)
    if cause := diagnose_encoding(head, allow_utf16):
        raise RdfSyntaxError(1, cause, code="wrong-file-format")
    return head.removeprefix(BOM_UTF8)


def read_line_blocks(stream: BufferedIOBase) -> Iterator[Block]:
    """Split N-Triples or N-Quads into blocks, at line ends."""
    line, content = 1, read_first_bytes(stream)
    while content:
        rest = stream.readline(MAX_ROW_SIZE)
        if len(rest) == MAX_ROW_SIZE:
            cause = f"the line is longer than the limit of {MAX_ROW_SIZE >> 20} MiB"
            raise RdfSyntaxError(line + content.count(b"\n"), cause, code="input-limit-exceeded")
        content += rest
        yield Block(content, line)
        line += content.count(b"\n")
        content = stream.read(BLOCK_SIZE)


def _count_statements(content: bytes) -> Iterator[int]:
    """Yield a fast estimate of the number of statement lines, then the exact number."""
    yield content.count(b"\n") + (not content.endswith(b"\n"))
    yield len(_STATEMENT.findall(content))


def _parse_lines(
    lines: list[bytes], first_line: int, failure_count: int
) -> tuple[list[Row], list[ParseFailure]]:
    """Parse `lines` in groups, and each line of a group that has an error on its own."""
    rows: list[Row] = []
    failures: list[ParseFailure] = []
    for start in range(0, len(lines), _GROUP_LINE_COUNT):
        group = lines[start : start + _GROUP_LINE_COUNT]
        if failure_count * _GROUP_LINE_COUNT < len(lines):  # Otherwise most groups have one.
            content = b"\n".join([*group, b""])
            group_rows, group_failures = _parse_statements(content, first_line + start)
            if not group_failures and len(group_rows) in _count_statements(content):
                rows += group_rows
                continue
        for line_number, line in enumerate(group, first_line + start):
            if not _VERSION_DIRECTIVE.fullmatch(line):
                line_rows, line_failures = _parse_statements(line + b"\n", line_number)
                rows += line_rows
                failures += line_failures
    if failures and failures[-1].line == first_line + len(lines) - 1:  # That line has no line end.
        failures[-1] = failures[-1]._replace(is_truncated=True)
    return rows, failures


def _parse_statements(content: bytes, line: int) -> tuple[list[Row], list[ParseFailure]]:
    rows: list[Row] = []
    failures: list[ParseFailure] = []
    for kind, value, _, _ in read_statements([content], 0, line):
        if kind == "ROWS":
            rows += value
        else:
            failures.append(value._replace(text=value.text.rstrip(), structural=False))
    return rows, failures
