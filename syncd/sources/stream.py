"""The patch source for a stream that can be read once, such as standard input."""

import secrets
import select
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedIOBase

from syncd.errors import SyncdError, UsageError
from syncd.filesystem.compression import read_chunks
from syncd.formats.registry import read_events
from syncd.formats.transactions import EndOfInputMode, read_transactions
from syncd.position import Position
from syncd.sources.base import Lag, LogEntry, PatchChain, PatchSource


class StreamSource(PatchSource):
    """Reads patches from `stream`. `name` identifies it in error messages."""

    def __init__(self, stream: BufferedIOBase, name: str = "standard input") -> None:
        self._stream = stream
        self._name = name
        self._read_size = 0
        self._error: SyncdError | None = None
        self._entries = self._read_entries()

    def check_access(self) -> None:
        """Do nothing, because the stream is already open."""

    def read_entries(self, after: Position | None) -> Iterator[LogEntry]:
        """Yield entries until the writer is idle. The next call blocks until more arrive."""
        if self._error:
            raise self._error
        try:
            for entry in self._entries:
                yield entry
                if (
                    entry.position
                    and self._read_size - entry.position.sort_key[1] <= 2
                    and self._is_writer_idle()
                ):
                    return
        except SyncdError as error:
            self._error = error
            raise

    def locate_position(
        self, label: str, known_position: Position | None = None
    ) -> Position | None:
        """Raise `UsageError`, because a stream is not seekable."""
        raise UsageError(
            f"{self._name} has no positions",
            code="invalid-position",
            hint="Specify a file or a directory.",
        )

    def measure_lag(self, after: Position | None) -> Lag:
        """Return zero, because the length of a stream is unknown."""
        return Lag("end", 0, "bytes")

    def close(self) -> None:
        """Do nothing, because the caller owns the stream."""

    def _read_entries(self) -> Iterator[LogEntry]:
        chain, scope = PatchChain(None), secrets.token_hex(8)
        for transaction in read_transactions(
            read_events(self._read_chunks(), assemble=True), self._name, EndOfInputMode.QUIET
        ):
            patch_id, position = chain.check_link(transaction), None
            if (end := transaction.end) is not None:
                position = Position((0, end), f"-@{end}", scope, patch_id, {"kind": "stream"})
            yield LogEntry(transaction, self._name, position, scope)

    def _read_chunks(self) -> Iterator[bytes]:
        for chunk in read_chunks(self._stream, self._name):
            self._read_size += len(chunk)
            yield chunk

    def _is_writer_idle(self) -> bool:
        with suppress(OSError):
            return not select.select([self._stream], [], [], 0)[0]
        return False
