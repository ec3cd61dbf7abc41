"""Creates the patch between two datasets, or between a log and a dataset."""

import os
import uuid
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, TypeAlias

from syncd.changes.base import RDFChanges, abort_after_error
from syncd.diff.canonical_labels import canonicalize_labels
from syncd.diff.quad_diff import QuadDiff
from syncd.diff.quad_history import RowCollector, build_tagged_lines, is_addition
from syncd.diff.shrink_limit import check_shrink
from syncd.errors import DataError, SyncdError, UsageError
from syncd.filesystem.completion import CompletionCheck
from syncd.filesystem.compression import (
    check_archive,
    open_file,
    translate_read_errors,
)
from syncd.filesystem.external_sort import (
    ExternalSorter,
    encode_quad_lines,
    select_last_tags,
    split_batches,
)
from syncd.formats.rdf.file_types import is_rdf_document
from syncd.log_store.managed_output import RDFChangesManagedOutput
from syncd.replication.transaction_reader import TransactionReader
from syncd.sources.base import PatchSource
from syncd.sources.documents import DEFAULT_READER, SUFFIX_HINT, DocumentReader
from syncd.sources.files.source import FileSource
from syncd.terms import Row

if TYPE_CHECKING:
    from rdflib import Graph

DatasetInput: TypeAlias = "str | os.PathLike[str] | Graph"

_ROW_BATCH_SIZE = 1000
_MIN_FORK_FILE_SIZE = 2**18


@dataclass(frozen=True)
class DiffResult:
    """The numbers of quads that a patch adds, deletes and leaves unchanged."""

    added: int
    deleted: int
    unchanged: int


def diff_datasets(
    old: DatasetInput,
    new: DatasetInput,
    sink: RDFChanges,
    *,
    transaction_size: int | None = None,
    reader: DocumentReader = DEFAULT_READER,
) -> DiffResult:
    """Send `sink` the patch that turns `old` into `new`. Each is an RDF file or an rdflib graph.

    The patch is one transaction, or several of at most `transaction_size` rows. The blank nodes
    of a graph retain their labels, so that the patch applies to the graph and to its replicas.
    """
    return send_difference(old, new, sink, transaction_size, reader, may_fork=False)


def send_difference(
    old: DatasetInput,
    new: DatasetInput,
    sink: RDFChanges,
    transaction_size: int | None,
    reader: DocumentReader,
    may_fork: bool,
) -> DiffResult:
    """Implement `diff_datasets`. With `may_fork`, two large files are read concurrently."""
    if transaction_size is not None and transaction_size < 1:
        raise UsageError(
            f"transaction_size must be at least 1, not {transaction_size}", code="invalid-usage"
        )
    old_lines, new_lines = _read_dataset_lines(old, reader), _read_dataset_lines(new, reader)
    if has_graph := not (_is_path(old) and _is_path(new)):
        old_lines = canonicalize_labels(old_lines) if _is_path(old) else old_lines
        new_lines = canonicalize_labels(new_lines) if _is_path(new) else new_lines
    with QuadDiff(match_by_label=has_graph) as difference:
        difference.compare_quads(
            old_lines, new_lines, may_fork=may_fork and _is_large_file(old) and _is_large_file(new)
        )
        sink.start()
        try:
            _send_patches(difference.generate_rows(), sink, transaction_size)
        finally:
            sink.finish()
    return DiffResult(difference.added, difference.deleted, difference.unchanged)


def append_difference(
    log_directory: str,
    new_path: str,
    reader: DocumentReader,
    max_shrink_percent: float | None,
    transaction_size: int | None,
) -> tuple[DiffResult, object]:
    """Append the patch that turns a log's data into `new_path`. Also return the last file.

    If `max_shrink_percent` is `None`, an empty or much smaller dataset is accepted.
    """
    new_lines = _read_dataset_lines(new_path, reader)
    if not log_directory or (os.path.exists(log_directory) and not os.path.isdir(log_directory)):
        raise UsageError(
            "--append requires a log directory as its first argument",
            code="invalid-diff-input",
            where=log_directory,
            hint="The order of arguments is LOG NEW.",
        )
    first_lines = list(islice(new_lines, 1))
    if not first_lines and max_shrink_percent is not None:
        raise DataError(
            "the file contains no quads, so the patch would delete all data",
            code="empty-dataset",
            where=new_path,
            hint="If the download failed, repeat it. If the dataset is empty, add --force.",
        )
    # The lock is acquired before the replay, so that no other process appends in between.
    with (
        RDFChangesManagedOutput(os.path.join(log_directory, "")) as output,
        closing(FileSource(log_directory)) as source,
        QuadDiff(keep_old_labels=True) as difference,
    ):
        try:
            difference.compare_quads(read_log_lines(source), chain(first_lines, new_lines))
        except SyncdError as error:
            error.remedies = []  # They act on a pipeline, and there is none.
            raise
        if max_shrink_percent is not None:
            check_shrink(difference.old_count, difference.new_count, max_shrink_percent, new_path)
        if difference.added or difference.deleted:
            _send_patches(difference.generate_rows(), output, transaction_size)
        result = DiffResult(difference.added, difference.deleted, difference.unchanged)
        return result, output.last_file


def read_file_lines(path: str, reader: DocumentReader = DEFAULT_READER) -> Iterator[str]:
    """Return the quads of the RDF file at `path`, encoded for sorting."""
    return chain.from_iterable(_read_file_batches(path, reader))


def _read_file_batches(path: str, reader: DocumentReader) -> Iterator[list[str]]:
    if path == os.devnull:
        return
    with open_file(path) as stream, translate_read_errors(path):
        if error := CompletionCheck().find_incomplete_reason(path, stream.fileno()):
            raise error
        for kind, value, _, _ in reader.read_events(stream, path):
            if kind == "ROWS":
                yield encode_quad_lines(value)
            elif kind == "BAD":
                raise DataError(
                    value.cause,
                    code=value.code,
                    where=value.format_location(path),
                    hint="Correct the file, and run again.",
                )


def read_log_lines(source: PatchSource) -> Iterator[str]:
    """Yield the quads that result from replaying `source`, encoded for sorting."""
    first_entry = next(source.read_entries(None), None)
    if first_entry and "prev" in first_entry.transaction.headers:
        raise DataError(
            "the log's first patch has a prev header, so the log cannot be replayed completely",
            code="diff-log-incomplete",
            where=first_entry.source,
            hint="Restore the earlier patches, or start a new log and reload the store.",
        )
    del first_entry  # It may be large.
    with ExternalSorter() as history:
        collector = RowCollector()
        for index, _ in enumerate(
            TransactionReader(source).replay_transactions(collector, None, {})
        ):
            history.extend(build_tagged_lines(collector.take_rows(), index))
        yield from (line for line, tag in select_last_tags(history) if is_addition(tag))


def _is_path(dataset: DatasetInput) -> bool:
    return isinstance(dataset, str | os.PathLike)


def _is_large_file(dataset: DatasetInput) -> bool:
    """A pipe has no size, so it is never read twice."""
    return (
        isinstance(dataset, str | os.PathLike) and os.path.getsize(dataset) >= _MIN_FORK_FILE_SIZE
    )


def _read_dataset_lines(dataset: DatasetInput, reader: DocumentReader) -> Iterator[str]:
    if not isinstance(dataset, str | os.PathLike):
        return _read_graph_lines(dataset)
    path = os.fspath(dataset)
    _check_rdf_file(path)
    return read_file_lines(path, reader)


def _read_graph_lines(graph: "Graph") -> Iterator[str]:
    from rdflib.graph import ConjunctiveGraph, Dataset, Graph, ReadOnlyGraphAggregate

    from syncd.terms.nodes import from_graph_name, from_node

    if not isinstance(graph, Graph):
        raise UsageError(
            f"a dataset must be a path or an rdflib graph, not {type(graph).__name__}",
            code="invalid-diff-input",
        )
    # A dataset contributes each of its graphs, and a single graph is the default graph.
    named_graphs = [(graph, "")]
    # An aggregate is the union of other graphs, and has no store of its own.
    if isinstance(graph, ConjunctiveGraph) and not isinstance(graph, ReadOnlyGraphAggregate):
        default_name = None if isinstance(graph, Dataset) else graph.default_context.identifier
        # A context may be the dataset itself, which would yield the quads of all graphs.
        identifiers = {context.identifier for context in graph.store.contexts()}
        named_graphs = [
            (Graph(graph.store, name), "" if name == default_name else from_graph_name(name))
            for name in identifiers
        ]
    for member_graph, name in named_graphs:
        rows = (("A", from_node(s), from_node(p), from_node(o), name) for s, p, o in member_graph)
        for batch in split_batches(rows, _ROW_BATCH_SIZE):
            yield from encode_quad_lines(batch)


def _check_rdf_file(path: str) -> None:
    if not os.path.exists(path):
        raise UsageError(
            "the input file does not exist",
            code="invalid-diff-input",
            where=path,
            hint="Check the path.",
        )
    if os.path.isdir(path):
        hint = "Specify an RDF file. To compare with a log, add --append."
        raise UsageError(
            "the path is a directory, not an RDF file",
            code="invalid-diff-input",
            where=path,
            hint=hint,
        )
    check_archive(path)
    if path != os.devnull and not is_rdf_document(path):
        message = "the file extension does not identify an RDF syntax"
        raise UsageError(message, code="invalid-diff-input", where=path, hint=SUFFIX_HINT)


def _send_patches(rows: Iterator[Row], sink: RDFChanges, transaction_size: int | None) -> None:
    previous_id = None
    first_rows = list(islice(rows, 1))
    while first_rows or previous_id is None:
        sink.header_text("id", patch_id := f"<uuid:{uuid.uuid4()}>")
        if previous_id:
            sink.header_text("prev", previous_id)
        sink.txn_begin()
        transaction_rows = islice(chain(first_rows, rows), transaction_size)
        try:
            for batch in split_batches(transaction_rows, _ROW_BATCH_SIZE):
                sink.rows(batch)
        except BaseException:
            abort_after_error(sink)
            raise
        sink.txn_commit()
        previous_id, first_rows = patch_id, list(islice(rows, 1))
