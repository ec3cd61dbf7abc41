"""The stored form of recorded transaction times, and the reader of format 1's `clock.sqlite`.

Times are grouped in buckets by position, one predicate a bucket, so that a replay reads only the
bucket that it is in.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from hashlib import blake2b
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from syncd import event_log
from syncd.errors import ConfigError
from syncd.position import SortKey
from syncd.replication.cursor_record import decode_note, encode_note
from syncd.replication.target import Note

TERM_PREDICATE = "<urn:syncd:timeTerm>"
BUCKET_PREFIX = "urn:syncd:times:"
_DIGEST_LENGTH = 12
_MAX_TIMES_PER_RECORD = 2000


class TransactionTime(NamedTuple):
    """The time of the transaction that ends at `rank`, whose position key has `digest`."""

    rank: SortKey
    digest: str
    milliseconds: int


class TermRecord(NamedTuple):
    """Summarises the time records of one pipeline."""

    term: int = 0
    """The highest election term that a writer has claimed."""
    highest_rank: SortKey | None = None
    """No transaction after this rank has a recorded time."""
    migrated: tuple[str, ...] = ()
    """The checksums of the `clock.sqlite` files that were copied to the store."""

    def to_literal(self) -> str:
        """Return the stored literal."""
        fields = {"term": self.term, "highest_rank": self.highest_rank, "migrated": self.migrated}
        return encode_note(fields)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "TermRecord":
        """Parse the fields of the stored literal."""
        highest_rank = fields["highest_rank"] and tuple(fields["highest_rank"])
        return cls(int(fields["term"]), highest_rank, tuple(fields["migrated"]))

    @classmethod
    def merge_literals(cls, literals: Iterable[str]) -> "TermRecord":
        """Return the maximum of each field, as overlapping writers may each leave a literal."""
        records = [decode_note(literal, cls.from_json) for literal in literals]
        return cls(
            max((record.term for record in records), default=0),
            max(filter(None, (record.highest_rank for record in records)), default=None),
            tuple(sorted({checksum for record in records for checksum in record.migrated})),
        )


def digest_key(position_key: str) -> str:
    """Return a short hash of `Position.key`."""
    return blake2b(position_key.encode(), digest_size=_DIGEST_LENGTH // 2).hexdigest()


def get_bucket(rank: SortKey) -> str:
    """Return the predicate whose objects hold the time of the transaction at `rank`."""
    return f"<{BUCKET_PREFIX}{rank[0] >> 10}:{rank[1] >> 20}>"


def encode_times(times: Iterable[TransactionTime], term: int) -> Iterator[Note]:
    """Yield the triples that record `times`, which are in log order."""
    for bucket, group in groupby(times, lambda time: get_bucket(time.rank)):
        bucket_times = list(group)
        for start in range(0, len(bucket_times), _MAX_TIMES_PER_RECORD):
            digests: dict[str, str] = defaultdict(str)
            for time in bucket_times[start : start + _MAX_TIMES_PER_RECORD]:
                digests[str(time.milliseconds)] += time.digest
            yield bucket, encode_note({"term": term, "times": digests})


def decode_times(literals: Iterable[str]) -> dict[str, int]:
    """Map digests to milliseconds. The highest term wins, and within a term the lowest time."""
    times: dict[str, tuple[int, int]] = {}
    for literal in literals:
        for digest, candidate in decode_note(literal, _list_candidates):
            times[digest] = min(times.get(digest, candidate), candidate)
    return {digest: milliseconds for digest, (_, milliseconds) in times.items()}


def list_format_1_times(literal: str) -> list[int]:
    """Return the milliseconds in the time record `literal` if it was copied from `clock.sqlite`."""
    candidates = decode_note(literal, _list_candidates)
    return [milliseconds for _, (term, milliseconds) in candidates if term == 0]


def _list_candidates(fields: dict[str, Any]) -> list[tuple[str, tuple[int, int]]]:
    """`times` maps milliseconds since 1970 to the concatenated digests of transactions."""
    return [
        (digests[start : start + _DIGEST_LENGTH], (-fields["term"], int(milliseconds)))
        for milliseconds, digests in dict(fields["times"]).items()
        for start in range(0, len(digests), _DIGEST_LENGTH)
    ]


class ClockFile(NamedTuple):
    """Format 1's `clock.sqlite`, opened read-only. A corrupt file counts as empty."""

    path: Path

    def compute_checksum(self) -> str | None:
        """Return a value that identifies the content, or `None` if there are no times."""
        query = "SELECT COUNT(*), SUM(milliseconds % 1000003), MAX(milliseconds) FROM readings"
        return next((":".join(map(str, row)) for row in self._select_rows(query) if row[0]), None)

    def find_time(self, rank: SortKey, fingerprint: str) -> int | None:
        """Return the time of one transaction in milliseconds, or `None`."""
        query = "SELECT milliseconds FROM readings WHERE (major, minor, fingerprint) = (?, ?, ?)"
        return next((row[0] for row in self._select_rows(query, *rank, fingerprint)), None)

    def read_times(self) -> Iterator[TransactionTime]:
        """Yield every time, in log order."""
        query = "SELECT major, minor, fingerprint, milliseconds FROM readings ORDER BY 1, 2"
        for major, minor, fingerprint, milliseconds in self._select_rows(query):
            digest = digest_key(f"{major}:{minor}:{fingerprint}")
            yield TransactionTime((major, minor), digest, milliseconds)

    def _select_rows(self, query: str, *parameters: int | str) -> Iterator[Any]:
        if not self.path.exists():
            return
        try:
            uri = f"{self.path.absolute().as_uri()}?mode=rw"  # A hot journal must roll back.
            with closing(sqlite3.connect(uri, uri=True)) as database:
                yield from database.execute(query, parameters)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_BUSY):
                raise ConfigError(
                    f"cannot read the transaction times to migrate them: {error}",
                    code="clock-file-unreadable",
                    where=str(self.path),
                    hint="Make the file readable, and stop any earlier syncd that uses it.",
                ) from None
            event_log.warning("clock_readings_damaged", path=str(self.path), cause=str(error))
