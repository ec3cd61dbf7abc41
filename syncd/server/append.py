"""Validates the body of an append request, and appends it if its `prev` is the head."""

import time
from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest
from typing import IO, Any

from syncd import terms
from syncd.errors import truncate_text
from syncd.formats.patch_events import Event, Kind, ParseFailure
from syncd.formats.patch_frames import read_byte_range
from syncd.formats.registry import read_events
from syncd.formats.transactions import MAX_TRANSACTION_ROWS
from syncd.log_store.errors import HeadConflictError
from syncd.log_store.patches import NewPatch
from syncd.server.errors import RequestError
from syncd.server.served_log import ServedLog, run_in_thread
from syncd.sources.base import normalize_patch_id
from syncd.sources.delta.protocol import parse_uuid

_MAX_INLINE_BODY_SIZE = 2**14
_MAX_INLINE_SECONDS = 0.01
_MAX_CACHED_BODY_SIZE = 2**20
_MAX_HEADERS_SIZE = 2**20
_MAX_ABORTED_BLOCKS = 100_000


async def append_patch(served: ServedLog, body: IO[bytes], size: int) -> int:
    """Append the patch in `body`, and return its version once it is on disk.

    A thread switch costs more than a small append on a fast disk, so that runs in the event loop.
    """
    if size <= _MAX_INLINE_BODY_SIZE and served.last_append_seconds < _MAX_INLINE_SECONDS:
        with served.log.try_lock() as is_locked:
            if is_locked:
                patch = _SubmittedPatch(body, size)
                if patch.previous_id == served.log.get_head().id:
                    return _append_and_record_duration(served, patch)
    return await run_in_thread(
        lambda: _append_and_record_duration(served, _SubmittedPatch(body, size))
    )


def _append_and_record_duration(served: ServedLog, patch: "_SubmittedPatch") -> int:
    started_at = time.monotonic()
    version = _append_if_prev_is_head(served, patch)
    served.last_append_seconds = time.monotonic() - started_at
    return version


def _append_if_prev_is_head(served: ServedLog, patch: "_SubmittedPatch") -> int:
    log = served.log
    while True:
        head = log.get_head()
        if head.id == patch.id and _is_retry(served, head.version, patch):
            return head.version
        if head.id not in (patch.previous_id, patch.id):
            raise RequestError(
                400,  # Delta's clients recognise a conflict only by this status.
                "patch-conflict",
                f"prev is {patch.previous_id or 'absent'}, but "
                + (f"the head is {head.id}" if head.id else "the log is empty"),
                log_info=served.describe_versions(head),
            )
        new_patch = NewPatch(patch.read_rows(), patch.read_prefixes(), patch.headers, id=patch.id)
        try:
            return log.append([new_patch], head.version).version
        except HeadConflictError:
            continue


def _is_retry(served: ServedLog, version: int, patch: "_SubmittedPatch") -> bool:
    """Return whether `version`, which has the id of `patch`, also has its rows."""
    if version <= served.log.metadata.base.version:
        return True  # It has been compacted, so only its id is known.
    events = read_events(chain.from_iterable(served.log.read_patches(version, version)))
    stored_rows = chain.from_iterable(value for kind, value, _, _ in events if kind == "ROWS")
    return all(stored == row for stored, row in zip_longest(stored_rows, patch.read_rows()))


class _SubmittedPatch:
    """A valid patch. Its committed blocks are merged, and its aborted ones dropped.

    A large body is parsed again for each use, so that memory does not grow with its size.
    """

    def __init__(self, body: IO[bytes], size: int) -> None:
        self._body, self._size = body, size
        self._cached_events: list[Event] | None = None
        if size <= _MAX_CACHED_BODY_SIZE:
            self._cached_events = list(self._read_events())
        self.headers: dict[str, str] = {}
        self._aborted_blocks: set[int] = set()
        self._has_prefixes = False
        self._validate_patch()
        if "id" not in self.headers:
            raise RequestError(400, "patch-invalid", "the patch has no 'H id' header")
        self.id = self._parse_id("id")
        self.previous_id = self._parse_id("prev") if "prev" in self.headers else None

    def read_rows(self) -> Iterator[terms.Row]:
        return chain.from_iterable(self._read_committed_events("ROWS"))

    def read_prefixes(self) -> Iterable[Any]:
        return self._read_committed_events("PREFIX") if self._has_prefixes else ()

    def _read_events(self) -> Iterable[Event]:
        return self._cached_events or read_events(read_byte_range(self._body, 0, self._size))

    def _read_committed_events(self, selected_kind: Kind) -> Iterator[Any]:
        block_number, is_aborted = 0, False
        for kind, value, _, _ in self._read_events():
            if kind == selected_kind and not is_aborted:
                yield value
            elif kind == "TX":
                block_number += 1
                is_aborted = block_number in self._aborted_blocks
            elif kind == "TA":
                is_aborted = False

    def _validate_patch(self) -> None:
        block_number = begin_line = row_count = headers_size = 0
        for kind, value, line, _ in self._read_events():
            if kind == "ROWS":
                row_count += len(value)
                _check_limit(row_count, MAX_TRANSACTION_ROWS, "rows")
            elif kind == "H":
                name, term = value
                if self.headers.setdefault(name, term) != term and name in ("id", "prev"):
                    raise _build_syntax_error(line, f"a second {name} header; send one patch")
                headers_size += len(name) + len(term)
                _check_limit(headers_size, _MAX_HEADERS_SIZE, "bytes of headers")
            elif kind == "TX":
                if begin_line:
                    raise _build_syntax_error(line, "TX inside an open transaction")
                block_number, begin_line = block_number + 1, line
            elif kind == "TA":
                if not begin_line:
                    raise _build_syntax_error(line, "TA without TX")
                self._aborted_blocks.add(block_number)
                _check_limit(len(self._aborted_blocks), _MAX_ABORTED_BLOCKS, "aborted blocks")
                begin_line = 0
            elif kind == "TC":
                begin_line = 0
            elif kind == "PREFIX":
                self._has_prefixes = True
            elif isinstance(value, ParseFailure):
                row_text = value.text and f": {truncate_text(value.text)}"
                raise _build_syntax_error(value.line, value.cause + row_text)
        if begin_line:
            raise _build_syntax_error(begin_line, "the transaction has no TC or TA")

    def _parse_id(self, name: str) -> str:
        term = self.headers.pop(name)
        if patch_id := parse_uuid(normalize_patch_id(term)):
            return patch_id
        message = f"the {name} header is {truncate_text(term)}, which is not a UUID"
        raise RequestError(400, "patch-invalid", message)


def _check_limit(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise RequestError(413, "patch-too-large", f"the patch has more than {limit:,} {unit}")


def _build_syntax_error(line: int, cause: str) -> RequestError:
    return RequestError(400, "patch-invalid", f"line {line}: {cause}")
