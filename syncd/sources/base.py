"""The `PatchSource` protocol, and the logic that all sources share."""

import re
from collections.abc import Callable, Container, Generator, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, Protocol

from syncd import terms
from syncd.errors import DataError, TryLater, Waiting, truncate_text
from syncd.formats.patch_events import ParseFailure
from syncd.formats.transactions import Transaction
from syncd.position import Position, get_position_key
from syncd.remedies import ResetPipeline, SetOption

DIFFERENT_LOG_REMEDIES = (
    SetOption("name", "NAME", purpose="If this is another log, to give it its own cursor"),
    ResetPipeline(purpose="To apply it from its start instead"),
)

_UUID = re.compile(r"(?:urn:uuid:|uuid:|id:)?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})", re.I)


class LogEntry(NamedTuple):
    """A transaction with its position in the log."""

    transaction: Transaction
    source: str
    """The file, version or record that contains the transaction, for error messages."""
    position: Position | None
    """The end of the transaction. `None` in an early report of errors: see `read_transactions`."""
    scope: str = ""
    """A stable identifier of the file, for blank node labels with file scope."""
    is_document: bool = False
    """The transaction is an RDF document, so its blank node labels have file scope."""
    loading_chunk: int | None = None
    """The number of the snapshot chunk whose rows the transaction contains."""
    finalizing_chunk: int | None = None
    """The number of the snapshot chunk to finalize, after the last chunk is loaded."""
    is_transaction: bool = True
    """False for an entry that only advances the position."""
    is_change_chunk: bool = False
    """The chunk is part of a large change to existing data, not of a snapshot."""


class UnreadableEntry(TryLater):
    """The log lists an entry whose content it cannot deliver. `skip` can exclude it."""

    entry: LogEntry
    """An empty transaction, with the position after the unreadable one."""


class Lag(NamedTuple):
    """The `head` of a log, and the distance from a position to it, measured in `unit`."""

    head: str
    behind: int
    unit: str


class Subscription:
    """Change notifications from a source. This base class delivers none, so polling applies.

    The thread that reads the source calls these methods.
    """

    def renew_subscription(self) -> bool:
        """Repair the subscription, before and after reads. Return whether to read again."""
        return False

    def drain_events(self) -> None:
        """Consume the notifications that accumulate while the source is not being read."""

    def close(self) -> None:
        """Stop the notifications, and release their resources."""


class PatchSource(Protocol):
    """An ordered log of transactions. Subclass it to inherit the optional methods."""

    has_relative_sort_keys: bool = False
    """Sort keys count from the oldest entry that exists, so they shift after a deletion."""
    has_unique_labels: bool = False
    """No other pipeline's source has any of this source's blank node labels."""

    def check_access(self) -> None:
        """Raise if the log does not exist or is unreachable."""

    def check_beginning(self) -> None:
        """Raise `DataError` if the source's metadata shows that earlier entries are missing."""
        return

    def read_entries(self, after: Position | None) -> Iterator[LogEntry]:
        """Yield the entries from `after` (`None` for the start) to the head.

        Raises `Waiting` at an incomplete entry, `Unavailable` if the log is unreachable, and
        `DataError` if it does not contain `after`. A read with no new entries is cheap.
        """

    def locate_position(
        self, label: str, known_position: Position | None = None
    ) -> Position | None:
        """Return the position that `label` names ("start", "end" or a display name).

        Raises `UsageError` if there is none. With `has_relative_sort_keys`, the result's sort key
        is comparable with that of `known_position`.
        """

    def measure_lag(self, after: Position | None) -> Lag:
        """Estimate the distance from `after` to the head, without reading the entries."""

    def subscribe_to_changes(self, on_change: Callable[[], None]) -> Subscription:
        """Call `on_change` whenever the source may have new entries, until the result is closed.

        The call comes from a thread of the source, such as an inotify listener or a long poll,
        and does not block. A spurious call is harmless, and polling makes up for a missed one.
        """
        return Subscription()

    def list_ignored_files(self) -> dict[str, str]:
        """Return the name of each file that the source ignores, with the reason."""
        return {}

    def close(self) -> None:
        """Release the source's files and connections."""


def read_with_skips(
    source: PatchSource, after: Position | None, skipped_keys: Container[str]
) -> Generator[LogEntry, None, None]:
    """Like `source.read_entries`, but skip unreadable entries with keys in `skipped_keys`."""
    while True:
        try:
            yield from source.read_entries(after)
            return
        except UnreadableEntry as error:
            entry = error.entry
            if get_position_key(entry.position) not in skipped_keys:
                raise
        yield entry
        after = entry.position


def read_from_beginning(source: PatchSource) -> Iterator[LogEntry]:
    """Like `source.read_entries(None)`, but raise `DataError` if earlier patches are missing."""
    is_first = True
    for entry in source.read_entries(None):
        if is_first:
            prev = entry.transaction.headers.get("prev")
            if prev and (prev_id := normalize_patch_id(prev)):
                evidence = f"its first patch follows {truncate_text(prev_id)}"
                raise create_missing_beginning_error(evidence, entry.source)
            source.check_beginning()
        is_first = False
        yield entry


def create_missing_beginning_error(evidence: str, source: str) -> DataError:
    """Return the error for a log that, replayed from its start, would give incomplete data."""
    return DataError(
        f"the beginning of the log is missing: {evidence}",
        where=source,
        code="log-beginning-missing",
        hint="Restore the earlier patches.",
        remedies=[
            SetOption("snapshot", "FILE", purpose="To load a dump of them first"),
            SetOption("start-at", "start", purpose="If the store has them, or to omit them"),
        ],
    )


def reaches_position(
    source: PatchSource, last_position: Position | None, position: Position | None
) -> bool:
    """Return whether a replay that ended at `last_position` ended exactly at `position`."""
    if get_position_key(last_position) == get_position_key(position):
        return True
    if position is None or position.sort_key[1]:
        return False
    # After a seek, the cursor may be at the start of a file or record, where no transaction ends.
    next_key = _read_next_key(source, position)
    return next_key is None or next_key == _read_next_key(source, last_position)


def _read_next_key(source: PatchSource, after: Position | None) -> str | None:
    with suppress(Waiting):
        return next(
            (entry.position.key for entry in source.read_entries(after) if entry.position), None
        )
    return None


class PatchChain:
    """Validates that each `prev` header names the `id` of the preceding patch."""

    def __init__(self, after: Position | None) -> None:
        self.last_id = after.patch_id if after else None

    def check_link(self, transaction: Transaction) -> str | None:
        """Set a structural error on `transaction` if the chain breaks; return the last id."""
        headers = transaction.headers
        if "prev" in headers and self.last_id and not follows_patch(transaction, self.last_id):
            transaction.structural_error = transaction.structural_error or ParseFailure(
                transaction.line,
                f"the patch follows {normalize_patch_id(headers['prev'])}, but the preceding "
                f"patch is {self.last_id}: a patch is missing, or the log has forked",
                code="patch-chain-broken",
            )
        if transaction.end is not None:
            if transaction.structural_error:
                self.last_id = None
            elif "id" in headers:
                self.last_id = normalize_patch_id(headers["id"])
        return self.last_id


def follows_patch(transaction: Transaction, last_id: str | None) -> bool:
    """Return whether the `prev` header of `transaction` names `last_id`."""
    prev = transaction.headers.get("prev")
    return prev is not None and normalize_patch_id(prev) == last_id


@lru_cache(maxsize=64)
def normalize_patch_id(term: str) -> str:
    """Return the canonical form of the patch id `term`, such as a bare lowercase UUID."""
    value = term[1:-1] if term[0] == "<" else terms.parse_literal(term).lexical
    match = _UUID.fullmatch(value)
    return match[1].lower() if match else value


def require_source_kind(position: Position | None, kind: str, source: str) -> None:
    """Raise `DataError` if `position` comes from another `kind` of source."""
    if position and position.resume_state["kind"] != kind:
        raise DataError(
            f"the cursor, at {position.display_name}, belongs to another source type: "
            f"{position.resume_state['kind']}, not {kind}",
            where=source,
            code="log-mismatch",
            remedies=DIFFERENT_LOG_REMEDIES,
        )
