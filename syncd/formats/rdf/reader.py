"""Reads RDF documents as adds."""

from collections.abc import Iterator
from io import BufferedIOBase

from syncd.formats.patch_events import Event
from syncd.formats.rdf.blocks import Block, ParseOptions, RdfSyntaxError, read_line_blocks
from syncd.formats.rdf.file_types import get_syntax

_DEFAULT_OPTIONS = ParseOptions()


def read_document_events(
    stream: BufferedIOBase, name: str, options: ParseOptions = _DEFAULT_OPTIONS
) -> Iterator[Event]:
    """Yield ROWS and BAD events. Blank nodes get the same labels on every run."""
    line = end = 0
    try:
        for block in read_blocks(stream, name, options):
            rows, failures = block.parse_rows()
            line, end = block.line, end + len(block.content)
            if rows:
                yield "ROWS", rows, line, end
            for failure in failures:
                yield "BAD", failure, failure.line, end
    except RdfSyntaxError as error:
        yield "BAD", error.failure, error.failure.line, end


def read_blocks(
    stream: BufferedIOBase, name: str, options: ParseOptions = _DEFAULT_OPTIONS
) -> Iterator[Block]:
    """Return the blocks of the document `name`. Iterating may raise `RdfSyntaxError`."""
    syntax = get_syntax(name)
    assert syntax, name
    if syntax in ("nq", "nt"):
        return read_line_blocks(stream)
    from syncd.formats.rdf.document_parser import read_document_blocks

    return read_document_blocks(stream, syntax, options)
