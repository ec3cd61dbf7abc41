"""Turns Turtle, TriG, RDF/XML and JSON-LD into blocks of N-Quads. It fetches nothing."""

import pickle
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from io import BufferedIOBase, BytesIO
from itertools import chain, islice
from tempfile import SpooledTemporaryFile
from typing import IO, cast

import pyoxigraph
from pyoxigraph import NamedNode, Quad, RdfFormat

from syncd import terms
from syncd.errors import truncate_text
from syncd.filesystem.temporary_files import discard_temporary_file, translate_write_errors
from syncd.formats.rdf.blank_node_labels import AnonymousNodes
from syncd.formats.rdf.blocks import (
    BLOCK_SIZE,
    Block,
    ParseOptions,
    RdfSyntaxError,
    read_first_bytes,
)
from syncd.formats.rdf.jsonld_contexts import inline_contexts
from syncd.formats.rdf.jsonld_validation import JsonLdValidator, serialize_quads
from syncd.formats.rdf.parser_limits import JsonLimits, TurtleLimits
from syncd.formats.rdf.xml_normalizer import XmlNormalizer, is_normalized

# Blocks end after a whole batch, so this is part of a snapshot cursor's format.
_QUAD_BATCH_SIZE = 64
_MAX_SPOOL_MEMORY = 2**22
_LOCATION = re.compile(r"^Parser error (?:at|between) line [^:]*: ")
_RELATIVE_IRI = "No scheme found in an absolute IRI"
_RELATIVE_IRI_CAUSE = "a relative IRI, and the file declares no base; set one with --base IRI"
_CONTEXT_REFERENCE = re.compile("No LoadDocumentCallback|Invalid remote context URL|@import")
_JSON_LD_KEYWORD = re.compile(rb'"@(?:context|id|graph|type)"')


class _ParserError(RdfSyntaxError):
    """An error that Oxigraph reported, with its original `message`."""

    def __init__(self, line: int, message: str, detail: str = "") -> None:
        cause = _LOCATION.sub("", message).replace(_RELATIVE_IRI, _RELATIVE_IRI_CAUSE)
        is_relative_iri = _RELATIVE_IRI_CAUSE in cause
        super().__init__(
            line,
            truncate_text(cause, 300) + detail,
            code="base-iri-missing" if is_relative_iri else "invalid-rdf-document",
        )
        self.message = message


class _ObservedStream:
    """The stream that the parser reads. Each chunk is first passed to the `observers`."""

    def __init__(self, chunks: Iterator[bytes], *observers: Callable[[bytes], None]) -> None:
        self._chunks = chunks
        self._observers = observers
        self._chunk = BytesIO()
        self._line_count = 0
        self.line = 1
        """The line on which the latest read began."""
        self.error: Exception | None = None
        """Raised while reading. The parser would replace it by an error of its own."""

    def read(self, size: int) -> bytes:
        if not (data := self._chunk.read(size)):
            try:
                chunk = next(self._chunks, b"")
                for observe in self._observers:
                    observe(chunk)
            except Exception as error:
                self.error = error
                raise
            self._chunk = BytesIO(chunk)
            data = self._chunk.read(size)
        if data:
            self.line = self._line_count + 1
            self._line_count += data.count(b"\n")
        return data


def read_document_blocks(
    stream: BufferedIOBase, syntax: str, options: ParseOptions
) -> Iterator[Block]:
    """Yield the statements of the document in `stream`."""
    if syntax in ("json", "jsonld"):
        if syntax == "json":
            _require_json_ld_keyword(stream)
        yield from _read_json_ld_blocks(stream, options)
        return
    block_count = 0
    try:
        for block in _parse_blocks(stream, syntax, options.base):
            yield block
            block_count += 1
    except _ParserError as error:
        is_invalid_iri = _RELATIVE_IRI in error.message or "code point ' '" in error.message
        if is_invalid_iri or not stream.seekable():
            raise
        # Jena only warns about a malformed IRI or language tag. The lenient parser leaves them
        # to `Block.read`, which applies the rules of N-Triples.
        stream.seek(0)
        blocks = _parse_blocks(stream, syntax, options.base, _serialize_unchecked_quads)
        yield from islice(blocks, block_count, None)


def read_unnormalized_xml_block(stream: BufferedIOBase) -> Block | None:
    """Return the first block as Oxigraph parses it without `XmlNormalizer`, if it can."""
    try:
        return next(_parse_blocks(stream, "rdf", None, normalize=False), None)
    except RdfSyntaxError:
        return None


def _parse_blocks(
    stream: BufferedIOBase,
    syntax: str,
    base: str | None,
    lenient_serializer: Callable[[Iterable[Quad]], bytes] | None = None,
    normalize: bool = True,
) -> Iterator[Block]:
    """With `lenient_serializer`, the parser leaves the validation of terms to that function."""
    with closing(AnonymousNodes(xml=syntax == "rdf")) as anonymous:
        placeholder = b""
        if syntax == "rdf":
            normalizer = XmlNormalizer()
            placeholder = f"@{normalizer.empty_language_tag}".encode()
            source = _ObservedStream(
                _read_xml_chunks(stream, normalizer, normalize), anonymous.scan_text
            )
        else:
            limits = JsonLimits() if syntax == "jsonld" else TurtleLimits()
            source = _ObservedStream(_read_chunks(stream), limits.check_chunk, anonymous.scan_text)
        serialize, lenient = lenient_serializer or serialize_quads, bool(lenient_serializer)
        with _translate_parser_errors(source):
            rdf_format = RdfFormat.from_extension(syntax)
            quads = pyoxigraph.parse(
                cast(IO[bytes], source), rdf_format, base_iri=base, lenient=lenient
            )
            content, line = bytearray(), 1
            while batch := serialize(islice(quads, _QUAD_BATCH_SIZE)):
                content += anonymous.relabel_nodes(batch.replace(placeholder, b""))
                if len(content) >= BLOCK_SIZE:
                    yield Block(bytes(content), line, line_based=False)
                    content, line = bytearray(), source.line
            if content:
                yield Block(bytes(content), line, line_based=False)


def _read_chunks(stream: BufferedIOBase, allow_utf16: bool = False) -> Iterator[bytes]:
    if head := read_first_bytes(stream, allow_utf16):
        yield from chain([head], iter(partial(stream.read, BLOCK_SIZE), b""))


def _read_xml_chunks(
    stream: BufferedIOBase, normalizer: XmlNormalizer, normalize: bool
) -> Iterator[bytes]:
    if normalize and stream.seekable():
        is_usable = is_normalized(_read_chunks(stream, allow_utf16=True))
        stream.seek(0)
        if is_usable:
            yield from _read_chunks(stream)
            return
    for chunk in chain(_read_chunks(stream, allow_utf16=True), [b""]):
        normalized = normalizer.normalize_chunk(chunk)
        if output := normalized if normalize else chunk:
            yield output


def _serialize_unchecked_quads(quads: Iterable[Quad]) -> bytes:
    """Oxigraph's serializer escapes nothing in an IRI or a tag, so either could end its term."""
    lines = []
    for subject, predicate, value, graph in quads:
        nodes = [subject, predicate, value]
        if not isinstance(graph, pyoxigraph.DefaultGraph):
            nodes.append(graph)
        lines.append(f"{' '.join(map(_format_term, nodes))} .\n")
    return "".join(lines).encode()


def _format_term(node: object) -> str:
    if isinstance(node, NamedNode):
        if " " in node.value:
            raise terms.TermError(f"an IRI cannot contain a space: <{truncate_text(node.value)}>")
        if not terms.is_absolute_iri(node.value):
            raise terms.TermError(f"<{truncate_text(node.value)}> is {_RELATIVE_IRI_CAUSE}")
        return terms.format_iri(node.value)
    if isinstance(node, pyoxigraph.Literal):
        direction = str(node.direction or "")
        return terms.format_literal(
            node.value, _format_term(node.datatype), node.language or "", direction
        )
    if isinstance(node, pyoxigraph.Triple):
        return f"<<( {' '.join(map(_format_term, (node.subject, node.predicate, node.object)))} )>>"
    if not re.fullmatch(r"[^\s<>\"~]+", label := str(node)):
        raise terms.TermError(f"{truncate_text(label)!r} is not a valid blank node label")
    return label


def _require_json_ld_keyword(stream: BufferedIOBase) -> None:
    """Any JSON parses as JSON-LD, to no statements or to meaningless ones."""
    tail = b""
    for chunk in _read_chunks(stream):
        if _JSON_LD_KEYWORD.search(tail + chunk):
            stream.seek(0)
            return
        tail = chunk[-16:]
    raise RdfSyntaxError(
        1,
        "the file is not JSON-LD: it has no @context, @id, @type or @graph key",
        code="wrong-file-format",
    )


def _read_json_ld_blocks(stream: BufferedIOBase, options: ParseOptions) -> Iterator[Block]:
    try:
        yield from _parse_json_ld_blocks(stream, options.base)
    except _ParserError as error:
        if not _CONTEXT_REFERENCE.search(error.message):
            raise
        stream.seek(0)
        document = inline_contexts(stream.read(), options.document_url, options.load_context)
        yield from _parse_json_ld_blocks(BytesIO(document), options.base)


def _parse_json_ld_blocks(stream: BufferedIOBase, base: str | None) -> Iterator[Block]:
    """Validate the whole document before the first block. One with unmapped keys is read twice."""
    validator, block_count = JsonLdValidator(), 0
    spool = SpooledTemporaryFile(_MAX_SPOOL_MEMORY)  # noqa: SIM115
    try:
        for block in _parse_blocks(stream, "jsonld", base, validator.serialize_quads):
            with translate_write_errors():
                pickle.dump(block, spool)
                spool.flush()
            block_count += 1
        if not validator.has_unmapped_keys:
            spool.seek(0)
            yield from (pickle.load(spool) for _ in range(block_count))
            return
    finally:
        discard_temporary_file(spool)
    stream.seek(0)
    yield from _parse_blocks(stream, "jsonld", base)


@contextmanager
def _translate_parser_errors(source: _ObservedStream) -> Iterator[None]:
    try:
        yield
    except (SyntaxError, OSError, MemoryError, terms.TermError) as error:
        if source.error:
            raise source.error from None
        message = str(error.args[0]) if error.args else "out of memory"
        if line := getattr(error, "lineno", None):
            raise _ParserError(line, message) from None
        raise _ParserError(source.line, message, " (on this line or a later one)") from None
