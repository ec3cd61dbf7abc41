"""Reads one patch file or stream into an `RDFChanges` sink."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import IO, Any

from syncd.changes.base import RDFChanges
from syncd.errors import DataError, UsageError
from syncd.filesystem.compression import CHUNK_SIZE, open_file, read_chunks, translate_read_errors
from syncd.formats.registry import read_events, send_events

Source = str | os.PathLike[str] | bytes | IO[bytes] | IO[str] | io.IOBase


def read_patch(source: Source, sink: RDFChanges) -> None:
    """Send `sink` the events of a text or binary patch, between `start` and `finish`.

    `source` is a path (decompressed according to its suffix), the patch's bytes, or a stream.
    An invalid row raises `DataError`, and a truncated patch `Waiting`; both abort first.
    """
    with ExitStack() as stack:
        if isinstance(source, str) and "\n" in source:
            raise UsageError(
                "source is a str, which is interpreted as a path, but contains a line break",
                code="patch-text-as-path",
                hint="Pass text.encode() instead.",
            )
        if isinstance(source, str | os.PathLike):
            name = os.fspath(source)
            chunks = read_chunks(stack.enter_context(open_file(name)), name)
        else:
            stream = io.BytesIO(source) if isinstance(source, bytes) else source
            name = str(getattr(stream, "name", "the patch"))
            chunks = _read_stream_chunks(stream, name)
        sink.start()
        stack.callback(sink.finish)
        send_events(read_events(chunks, assemble=True), sink, name)


def _read_stream_chunks(stream: Any, name: str) -> Iterator[bytes]:
    # read1 returns what a pipe has now, where read would wait for a whole chunk.
    read: Callable[[int], bytes | str] = getattr(stream, "read1", stream.read)
    try:
        with translate_read_errors(name):
            while chunk := read(CHUNK_SIZE):
                # Keep surrogates, so that the parser reports their line.
                yield chunk.encode(errors="surrogatepass") if isinstance(chunk, str) else chunk
    except UnicodeDecodeError as error:
        raise DataError(
            f"the stream is not valid {error.encoding}",
            code="stream-encoding",
            where=name,
            hint="Open it in binary mode.",
        ) from None
