"""Reads the snapshot with which a compacted log begins.

Its entries sort before version 1: the parts, then an empty entry for each part that tells
transformers that the data is complete, and last an empty entry at the snapshot's own version.
"""

from collections.abc import Generator
from contextlib import closing

from syncd import terms
from syncd.formats.registry import read_events
from syncd.formats.transactions import EndOfInputMode, Transaction, read_transactions
from syncd.position import Position
from syncd.sources.base import LogEntry
from syncd.sources.delta.positions import create_position
from syncd.sources.delta.protocol import LogClient, LogInfo

PART_HEADER = "syncd-snapshot-part"
"""Has "NUMBER/COUNT" in each part of a divided snapshot, and so in a log that copies it."""
_LOADING, _FINALIZING = -2, -1


def is_in_snapshot(position: Position | None) -> bool:
    """Return whether `position` is inside the snapshot of a compacted log."""
    return position is not None and position.sort_key[0] in (_LOADING, _FINALIZING)


def create_snapshot_end(log: LogInfo) -> Position:
    """Return the position of the last version in `log.snapshot`."""
    assert log.snapshot
    return create_position((log.oldest_version - 1, 0), terms.format_literal(log.snapshot.patch_id))


def read_snapshot(
    client: LogClient, log: LogInfo, after: Position | None
) -> Generator[LogEntry, None, Position]:
    """Yield the snapshot's entries that follow `after`, and return the position at its end."""
    assert log.snapshot
    end, part_count = create_snapshot_end(log), log.snapshot.part_count
    location = f"{client.location}, snapshot of version {end.display_name}"
    phase, last_part = after.sort_key if after else (_LOADING, 0)

    def create_part_position(part_phase: int, part: int) -> Position:
        name = f"snapshot:{end.display_name}{':settled' * (part_phase == _FINALIZING)}@{part}"
        return end._replace(sort_key=(part_phase, part), display_name=name, patch_id=None)

    if phase == _LOADING and last_part < part_count:
        with closing(client.fetch_snapshot(log, last_part + 1)) as parts:
            for part, chunks in enumerate(parts, last_part + 1):
                (transaction,) = read_transactions(
                    read_events(chunks), location, EndOfInputMode.CLOSED
                )
                if part_count > 1:
                    transaction.headers[PART_HEADER] = f'"{part}/{part_count}"'
                position = create_part_position(_LOADING, part)
                yield LogEntry(transaction, location, position, end.fingerprint, loading_chunk=part)
    timestamp = terms.format_literal(log.snapshot.timestamp, f"<{terms.XSD}dateTime>")
    for part in range(last_part + 1 if phase == _FINALIZING else 1, part_count + 1):
        headers = {"timestamp": timestamp}
        position = create_part_position(_FINALIZING, part)
        yield LogEntry(
            Transaction(0, headers, end=0),
            location,
            position,
            finalizing_chunk=part,
            is_transaction=False,
        )
    yield LogEntry(Transaction(0, end=0), location, end, is_transaction=False)
    return end
