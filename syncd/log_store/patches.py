"""The stored text of a patch: its headers, then exactly one committed transaction."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import IO, Any, NamedTuple, cast
from uuid import uuid4

from syncd import terms
from syncd.filesystem.external_sort import split_batches
from syncd.formats.patch_events import Prefix, normalize_header_name
from syncd.formats.patch_frames import FrameError
from syncd.formats.patch_text.writer import RDFChangesWriterText

EPOCH = datetime.fromtimestamp(0, UTC)
STATE_HEADER_PREFIX = "syncd-state-"
REPAIR_HEADER = "syncd-repair"
"""Marks a patch of `verify --repair`, whose versions are not new and so are not in the feed."""

_ROW_BATCH_SIZE = 4096
_CHAIN_HEADERS = re.compile(
    rb'H id <uuid:([0-9a-f-]{36})> \.\n(?:H prev \S+ \.\n)?H timestamp "([^"]+)"\S+ \.\n'
)
_STATE_HEADER = re.compile(rb'H "(%s[^"]*)" ([^\n]*) \.\n' % STATE_HEADER_PREFIX.encode())


class Head(NamedTuple):
    """A version of a log, with the id and timestamp of its patch. An empty log has version 0."""

    version: int = 0
    id: str | None = None
    """A UUID in lower case."""
    timestamp: datetime | None = None


@dataclass(slots=True)
class NewPatch:
    """A patch to append. The other fields are read after `rows` has been consumed."""

    rows: Iterable[terms.Row] = ()
    """May be a generator of any length: it is spooled to disk before the log is locked."""
    prefixes: Iterable[Prefix] = ()
    headers: Mapping[str, str] = field(default_factory=dict)
    """Header names and terms. `id`, `prev`, `timestamp` and state headers are dropped."""
    state: Mapping[str, str] = field(default_factory=dict)
    """Values for `PatchLog.get_state`, such as a cursor. They commit with the patch."""
    id: str | None = None
    """A UUID. By default a random one."""
    timestamp: datetime | None = None
    """Timezone-aware, and clamped between the previous patch's and now. By default now."""


class _Utf8Output:
    def __init__(self, output: IO[bytes]) -> None:
        self._output = output

    def write(self, text: str) -> None:
        self._output.write(text.encode())

    def flush(self) -> None:
        pass


def _create_writer(output: IO[bytes]) -> RDFChangesWriterText:
    return RDFChangesWriterText(cast(IO[Any], _Utf8Output(output)))


def create_next_head(
    head: Head, patch_id: str | None, timestamp: datetime | None, now: datetime
) -> Head:
    """Return the version after `head`. Its time is `timestamp`, clamped from `head`'s to `now`."""
    now = now.replace(microsecond=now.microsecond // 1000 * 1000)
    timestamp = min(timestamp or now, now)
    timestamp = max(timestamp, head.timestamp or EPOCH).astimezone(UTC)
    return Head(head.version + 1, patch_id or str(uuid4()), timestamp)


def write_transaction(
    output: IO[bytes], rows: Iterable[terms.Row], prefixes: Iterable[Prefix] = ()
) -> None:
    """Write `TX`, `rows`, `prefixes` and `TC` to `output`."""
    writer = _create_writer(output)
    writer.txn_begin()
    for batch in split_batches(rows, _ROW_BATCH_SIZE):
        writer.rows(batch)
    for prefix in prefixes:
        prefix.send_to_sink(writer)
    writer.txn_commit()


def write_extra_headers(output: IO[bytes], patch: NewPatch) -> None:
    """Write the headers that follow `id`, `prev` and `timestamp`: state first, then the others."""
    writer = _create_writer(output)
    for key, value in patch.state.items():
        writer.header_text(format_state_header_name(key), terms.format_literal(value))
    for name, term in patch.headers.items():
        name = normalize_header_name(name)
        if name not in ("id", "prev", "timestamp") and not name.startswith(STATE_HEADER_PREFIX):
            writer.header_text(name, term)


def format_state_header_name(key: str) -> str:
    """Return the header name for `key`. Readers lower-case names, so other bytes are escaped."""
    escaped = re.sub(rb"[^a-z0-9-]", lambda match: b"_%02x" % match[0][0], key.encode())
    return STATE_HEADER_PREFIX + escaped.decode()


def format_timestamp_header(timestamp: datetime) -> str:
    """Return the `H timestamp` row, in UTC."""
    precision = "microseconds" if timestamp.microsecond % 1000 else "milliseconds"
    text = timestamp.astimezone(UTC).isoformat(timespec=precision).removesuffix("+00:00")
    return f'H timestamp "{text}Z"^^<{terms.XSD}dateTime> .\n'


def format_chain_headers(head: Head, previous_id: str | None) -> bytes:
    """Return the `id`, `prev` and `timestamp` rows of the patch `head`."""
    assert head.timestamp
    prev_row = f"H prev <uuid:{previous_id}> .\n" if previous_id else ""
    return f"H id <uuid:{head.id}> .\n{prev_row}{format_timestamp_header(head.timestamp)}".encode()


def parse_headers(chunks: Iterator[bytes], version: int) -> tuple[Head, dict[str, str]]:
    """Return the `Head` of a stored patch, and the terms of its state headers by header name."""
    pieces = [next(chunks)]
    while b"\nTX .\n" not in b"".join(pieces[-2:]) and (chunk := next(chunks, None)):
        pieces.append(chunk)
    text = b"".join(pieces)
    match = _CHAIN_HEADERS.match(text)
    if not match:
        raise FrameError(f"version {version} does not begin with id and timestamp headers")
    head = Head(version, match[1].decode(), datetime.fromisoformat(match[2].decode()))
    state = {}
    while match := _STATE_HEADER.match(text, match.end()):
        state[match[1].decode()] = match[2].decode()
    return head, state
