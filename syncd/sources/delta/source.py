"""Patch sources whose positions are version numbers."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import chain

from syncd import terms
from syncd.errors import DataError, Unavailable, UsageError, Waiting
from syncd.formats.registry import read_events
from syncd.formats.transactions import EndOfInputMode, Transaction, read_transactions
from syncd.http.options import ConnectionOptions
from syncd.position import Position, SortKey, format_position
from syncd.remedies import ResetPipeline, SeekCursor, SetOption, SkipTransaction
from syncd.sources.base import (
    Lag,
    LogEntry,
    PatchChain,
    PatchSource,
    Subscription,
    UnreadableEntry,
    require_source_kind,
)
from syncd.sources.delta.positions import (
    RESUME_STATE,
    UNKNOWN_ID,
    compute_fingerprint,
    create_position,
    matches_id,
)
from syncd.sources.delta.protocol import (
    LogClient,
    LogInfo,
    PatchStream,
    VersionNotFound,
    VersionNotServed,
)
from syncd.sources.delta.snapshot import create_snapshot_end, is_in_snapshot, read_snapshot
from syncd.sources.delta.subscription import HeadSubscription
from syncd.sources.message_offsets import (
    format_sort_key,
    get_message_offset,
    parse_sort_key,
    read_message_transactions,
)

_RELOAD_REMEDY = ResetPipeline(
    clear_graphs=True, purpose="To delete the replica's stale data, then reload it by a sync"
)


class _MissingVersion(UnreadableEntry, Waiting):
    pass


class _FailingVersion(UnreadableEntry, Unavailable):
    pass


class VersionedSource(PatchSource):
    """Reads a log of numbered patches, beginning with its snapshot if it has been compacted.

    Patch ids identify the log, so a cursor stays valid for a copy at another location.
    """

    def __init__(self, create_client: Callable[[], LogClient]) -> None:
        self._create_client = create_client
        self._client = create_client()
        self._location = self._client.location
        self._last_log_info: LogInfo | None = None

    def describe_log(self) -> LogInfo:
        """Return the log's UUID, its range of versions and its snapshot."""
        self._last_log_info = None
        self._last_log_info = self._client.describe_log()
        return self._last_log_info

    def check_access(self) -> None:
        """Raise if the log does not exist or cannot be reached."""
        self.describe_log()

    def read_entries(self, after: Position | None) -> Iterator[LogEntry]:
        """Yield the entries that follow `after`, up to the current head."""
        require_source_kind(after, "delta", self._location)
        log = self.describe_log()
        if after and is_in_snapshot(after):
            self._check_snapshot_unchanged(after, log)
        if is_in_snapshot(after) or (after is None and log.snapshot):
            after = yield from read_snapshot(self._client, log, after)
        start, head = after.sort_key if after else (0, 0), (log.head_version, 0)
        if after and start >= head:
            if start > head or not matches_id(after, terms.format_literal(log.head_id)):
                raise self._build_different_log_error(after, log)
            return
        if start == head:
            return
        if start[0] + 1 < log.oldest_version:
            raise self._build_trimmed_error(start[0] + 1, log)
        last_position = after
        try:
            for entry in self._read_patches(log, after):
                last_position = entry.position
                yield entry
        except (VersionNotFound, VersionNotServed) as error:
            if after and last_position is after:
                self._check_cursor(after, log)
            raise self._build_unreadable_error(error, last_position, log) from None

    def locate_position(
        self, label: str, known_position: Position | None = None
    ) -> Position | None:
        """Return the position for "start", "end" or a version number."""
        log = self.describe_log()
        sort_key = (log.head_version, 0) if label == "end" else parse_sort_key(label)
        if label == "start" or sort_key == (0, 0):
            return None
        if (
            sort_key
            and (log.oldest_version - 1, 0) <= sort_key <= (log.head_version, 0)
            and (id_term := self._find_id(sort_key, log))
        ):
            return create_position(sort_key, id_term)
        raise UsageError(
            f"the position {label} is not a transaction boundary in this log",
            code="invalid-position",
            where=self._location,
            hint=f"Specify start, end, or a version from {log.oldest_version - 1} to "
            f"{log.head_version}: the last version applied to the store.",
        )

    def measure_lag(self, after: Position | None) -> Lag:
        """Return the number of patches that follow `after`."""
        log = self.describe_log()
        version = max(after.sort_key[0], 0) if after else 0
        return Lag(str(log.head_version), max(log.head_version - version, 0), "patches")

    def subscribe_to_changes(self, on_change: Callable[[], None]) -> Subscription:
        """Report each new head, if syncd stores the log."""
        return HeadSubscription(self._create_client, lambda: self._last_log_info, on_change)

    def close(self) -> None:
        """Close the client."""
        self._client.close()

    def _read_patches(self, log: LogInfo, after: Position | None) -> Iterator[LogEntry]:
        start = after.sort_key if after else (0, 0)
        patch_chain, unchecked_cursor = PatchChain(after), after
        parse_patches = self._parse_stream if log.has_extensions else self._parse_single_patches
        with closing(self._client.fetch_patches(log, start[0] + 1, log.head_version)) as patches:
            for version, transaction, sort_key, fingerprint in parse_patches(patches, start[0] + 1):
                if unchecked_cursor:
                    self._check_continuation(unchecked_cursor, transaction, log)
                    unchecked_cursor = None
                if sort_key > start:
                    name, last_id = format_sort_key(sort_key), patch_chain.check_link(transaction)
                    position = Position(sort_key, name, fingerprint, last_id, RESUME_STATE)
                    yield LogEntry(
                        transaction, f"{self._location}/{version}", position, fingerprint
                    )

    def _parse_stream(
        self, patches: PatchStream, first_version: int
    ) -> Iterator[tuple[int, Transaction, SortKey, str]]:
        """Parse patches that syncd stored. Each is one transaction, so one reader takes all."""
        events = read_events(chain.from_iterable(patches), assemble=True)
        transactions = read_transactions(events, self._location, EndOfInputMode.CLOSED)
        for version, transaction in enumerate(transactions, first_version):
            transaction.line = 1
            fingerprint = compute_fingerprint(transaction.headers.get("id", UNKNOWN_ID))
            yield version, transaction, (version, 0), fingerprint

    def _parse_single_patches(
        self, patches: PatchStream, first_version: int
    ) -> Iterator[tuple[int, Transaction, SortKey, str]]:
        for version, chunks in enumerate(patches, first_version):
            for transaction, sort_key, fingerprint in self._parse_patch(chunks, version):
                yield version, transaction, sort_key, fingerprint

    def _parse_patch(
        self, chunks: Iterable[bytes], version: int
    ) -> Iterator[tuple[Transaction, SortKey, str]]:
        """Yield each transaction with its sort key and the patch's fingerprint."""
        location, fingerprint = f"{self._location}/{version}", ""
        events = read_events(chunks, assemble=True)
        for transaction, sort_key in read_message_transactions(events, location, version - 1):
            if not fingerprint and "id" not in transaction.headers:
                break
            fingerprint = fingerprint or compute_fingerprint(transaction.headers["id"])
            yield transaction, sort_key, fingerprint
        if not fingerprint:
            # Delta's file store serves a patch that had no TC as an empty body.
            raise VersionNotServed(
                f"the server cannot serve version {version}: the response has no id header",
                where=location,
            )

    def _find_id(self, sort_key: SortKey, log: LogInfo) -> str | None:
        """Return the id term of the patch in which a transaction ends at `sort_key`, if any."""
        version, is_inside_patch = get_message_offset(sort_key) + 1, bool(sort_key[1])
        if version == log.head_version and not is_inside_patch:
            return terms.format_literal(log.head_id)
        # The next patch has this one's id as its `prev`.
        last_candidate = version if is_inside_patch else min(version + 1, log.head_version)
        for candidate in range(version, last_candidate + 1):
            with suppress(VersionNotFound, VersionNotServed):
                id_term = self._fetch_id(sort_key, max(candidate, log.oldest_version), log)
                if id_term or candidate == version:
                    return id_term
        return UNKNOWN_ID

    def _fetch_id(self, sort_key: SortKey, version: int, log: LogInfo) -> str | None:
        """Read the id for `sort_key` from `version`: its own patch, or the next one."""
        with closing(self._client.fetch_patches(log, version, version)) as patches:
            transactions = self._parse_patch(next(patches), version)
            first_transaction, first_key, _ = next(transactions)
            if (
                sort_key[1]
                and first_key != sort_key
                and all(key != sort_key for _, key, _ in transactions)
            ):
                return None
        is_own_patch = version == get_message_offset(sort_key) + 1
        return first_transaction.headers.get("id" if is_own_patch else "prev")

    def _check_continuation(self, after: Position, transaction: Transaction, log: LogInfo) -> None:
        """Raise unless the patch that begins with `transaction` continues the cursor's log."""
        id_term = transaction.headers.get("id" if after.sort_key[1] else "prev")
        if not id_term or compute_fingerprint(id_term) != after.fingerprint:
            # If the cursor's patch is unchanged, this is a fork, which `PatchChain` reports.
            self._check_cursor(after, log)

    def _check_cursor(self, after: Position, log: LogInfo) -> None:
        id_term = self._find_id(after.sort_key, log)
        if not id_term or not matches_id(after, id_term):
            raise self._build_different_log_error(after, log)

    def _check_snapshot_unchanged(self, after: Position, log: LogInfo) -> None:
        if not log.snapshot or create_snapshot_end(log).fingerprint != after.fingerprint:
            raise self._build_retention_error(
                f"the cursor is at {after.display_name}, and the log no longer has that snapshot"
            )

    def _build_unreadable_error(
        self, error: VersionNotFound | VersionNotServed, after: Position | None, log: LogInfo
    ) -> UnreadableEntry:
        """Describe the version that follows `after` as an empty transaction, for `skip`."""
        sort_key = ((after.sort_key[0] if after else 0) + 1, 0)
        position = create_position(sort_key, self._find_id(sort_key, log) or UNKNOWN_ID)
        error_class = _MissingVersion if isinstance(error, Waiting) else _FailingVersion
        purpose = "If it is lost permanently, to continue without its changes"
        unreadable = error_class(
            error.what,
            code=error.code,
            where=error.where,
            hint="Nothing after it is applied until the server serves it.",
            remedies=[SkipTransaction(format_position(after), purpose=purpose)],
        )
        unreadable.entry = LogEntry(Transaction(1, end=0), error.where, position)
        return unreadable

    def _build_different_log_error(self, after: Position, log: LogInfo) -> DataError:
        is_past_head = after.sort_key > (log.head_version, 0)
        mismatch = (
            f"ends at {log.head_version}"
            if is_past_head
            else "has a different patch at that version"
        )
        return DataError(
            f"the cursor is at version {after.display_name}, but this log {mismatch}: it was "
            "recreated, restored from a backup, or is another log",
            code="log-mismatch",
            where=self._location,
            remedies=[
                SetOption("name", "NAME", purpose="If this is another log, to name it separately"),
                ResetPipeline(
                    clear_graphs=True, purpose="To replace the replica's data by this log's"
                ),
            ],
        )

    def _build_retention_error(self, message: str) -> DataError:
        return DataError(
            message,
            code="replica-behind-retention",
            where=self._location,
            remedies=[_RELOAD_REMEDY],
        )

    def _build_trimmed_error(self, first: int, log: LogInfo) -> DataError:
        last = log.oldest_version - 1
        versions = f"version {first} is" if first == last else f"versions {first} to {last} are"
        if log.snapshot:
            return self._build_retention_error(
                f"{versions} not applied, and compacted into the log's snapshot"
            )
        return DataError(
            f"{versions} not applied, and no longer in the log",
            code="log-trimmed",
            where=self._location,
            hint="Restore the log, or load the store from a dump with snapshot and start-at.",
            remedies=[SeekCursor(str(last), purpose="To continue without the deleted patches")],
        )


class DeltaSource(VersionedSource):
    """Reads the log at `url`, on an RDF Delta server or on `syncd serve`."""

    def __init__(self, url: str, options: ConnectionOptions) -> None:
        from syncd.sources.delta.client import DeltaClient  # A local log needs no HTTP.

        super().__init__(partial(DeltaClient, url, options))
