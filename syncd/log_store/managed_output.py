"""`RDFChangesManagedOutput`: writes a log of files that syncd can follow."""

from __future__ import annotations

import io
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING

from syncd import event_log
from syncd.changes.transactional import Transactional
from syncd.errors import ConfigError, DataError, SyncdError, Unavailable
from syncd.filesystem import atomic_write
from syncd.filesystem.compression import COMPRESSION_SUFFIXES
from syncd.filesystem.locks import lock_log
from syncd.formats.patch_text.writer import RDFChangesWriterText
from syncd.log_store.detection import is_log_directory
from syncd.log_store.rotation import Policy, RotationPolicy
from syncd.log_store.tail_recovery import read_tail, require_patch_text
from syncd.sources.files.file_reader import get_file_size
from syncd.terms import Row

if TYPE_CHECKING:
    from rdflib.term import Node

_SPOOL_SIZE = 8 * 2**20
_PATH_ERRORS = PermissionError, NotADirectoryError, FileExistsError, IsADirectoryError


class RDFChangesManagedOutput(Transactional):
    """Writes each committed transaction, with a new `id` and its `prev`, and syncs it to disk.

    `path` is the base name for `policy` (by default "fixed"). If it is a directory, or ends
    in a slash, each transaction is a new file whose number follows that of the last file.
    The log is locked from `start`, or the first change, until `finish`.
    """

    def __init__(self, path: str | os.PathLike[str], policy: Policy | None = None) -> None:
        super().__init__()
        is_directory = os.fspath(path).endswith("/") or os.path.isdir(path)
        path = os.path.abspath(path)
        directory, base_name = (path, "") if is_directory else os.path.split(path)
        if is_log_directory(directory):
            raise ConfigError(
                "the directory is a log of numbered segments, whose readers ignore other files",
                code="log-directory-managed",
                where=directory,
                hint="Append through syncd serve or a log: target, or specify another directory.",
            )
        self._rotation = RotationPolicy(
            directory, base_name, policy or ("fixed" if base_name else "index")
        )
        self._lock: ExitStack | None = None
        self.last_id: str | None = None
        """The `id` of the log's last patch, as term text. Known from `start` on."""
        self.last_file: str | None = None
        self._last_file_size: int | None = None
        """The size of `last_file` after the last write; `None` until the log is scanned."""
        self._headers: dict[str, str] = {}
        self._after_segment = False
        self._spool: io.TextIOWrapper[SpooledTemporaryFile[bytes]] | None = None
        self._write_failed = False

    def start(self) -> None:
        """Lock the log, and recover its tail."""
        with self._translate_write_errors(), ExitStack() as stack:
            if self._lock is None:
                atomic_write.make_directory(self._rotation.directory)
                stack.enter_context(lock_log(self._rotation.directory, self._rotation.base_name))
            if self._last_file_size is None:
                self._recover_tail()
            self._lock = self._lock or stack.pop_all()

    def finish(self) -> None:
        """Commit any implicit transaction, and release the lock."""
        try:
            super().finish()
        finally:
            if self._lock:
                self._lock.close()
            self._lock = self._last_file_size = None

    def rotate(self) -> None:
        """Under `timestamp` and `shift`, begin a new file with the next transaction."""
        self._rotation.is_rotation_due = True

    def on_header(self, field: str, value: str) -> None:
        """Retain the header for the next patch, unless it is `id` or `prev`."""
        super().on_header(field, value)
        if field.lower() not in ("id", "prev", "previous"):
            self._headers[field] = value

    def txn_begin(self) -> None:
        """Begin a transaction, locking the log if necessary."""
        self.start()
        super().txn_begin()

    def segment(self) -> None:
        """Write a Z row before the next patch."""
        self._after_segment = True

    def on_rows(self, rows: list[Row]) -> None:
        """Spool `rows` until the commit."""
        if rows:
            with self._open_spool_writer() as writer:
                writer.rows(rows)

    def add_prefix(self, g: Node | None, prefix: str, iri: str) -> None:
        """Spool the prefix declaration until the commit."""
        with self._open_spool_writer() as writer:
            writer.add_prefix(g, prefix, iri)

    def delete_prefix(self, g: Node | None, prefix: str) -> None:
        """Spool the prefix deletion until the commit."""
        with self._open_spool_writer() as writer:
            writer.delete_prefix(g, prefix)

    @contextmanager
    def _open_spool_writer(self) -> Iterator[RDFChangesWriterText]:
        """Yield a writer to the spool, so that the log receives only committed transactions."""
        if self._spool is None:
            self.start()
            self._spool = _create_spool(self._rotation.directory)
        self._changed = True
        try:
            with self._translate_write_errors():
                yield RDFChangesWriterText(self._spool)
        except SyncdError:
            self._write_failed = True
            raise

    def _commit_transaction(self) -> None:
        try:
            if self._write_failed:
                raise Unavailable(
                    "the transaction was aborted, because writing one of its rows failed",
                    code="log-write-failed",
                )
            self.start()
            with self._translate_write_errors():
                self._write_transaction(f"<uuid:{uuid.uuid4()}>")
        finally:
            self._roll_back_transaction()

    def _roll_back_transaction(self) -> None:
        if self._spool:
            with suppress(OSError):
                self._spool.close()
        self._spool, self._headers, self._write_failed = None, {}, False

    def _write_transaction(self, patch_id: str) -> None:
        path = self._rotation.get_next_path()
        if get_file_size(path) not in (0, self._last_file_size if path == self.last_file else 0):
            raise DataError(
                "another program has written to the log",
                code="log-concurrent-write",
                where=path,
                hint="Stop it, and open the log again: a log can have only one writer.",
            )
        self._last_file_size = None
        with (
            atomic_write.open_for_append
            if os.path.exists(path)
            else atomic_write.replace_file_atomically
        )(path) as file:
            file.write(self._format_preamble(patch_id).encode())
            if self._spool:
                self._spool.seek(0)
                shutil.copyfileobj(self._spool.buffer, file)
            file.write(b"TC .\n")
        self._rotation.record_written_file(path)
        self.last_id, self.last_file, self._last_file_size = patch_id, path, get_file_size(path)
        self._after_segment = False

    def _format_preamble(self, patch_id: str) -> str:
        writer = RDFChangesWriterText(text := io.StringIO())
        if self._after_segment:
            writer.segment()
        for field, value in {"id": patch_id, "prev": self.last_id, **self._headers}.items():
            if value:
                writer.header_text(field, value)
        writer.txn_begin()
        return text.getvalue()

    def _recover_tail(self) -> None:
        """Read the last patch id, and quarantine any partial transaction that a crash left."""
        self.last_id = None
        self.last_file = path = next(
            filter(get_file_size, reversed(self._rotation.scan_directory())), None
        )
        if path:
            self.last_id, end, incomplete_error = read_tail(path)
            # Files of the index policy are written atomically, so a partial one has another writer.
            is_appendable = self._rotation.policy != "index" and not path.endswith(
                COMPRESSION_SUFFIXES
            )
            if is_appendable:
                require_patch_text(path)
            if incomplete_error and not is_appendable:
                raise incomplete_error
            if incomplete_error:
                event_log.warning(
                    "torn_tail", log=path, moved_to=atomic_write.quarantine_tail(path, end)
                )
        self._last_file_size = get_file_size(path) if path else 0

    @contextmanager
    def _translate_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"cannot write the log: {error.strerror}"
            location = error.filename or self._rotation.directory
            if isinstance(error, _PATH_ERRORS):
                hint = "Check the path and its permissions."
                raise ConfigError(
                    message, code="log-path-unwritable", where=location, hint=hint
                ) from None
            hint = "Check the disk and its free space."
            raise Unavailable(message, code="log-write-failed", where=location, hint=hint) from None


def _create_spool(directory: str) -> io.TextIOWrapper[SpooledTemporaryFile[bytes]]:
    return io.TextIOWrapper(
        SpooledTemporaryFile(_SPOOL_SIZE, prefix=".", dir=directory), "utf-8", newline="\n"
    )
