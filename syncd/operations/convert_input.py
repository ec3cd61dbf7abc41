"""Reads an RDF document as the input of a conversion."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter

from syncd.filesystem.compression import translate_read_errors
from syncd.formats.patch_events import Event
from syncd.operations.conversion import RowMappingOptions
from syncd.replication.cursor import DEFAULT_STATE_GRAPH
from syncd.sources.documents import DEFAULT_READER, DocumentReader
from syncd.sources.snapshot.dump_reader import Chunk, DumpReader, Labels, compute_content_scope
from syncd.terms.blank_nodes import DEFAULT_SKOLEM_BASE, build_scoper, rename_blank_nodes


@dataclass
class ConvertOptions(RowMappingOptions):
    """The settings that determine how input is parsed and how its rows are mapped."""

    skolem_base: str | None = DEFAULT_SKOLEM_BASE
    state_graph: str = DEFAULT_STATE_GRAPH
    labels: Labels | None = None
    global_bnode_identity: bool | None = None
    ignore_bad_tuples: bool = False
    reader: DocumentReader = DEFAULT_READER


def read_document_events(path: str, options: ConvertOptions, is_snapshot: bool) -> Iterator[Event]:
    """Yield the RDF file at `path` as one transaction; with `is_snapshot`, for a bulk loader."""
    if not is_snapshot and options.labels is None:
        # The file belongs to no log, so its labels are scoped by a hash of its whole content.
        dump = DumpReader([path], "plain", options.reader)
        file_scope = _compute_file_scope(dump.list_paths()[0])
        return _read_dump_events(dump, lambda _: file_scope)

    def select_scope(dump_path: str, _default_scope: str) -> str:
        options.unrecorded_scope = compute_content_scope(dump_path)
        return options.unrecorded_scope

    get_scope = attrgetter("scope") if options.global_bnode_identity is False else None
    dump = DumpReader([path], options.labels, options.reader, select_scope)
    return _read_dump_events(dump, get_scope)


def _read_dump_events(
    dump: DumpReader, get_scope: Callable[[Chunk], str] | None
) -> Iterator[Event]:
    yield "TX", None, 1, 0
    for chunk in dump.read_chunks():
        transaction, _ = dump.parse_chunk(chunk)
        for failure in transaction.bad_rows:
            yield "BAD", failure, failure.line, 0
        rows = transaction.rows
        rows = rename_blank_nodes(rows, build_scoper(get_scope(chunk))) if get_scope else rows
        yield "ROWS", rows, transaction.line, 0
    yield "TC", None, 1, 0


def _compute_file_scope(path: str) -> str:
    with translate_read_errors(path), open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]
