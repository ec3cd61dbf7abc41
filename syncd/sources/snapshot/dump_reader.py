"""Splits the files of a snapshot into numbered, deterministic chunks."""

import glob
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from hashlib import blake2b, sha256
from typing import Literal, NamedTuple

from syncd import terms
from syncd.errors import ConfigError, Waiting, truncate_text
from syncd.filesystem.completion import CompletionCheck
from syncd.filesystem.compression import (
    check_archive,
    open_file,
    read_chunks,
    translate_read_errors,
)
from syncd.formats.rdf.blocks import ANONYMOUS_LABEL_PREFIX, BLOCK_SIZE, Block, RdfSyntaxError
from syncd.formats.rdf.file_types import SYNTAXES, get_content_name, is_rdf_document
from syncd.formats.rdf.jena_labels import decode_label
from syncd.formats.registry import build_parse_error
from syncd.formats.transactions import Transaction
from syncd.sources.documents import DEFAULT_READER, SUFFIX_HINT, DocumentReader
from syncd.sources.files.filenames import build_natural_key
from syncd.terms.blank_nodes import rename_blank_nodes

Labels = Literal["jena", "plain"]


class Chunk(NamedTuple):
    """One block of a dump, which is loaded as one transaction."""

    number: int
    """The 1-based index, counted across all files."""
    path: str
    block: Block
    fingerprint: str
    """A hash of this chunk and all earlier ones."""
    scope: str
    """An identifier of the chunk's file that is independent of the file's name."""
    progress: int
    """The approximate offset of the chunk's end in the concatenated files on disk."""


class DumpReader:
    """The files of a snapshot.

    A file's scope is the hash of its first block, so that a later row can be corrected during a
    load. `select_scope` may replace it for a longer file; it receives the path and that scope.
    """

    def __init__(
        self,
        patterns: Sequence[str],
        labels: Labels | None = None,
        reader: DocumentReader = DEFAULT_READER,
        select_scope: Callable[[str, str], str] = lambda _, scope: scope,
        completion: CompletionCheck | None = None,
    ) -> None:
        self._completion = completion
        self.patterns = patterns
        self.labels = labels
        self._reader = reader
        self._select_scope = select_scope

    def list_paths(self) -> list[str]:
        """Return the dump's files. Raises `ConfigError` for a missing or non-RDF file."""
        return [path for pattern in self.patterns for path in _expand_pattern(pattern)]

    def get_size(self) -> int:
        """Return the total size of the files on disk."""
        return sum(map(os.path.getsize, self.list_paths()))

    def read_chunks(self) -> Iterator[Chunk]:
        """Yield the chunks of all files, once their writers have finished."""
        if self._completion:
            for path in self.list_paths():
                with translate_read_errors(path):
                    self._completion.require_complete(path)
        digest, number, preceding_size = blake2b(digest_size=8), 0, 0
        first_block_counts: Counter[bytes] = Counter()
        for path in self.list_paths():
            scope = ""
            for block, offset in _read_blocks(path, self._reader):
                if not scope:
                    first_block_hash = _hash_first_block(path, block)
                    scope = f"{first_block_hash.hex()}{first_block_counts[first_block_hash] or ''}"
                    first_block_counts[first_block_hash] += 1
                    if len(block.content) >= BLOCK_SIZE:
                        scope = self._select_scope(path, scope)
                digest.update(block.content)
                number += 1
                yield Chunk(number, path, block, digest.hexdigest(), scope, preceding_size + offset)
            preceding_size += os.path.getsize(path)

    def parse_chunk(self, chunk: Chunk) -> tuple[Transaction, bool]:
        """Return the adds of `chunk` with the log's labels, and whether `labels` was applied."""
        rows, failures = chunk.block.parse_rows()
        if structural_failure := next(
            (failure for failure in failures if failure.structural), None
        ):
            raise build_parse_error(structural_failure, chunk.path, _INVALID_DUMP_HINT)
        blank_nodes: list[str] = []

        def rename_node(node: str) -> str:
            blank_nodes.append(node)
            return self._map_label(node, chunk)

        if b"_:" in chunk.block.content or b"\\" in chunk.block.content:
            rows = rename_blank_nodes(rows, rename_node)
        transaction = Transaction(chunk.block.line, rows=rows, bad_rows=failures, end=chunk.number)
        return transaction, not all(
            node.startswith(ANONYMOUS_LABEL_PREFIX, 3) for node in blank_nodes
        )

    def _map_label(self, node: str, chunk: Chunk) -> str:
        if node.startswith(ANONYMOUS_LABEL_PREFIX, 3):
            return f"{node[:-1]}~{chunk.scope}>"
        if self.labels == "plain":
            return node
        label = node[3:-1]
        decoded_label = decode_label(label)
        if self.labels is None:
            raise ConfigError(
                f"the dump contains the blank node _:{truncate_text(label)}, but the snapshot's "
                "labels setting is missing",
                code="snapshot-labels",
                where=chunk.path,
                hint="Use --labels jena if Jena wrote the dump, as for a Fuseki backup, or "
                "--labels plain if it has the log's own labels.",
            )
        if decoded_label is None:
            raise ConfigError(
                f"labels is jena, but _:{truncate_text(label)} is not a Jena-encoded label",
                code="snapshot-labels",
                where=chunk.path,
                hint="Of Jena's syntaxes only N-Quads and N-Triples keep the log's labels.\n"
                "If the dump has the log's own labels, set labels to plain.",
            )
        return terms.format_blank_node(decoded_label)


_INVALID_DUMP_HINT = "Correct the file and run again."


def compute_content_scope(path: str) -> str:
    """Return a scope that depends on all of a file's decompressed content."""
    digest = sha256()
    with open_file(path) as stream:
        for chunk in read_chunks(stream, path):
            digest.update(chunk)
    return digest.hexdigest()[:16]


def _hash_first_block(path: str, block: Block) -> bytes:
    suffix = os.path.splitext(get_content_name(path))[1].lower()
    if SYNTAXES[suffix] == "rdf" and b"#XMLLiteral>" in block.content:
        from syncd.formats.rdf.document_parser import read_unnormalized_xml_block

        # Stored skolem IRIs hold a hash of XML literals that are not canonicalized.
        with open_file(path) as stream, translate_read_errors(path):
            block = read_unnormalized_xml_block(stream) or block
    return blake2b(block.content, digest_size=8).digest()


def _expand_pattern(pattern: str) -> list[str]:
    paths = (
        [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern), key=build_natural_key)
    )
    if not paths:
        raise ConfigError(
            "no dump file matches the path",
            code="snapshot-not-found",
            where=pattern,
            hint="Check the path.",
        )
    for path in paths:
        if not (os.path.isfile(path) and is_rdf_document(path)):
            if os.path.isfile(path):
                check_archive(path)
            raise ConfigError(
                "the dump is not a file with the suffix of an RDF syntax",
                code="snapshot-syntax-unknown",
                where=path,
                hint=SUFFIX_HINT,
            )
    return paths


def _read_blocks(path: str, reader: DocumentReader) -> Iterator[tuple[Block, int]]:
    with open_file(path) as stream, translate_read_errors(path):
        descriptor = stream.fileno()
        initial_mtime = os.fstat(descriptor).st_mtime_ns
        try:
            for block in reader.read_blocks(stream, path):
                if os.fstat(descriptor).st_mtime_ns != initial_mtime:
                    hint = "Run again once it is complete."
                    raise Waiting(
                        "the dump changed while it was read",
                        code="snapshot-being-written",
                        where=path,
                        hint=hint,
                    )
                yield block, os.lseek(descriptor, 0, os.SEEK_CUR)
        except RdfSyntaxError as error:
            raise build_parse_error(error.failure, path, _INVALID_DUMP_HINT) from None
