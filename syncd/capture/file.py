"""Captures a single RDF file."""

import json
import os
import time
from collections.abc import Callable
from contextlib import closing, suppress

from syncd.capture.base import CaptureContext
from syncd.capture.dataset import DatasetCapturer, DatasetOptions, DatasetState
from syncd.capture.relay_source import ADOPT_TARGET
from syncd.errors import ConfigError, DataError
from syncd.filesystem.completion import CompletionCheck, IncompleteFile
from syncd.filesystem.compression import open_file, translate_read_errors
from syncd.filesystem.external_sort import encode_quad_lines
from syncd.formats.patch_events import ParseFailure
from syncd.formats.rdf.blocks import ParseOptions
from syncd.formats.rdf.file_types import get_content_name, get_syntax, is_rdf_document
from syncd.formats.rdf.reader import read_document_events
from syncd.position import Position
from syncd.remedies import SetOption
from syncd.sources.documents import MAX_CONTEXT_SIZE, SUFFIX_HINT, DocumentReader
from syncd.sources.files.checksums import get_stable_status
from syncd.sources.files.source import FileSource
from syncd.terms import Row
from syncd.terms.blank_nodes import build_scoper, rename_blank_nodes

_RETRY_SECONDS = 0.05


class FileCapturer(DatasetCapturer):
    """Reads the RDF file at `path` once `completion` shows that its writer has finished."""

    source_type = "file"

    def __init__(
        self,
        path: str,
        options: DatasetOptions,
        reader: DocumentReader,
        completion: CompletionCheck,
    ) -> None:
        super().__init__(os.path.abspath(path), options)
        self._path = path
        self._reader = reader
        self._completion = completion

    def check_access(self) -> None:
        """Raise `ConfigError` unless the path is a file with the suffix of an RDF syntax."""
        if not os.path.isfile(self._path):
            raise ConfigError(
                "the source file does not exist",
                code="source-file-missing",
                where=self._path,
                hint="Check the path.",
            )
        with open_file(self._path):
            if not is_rdf_document(self._path):
                raise ConfigError(
                    "the file extension does not identify an RDF syntax",
                    code="source-syntax-unknown",
                    where=self._path,
                    hint=SUFFIX_HINT,
                )

    def read_state(self, state: DatasetState, context: CaptureContext) -> bool:
        """Read the file, and discard the result if it has changed in the meantime."""
        start_time = time.monotonic()
        while True:
            self.check_access()
            try:
                with translate_read_errors(self._path):
                    return self._read_complete_file(state, context)
            except IncompleteFile as error:
                state.lines.close()
                state.rejected_rows.clear()
                self._completion.wait_or_raise(error, start_time)

    def close(self) -> None:
        """Do nothing: the file is open only while it is read."""

    def read_applied_rows(self, cursor: Position) -> list[Row]:
        """Return the rows that a pipeline applied when it read the file as a log up to `cursor`."""
        with closing(FileSource(self._path, document_reader=self._reader)) as source:
            try:
                next(source.read_entries(cursor), None)
                entry = next((entry for entry in source.read_entries(None) if entry.position), None)
            except DataError as error:
                error.hint, error.remedies = "Restore the applied file, and sync.", [ADOPT_TARGET]
                raise
        if not (entry and entry.position and entry.position.fingerprint == cursor.fingerprint):
            raise DataError(
                f"the cursor is at {cursor.display_name}, which is not the end of this file",
                code="log-mismatch",
                where=self._path,
                remedies=[SetOption("name", "NAME", purpose="To add it separately"), ADOPT_TARGET],
            )
        is_captured = self.options.build_graph_filter()
        rows = [
            (op, s, p, o, self.options.merged_graphs.get(g, g))
            for op, s, p, o, g in entry.transaction.rows
            if is_captured(g)
        ]
        return rename_blank_nodes(rows, build_scoper(cursor.resume_state["scope"]))

    def _read_complete_file(self, state: DatasetState, context: CaptureContext) -> bool:
        signature = _read_signature(self._path)
        if signature == state.validator:
            return False
        self._completion.require_complete(self._path)
        is_stable = get_stable_status(self._path) is not None
        parse_options = self._reader.get_parse_options(self._path)
        try:
            read_document(self._path, self._path, parse_options, self.options, state, context)
        finally:  # A concurrent write also explains a syntax error.
            if _read_signature(self._path) != signature:
                raise IncompleteFile(self._path, _RETRY_SECONDS)
        state.validator = signature if is_stable else None
        return True


def read_document(
    path: str,
    location: str,
    parse_options: ParseOptions,
    options: DatasetOptions,
    state: DatasetState,
    context: CaptureContext,
) -> None:
    """Add the quads of the RDF file at `path` to `state`. Errors are located at `location`."""
    is_captured: Callable[[str], bool] = options.build_graph_filter()
    row_count = 0
    with open_file(path) as stream, translate_read_errors(location):
        for kind, value, _, _ in read_document_events(
            stream, get_content_name(path), parse_options
        ):
            if kind == "ROWS":
                context.report_progress("quads read", row_count := row_count + len(value), None)
                if not all(map(is_captured, {row[4] for row in value})):
                    value = [row for row in value if is_captured(row[4])]
                state.lines.extend(encode_quad_lines(value))
            elif value.structural or value.is_truncated:
                raise _build_parse_error(value, location)
            elif options.ignore_bad_tuples:
                state.rejected_rows.append(value)
            else:
                remedy = SetOption("ignore-bad-tuples", purpose="To omit invalid rows")
                raise _build_parse_error(value, location, remedy)
    if state.rejected_rows and not row_count:  # Such as an error page in plain text.
        raise _build_parse_error(state.rejected_rows[0], location)
    if not row_count and get_syntax(get_content_name(path)) in ("json", "jsonld"):
        _require_empty_json(path, location)


def _require_empty_json(path: str, location: str) -> None:
    """Any JSON, such as an error response, parses as JSON-LD without statements."""
    with open_file(path) as stream, translate_read_errors(location):
        content = stream.read(MAX_CONTEXT_SIZE)
    with suppress(ValueError, RecursionError):
        if _is_empty_json_ld(json.loads(content)):
            return
    raise DataError(
        "the JSON document has content, but no RDF statement",
        code="wrong-file-format",
        where=location,
        hint="Nothing was captured. It may be an error response, or lack a @context.",
    )


def _is_empty_json_ld(value: object) -> bool:
    if isinstance(value, list):
        return all(map(_is_empty_json_ld, value))
    return isinstance(value, dict) and all(
        key == "@context"
        or (key == "@id" and "@graph" in value)
        # A context may define an alias of @graph.
        or ((key == "@graph" or "@context" in value) and _is_empty_json_ld(member))
        for key, member in value.items()
    )


def _build_parse_error(failure: ParseFailure, location: str, *remedies: SetOption) -> DataError:
    return DataError(
        failure.cause,
        code=failure.code,
        where=failure.format_location(location),
        hint="Nothing was captured. Correct the document, and run again.",
        remedies=remedies,
    )


def _read_signature(path: str) -> list[int]:
    status = os.stat(path)
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
