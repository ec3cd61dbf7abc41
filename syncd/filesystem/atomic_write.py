"""Durable file writes: a crash loses nothing that was committed."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from syncd.errors import OutcomeUnknown


def make_directory(directory: str) -> None:
    """Create `directory` and its missing parents, and flush their entries to disk."""
    if not os.path.isdir(directory):
        make_directory(parent := os.path.dirname(directory))
        os.makedirs(directory, exist_ok=True)
        sync_directory(parent)


@contextmanager
def open_for_append(path: str) -> Iterator[IO[bytes]]:
    """Open `path` for appending at the start of a line, and flush it to disk on exit."""
    file = open(path, "a+b")  # noqa: SIM115
    with _report_unknown_outcome(path), file:
        # The last line may be a comment with no terminating newline.
        if file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
            file.write(b"\n")
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def replace_file_atomically(path: str) -> Iterator[IO[bytes]]:
    """Open a temporary file that atomically replaces `path` on exit."""
    directory, name = os.path.split(path)
    temporary_path = os.path.join(directory, f".{name}.tmp")
    try:
        with open(temporary_path, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.rename(temporary_path, path)
    except BaseException:
        if os.path.isfile(temporary_path):
            os.unlink(temporary_path)
        raise
    with _report_unknown_outcome(path):
        sync_directory(directory)


def quarantine_tail(path: str, end: int) -> str:
    """Truncate `path` at offset `end`, and return the hidden file that holds the removed bytes."""
    directory, name = os.path.split(path)
    quarantine_path = os.path.join(directory, f".{name}.torn-{end}")
    # Replace the inode, so that a concurrent reader of the tail never reads the new content.
    with open(path, "rb") as original:
        for target, start in ((quarantine_path, end), (path, 0)):
            with replace_file_atomically(target) as file:
                shutil.copymode(path, file.name)
                original.seek(start)
                shutil.copyfileobj(original, file)
                if target == path:
                    file.truncate(end)
    return quarantine_path


@contextmanager
def _report_unknown_outcome(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutcomeUnknown(
            f"the outcome of the write to the log is unknown: {error.strerror}",
            code="log-write-outcome-unknown",
            where=path,
        ) from None


def sync_directory(directory: str) -> None:
    """Flush the entries of `directory` to disk."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
