"""Opens files, compressed or not, and reads them in chunks."""

import bz2
import gzip
import lzma
import os
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedIOBase
from typing import Any

from syncd.errors import ConfigError, DataError, Unavailable, Waiting, truncate_text

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

CHUNK_SIZE = 2**17

_OPENERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}
COMPRESSION_SUFFIXES = (*_OPENERS, ".zip")


def strip_compression_suffix(name: str) -> str:
    """Return `name` without its compression suffix, if it has one."""
    return name.rpartition(".")[0] if name.endswith(COMPRESSION_SUFFIXES) else name


def read_archived_name(path: str) -> str:
    """Return the name of the only file in the `.zip` at `path`."""
    with translate_read_errors(path), zipfile.ZipFile(path) as archive:
        return _get_only_member(archive, path).filename


@contextmanager
def open_file(path: str | os.PathLike[str]) -> Iterator[BufferedIOBase]:
    """Open a file for reading, decompressed according to its suffix."""
    name = os.fspath(path)
    with ExitStack() as stack:
        with translate_read_errors(name):
            if (
                name.endswith(COMPRESSION_SUFFIXES)
                and os.path.isfile(name)
                and not os.path.getsize(name)
            ):
                raise EOFError  # gzip would read it as an empty text.
            stream = stack.enter_context(_OPENERS.get(os.path.splitext(name)[1], open)(name, "rb"))
            if name.endswith(".zip"):
                stream = stack.enter_context(_open_zip_member(stream, name))
        yield stream


def check_archive(path: str) -> None:
    """Raise if `path` is a `.zip` that is incomplete or does not hold exactly one file."""
    if path.endswith(".zip"):
        with open_file(path):
            pass


def _open_zip_member(file: Any, name: str) -> Any:
    if not zipfile.is_zipfile(file):
        file.seek(0)
        if file.read(2) == b"PK":
            raise EOFError  # The central directory is written last.
    try:
        archive = zipfile.ZipFile(file)
        stream: Any = archive.open(_get_only_member(archive, name).filename)
    except RuntimeError as error:  # A password, or an unsupported compression method.
        raise zipfile.BadZipFile(error) from None
    stream.fileno = file.fileno
    return stream


def _get_only_member(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    members = [
        member
        for member in archive.infolist()
        if not (member.is_dir() or os.path.basename(member.filename).startswith("."))
    ]
    if len(members) != 1:
        names = truncate_text(", ".join(member.filename for member in members), 200)
        raise DataError(
            f"a .zip must contain one file, but this one has {len(members)}: {names or 'none'}",
            code="zip-member-count",
            where=name,
            hint="Extract the archive, and specify the extracted files.",
        )
    return members[0]


def read_chunks(stream: BufferedIOBase, name: str) -> Iterator[bytes]:
    """Yield the content of `stream` in chunks. `name` is the location of any error."""
    with translate_read_errors(name):
        while chunk := stream.read1(CHUNK_SIZE):
            yield chunk


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Convert I/O and decompression exceptions to errors that are located at `name`."""
    try:
        yield
    except EOFError:
        raise Waiting(
            "the compressed file is truncated",
            code="compressed-file-truncated",
            where=name,
            hint="Wait until the file is complete, or replace it.",
        ) from None
    except PermissionError:
        raise ConfigError(
            "permission denied",
            code="file-permission-denied",
            where=name,
            hint="Grant read access to the user that runs syncd.",
        ) from None
    except (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile) as error:
        if isinstance(error, OSError) and error.errno:
            raise Unavailable(
                f"cannot read: {error.strerror}", code="file-read-failed", where=name
            ) from None
        raise DataError(
            f"cannot decompress: {error}",
            code="decompression-failed",
            where=name,
            hint="Replace the file, or give it the suffix that matches its content.",
        ) from None
