"""Appends a patch to a log directory or a served log, provided that its head is unchanged."""

import os
from collections.abc import Iterator
from contextlib import closing
from io import TextIOWrapper
from tempfile import TemporaryFile
from typing import IO
from uuid import uuid4

from syncd import terms
from syncd.errors import TryLater
from syncd.formats.patch_frames import read_byte_range
from syncd.formats.patch_text.writer import RDFChangesWriterText
from syncd.http.client import ConnectionOptions
from syncd.log_store.errors import HeadConflictError, translate_storage_errors
from syncd.log_store.patch_log import PatchLog
from syncd.log_store.patches import REPAIR_HEADER, NewPatch
from syncd.operations.log.replay import NetPatch
from syncd.position import Position
from syncd.sources.delta.client import DeltaClient

# A feed would otherwise publish each restored version as its entity's latest.
_HEADERS = {REPAIR_HEADER: '"true"'}


def append_to_directory(directory: str, patch: NetPatch, head: Position) -> int:
    """Append `patch` to the log in `directory` if `head` is its head. Return the new version."""
    with PatchLog(directory) as log:
        if log.get_head().id != head.patch_id:
            raise _build_head_changed_error(head, directory)
        try:
            new_patch = NewPatch(patch.read_rows(), headers=_HEADERS)
            return log.append([new_patch], head.sort_key[0]).version
        except HeadConflictError:
            raise _build_head_changed_error(head, directory) from None


def append_to_server(url: str, options: ConnectionOptions, patch: NetPatch, head: Position) -> int:
    """Append `patch` to the log at `url` if `head` is its head. Return the new version."""
    with closing(DeltaClient(url, options)) as client, TemporaryFile() as file:
        with translate_storage_errors("a temporary file"):
            text_file = TextIOWrapper(file, "utf-8", newline="\n")
            writer = RDFChangesWriterText(text_file)
            writer.header_text("id", f"<uuid:{uuid4()}>")
            writer.header_text("prev", terms.format_iri(f"uuid:{head.patch_id}"))
            for name, term in _HEADERS.items():
                writer.header_text(name, term)
            patch.send_to_sink(writer)
            text_file.detach()
        body = _FileBody(file)
        version = client.append_patch(body, body.size)
        if version is None:
            raise _build_head_changed_error(head, client.location)
        return version


class _FileBody:
    """A request body that can be sent again, as Digest authentication requires."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.size = file.seek(0, os.SEEK_END)

    def __iter__(self) -> Iterator[bytes]:
        return read_byte_range(self._file, 0, self.size)


def _build_head_changed_error(head: Position, location: str) -> TryLater:
    return TryLater(
        f"the head is no longer version {head.display_name}, so nothing was appended",
        code="restore-head-changed",
        where=location,
        hint="Stop the writers, review the new transactions, and restore again.",
    )
