"""Reads a relay log as log entries. A large patch is divided into parts.

The entries of such a patch are: its parts; an empty entry for each part, which tells transformers
that the change is complete; and an empty entry at the patch's version.
"""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from syncd import terms
from syncd.capture.base import BOOKKEEPING_GRAPH
from syncd.capture.relay_log import REJECTED_ROW_HEADER, RelayLog
from syncd.formats.patch_events import ParseFailure
from syncd.formats.patch_text.reader import read_text
from syncd.formats.transactions import Transaction
from syncd.log_store.errors import build_corruption_error
from syncd.log_store.patches import Head
from syncd.log_store.source import LogDirectorySource
from syncd.position import Position
from syncd.sources.base import LogEntry
from syncd.sources.delta.positions import create_position
from syncd.sources.delta.snapshot import is_in_snapshot

POSITION_KIND = "relay"
FILE_CURSOR_KEY = "file-cursor"
"""The state header of a first version that reproduces what a file pipeline has applied."""

# Cursors count parts, so these sizes in bytes are part of their format.
MAX_UNDIVIDED_SIZE = 8 * 2**20
PART_SIZE = 2**20


class RelayEntries:
    """The entries of `relay`, up to the head that it has now."""

    def __init__(self, relay: RelayLog) -> None:
        self._relay = relay
        self.head = relay.get_head()
        source, file_cursor = relay.get_source(), relay.get_state(FILE_CURSOR_KEY)
        self._location = source.location if source else ""
        self.file_position = Position.from_json(json.loads(file_cursor)) if file_cursor else None
        """If set, it is the position of version 1."""
        self.oldest_version = 0
        """The earliest version that can be continued from."""
        if self.head.version:
            self.oldest_version = relay.get_oldest_log().metadata.base.version

    def get_applied_version(self, position: Position | None) -> int:
        """Return the last version that is complete at `position`."""
        if position is None:
            return 0
        return max(position.sort_key[0], 0) if _is_relay_position(position) else 1

    def contains_position(self, position: Position) -> bool:
        """Return whether the log can be continued from `position`."""
        if not _is_relay_position(position):
            is_seed = self.file_position and self.file_position.key == position.key
            return bool(is_seed) and self.oldest_version <= 1
        state = position.resume_state
        applied_version = self.oldest_version if is_in_snapshot(position) else position.sort_key[0]
        version = applied_version + ("part_count" in state)
        return (
            state["log"] == self._relay.get_id()
            and self.oldest_version <= applied_version <= version <= self.head.version
            and self._relay.describe_version(version).id == state["patch"]
        )

    def get_position(self, version: int) -> Position | None:
        """Return the position at the end of `version`."""
        if version == 1 and self.file_position and not self.oldest_version:
            return self.file_position
        return self._create_position(self._relay.describe_version(version)) if version else None

    def measure_remaining_size(self, after: Position | None) -> int:
        """Estimate the number of bytes that follow `after`."""
        applied_version, part = self.get_applied_version(after), after.sort_key[1] if after else 0
        if not self.head.version:
            return 0
        size = self._relay.measure_size(
            max(applied_version, self.oldest_version) + 1, self.head.version
        )
        snapshot = self._relay.get_oldest_log().metadata.snapshot
        if snapshot and not applied_version:
            offsets = snapshot.part_offsets
            return size + max(offsets[-1] - offsets[part], 1)
        if after and (part_count := after.resume_state.get("part_count")):
            return max(size - min(part, part_count) * PART_SIZE, 1)
        return size

    def read_entries(self, after: Position | None) -> Iterator[LogEntry]:
        """Yield the entries that follow `after`, which the log contains."""
        applied_version = self.get_applied_version(after)
        entry_count = after.sort_key[1] if after and "part_count" in after.resume_state else 0
        if self.oldest_version > applied_version:
            yield from self._read_snapshot(after)
            applied_version = self.oldest_version
        for version in range(applied_version + 1, self.head.version + 1):
            yield from self._read_version(version, entry_count)
            entry_count = 0

    def _create_position(self, patch: Head, **state: Any) -> Position:
        assert patch.id
        state |= {"kind": POSITION_KIND, "log": self._relay.get_id(), "patch": patch.id}
        position = create_position((patch.version, 0), terms.format_literal(patch.id))
        return position._replace(patch_id=None, resume_state=state | {"location": self._location})

    def _read_snapshot(self, after: Position | None) -> Iterator[LogEntry]:
        end = self._create_position(self._relay.describe_version(self.oldest_version))
        source = LogDirectorySource(self._relay.get_oldest_log().directory)
        try:
            for entry in source.read_entries(
                after and after._replace(resume_state={"kind": "delta"})
            ):
                assert entry.position
                entry.transaction.rows = _omit_bookkeeping_rows(entry.transaction.rows)
                position = entry.position._replace(patch_id=None, resume_state=end.resume_state)
                yield entry._replace(source=self._location, position=position, scope=POSITION_KIND)
                if not is_in_snapshot(position):
                    return
        finally:
            source.close()

    def _read_version(self, version: int, entry_count: int) -> Iterator[LogEntry]:
        """Yield the entries of `version`, except the first `entry_count`."""
        patch, end = self._relay.describe_version(version), self.get_position(version)
        byte_range = self._relay.open_patch(version)
        size = byte_range.end - byte_range.start
        chunks = chain.from_iterable(byte_range.read_patches())
        if size <= MAX_UNDIVIDED_SIZE or end is self.file_position:
            transaction = self._parse_transaction(chunks)
            if end is self.file_position:  # Its versions have the time that the target recorded.
                transaction.headers.clear()
            yield LogEntry(transaction, self._location, end, POSITION_KIND)
            return
        part_count = -(-size // PART_SIZE)
        template = self._create_position(patch, part_count=part_count)
        assert patch.timestamp
        timestamp = patch.timestamp.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        headers = {"timestamp": terms.format_literal(timestamp, f"<{terms.XSD}dateTime>")}

        def create_entry(transaction: Transaction, number: int, name: str) -> LogEntry:
            position = template._replace(sort_key=(version - 1, number), display_name=name)
            transaction.headers = headers.copy()
            return LogEntry(transaction, self._location, position, POSITION_KIND)

        parts = enumerate(_split_parts(chunks, part_count), 1)
        for part, content in islice(parts, entry_count, None):
            name = f"{version}:part-{part}-of-{part_count}"
            entry = create_entry(self._parse_transaction([content]), part, name)
            yield entry._replace(loading_chunk=part, is_change_chunk=version > 1)
        for part in range(max(entry_count - part_count, 0) + 1, part_count + 1):
            name = f"{version}:settled-{part}-of-{part_count}"
            entry = create_entry(Transaction(0, end=0), part_count + part, name)
            yield entry._replace(
                finalizing_chunk=part, is_transaction=False, is_change_chunk=version > 1
            )
        yield LogEntry(Transaction(0, end=0), self._location, end, is_transaction=False)

    def _parse_transaction(self, chunks: Iterable[bytes]) -> Transaction:
        transaction = Transaction(1, end=0)
        for kind, value, _, _ in read_text(chunks):
            if kind == "ROWS":
                transaction.rows += _omit_bookkeeping_rows(value)
            elif kind == "H" and value[0] == "timestamp":
                transaction.headers["timestamp"] = value[1]
            elif kind == "H" and value[0].startswith(REJECTED_ROW_HEADER):
                fields = json.loads(terms.parse_literal(value[1]).lexical)
                transaction.bad_rows.append(ParseFailure(structural=False, **fields))
            elif kind in ("BAD", "CUT"):
                cause = f"a row is invalid: {value.cause}"
                raise build_corruption_error(cause, str(self._relay.directory))
        return transaction


def _is_relay_position(position: Position) -> bool:
    return bool(position.resume_state["kind"] == POSITION_KIND)


def _omit_bookkeeping_rows(rows: list[terms.Row]) -> list[terms.Row]:
    return [row for row in rows if row[4] != BOOKKEEPING_GRAPH]


def _split_parts(chunks: Iterator[bytes], part_count: int) -> Iterator[bytes]:
    """Yield `part_count` parts. Part n has the lines that end within the first n * PART_SIZE."""
    buffer, offset = bytearray(), 0
    for part in range(1, part_count + 1):
        limit = part * PART_SIZE - offset
        while len(buffer) < limit and (chunk := next(chunks, None)):
            buffer += chunk
        size = buffer.rfind(b"\n", 0, limit) + 1
        yield bytes(buffer[:size])
        del buffer[:size]
        offset += size
    next(chunks, None)  # Closes the file.
