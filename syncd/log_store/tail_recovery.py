"""Detects a partial transaction at the end of a log file."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from syncd.errors import ConfigError, Waiting
from syncd.filesystem.compression import open_file, read_chunks
from syncd.formats.patch_events import Event
from syncd.formats.registry import build_parse_error, is_binary, read_events
from syncd.formats.transactions import EndOfInputMode, read_transactions
from syncd.sources.files.filenames import may_be_patch


class Tail(NamedTuple):
    """The last patch id and the end of a log file's complete transactions."""

    last_id: str | None
    end: int
    """The offset after the last complete transaction."""
    incomplete_error: Waiting | None


def read_tail(path: str) -> Tail:
    """Parse the file at `path`, and return where its complete transactions end."""
    last_id, end, failure = None, 0, None
    with open_file(path) as stream:
        events = _discard_rows(read_events(read_chunks(stream, path)))
        try:
            for transaction in read_transactions(events, path, EndOfInputMode.QUIET):
                if transaction.end is None:
                    failure = transaction.structural_error or transaction.bad_rows[0]
                else:
                    failure = None
                    last_id, end = transaction.headers.get("id", last_id), transaction.end
        except Waiting as incomplete_error:
            if failure:
                # A crash cannot cause this error, and complete transactions may follow it.
                raise build_parse_error(failure, path) from None
            return Tail(last_id, end, incomplete_error)
    return Tail(last_id, end, None)


def require_patch_text(path: str) -> None:
    """Raise `ConfigError` unless `path` is a text patch, so that no other file is modified."""
    with open(path, "rb") as stream:
        head = stream.read(4096)
    if is_binary(head) or not may_be_patch(head):
        raise ConfigError(
            "the file is not RDF Patch text",
            code="log-file-not-text",
            where=path,
            hint="Specify another path for the log.",
        )


def _discard_rows(events: Iterable[Event]) -> Iterator[Event]:
    for kind, value, line, end in events:
        yield kind, [] if kind == "ROWS" else value, line, end
