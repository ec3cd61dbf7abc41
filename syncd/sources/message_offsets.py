"""Positions in a log of numbered, complete messages, such as RDF Delta's or Kafka's.

A sort key is the offset of the next message, and the number of its transactions already read.
"""

import re
from collections.abc import Iterable, Iterator

from syncd.formats.patch_events import Event
from syncd.formats.transactions import EndOfInputMode, Transaction, read_transactions
from syncd.position import SortKey

_SORT_KEY = re.compile(r"([0-9]{1,18})(?:\+([0-9]{1,18}))?")


def read_message_transactions(
    events: Iterable[Event], source: str, offset: int
) -> Iterator[tuple[Transaction, SortKey]]:
    """Yield each transaction of the message at `offset`, with the sort key of its end."""
    pending_transaction, count = None, 0
    for transaction in read_transactions(events, source, EndOfInputMode.CLOSED):
        if transaction.end is not None:
            if pending_transaction:
                yield pending_transaction, (offset, count)
            pending_transaction, count = transaction, count + 1
    if pending_transaction:
        yield pending_transaction, (offset + 1, 0)


def get_message_offset(sort_key: SortKey) -> int:
    """Return the offset of the message that contains the transaction ending at `sort_key`."""
    return sort_key[0] if sort_key[1] else sort_key[0] - 1


def format_sort_key(sort_key: SortKey) -> str:
    """Return `sort_key` as `OFFSET`, or as `OFFSET+COUNT` inside a message."""
    return f"{sort_key[0]}+{sort_key[1]}" if sort_key[1] else str(sort_key[0])


def parse_sort_key(label: str) -> SortKey | None:
    """Parse a result of `format_sort_key`; return `None` if `label` is malformed."""
    match = _SORT_KEY.fullmatch(label)
    return (int(match[1]), int(match[2] or 0)) if match else None
