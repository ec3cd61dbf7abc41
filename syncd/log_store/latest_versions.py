"""The latest version of each entity in the compacted patches, which the log's feed still publishes.

The snapshot cannot replace this file: it has neither the order nor the commit time of a version,
and it includes the effect of repairs, which the feed omits.
"""

import errno
import json
import os
import shutil
import sqlite3
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from datetime import datetime
from functools import partial
from itertools import chain, islice
from pathlib import Path

from syncd.filesystem.atomic_write import replace_file_atomically
from syncd.log_store.errors import (
    VersionCompactedError,
    build_corruption_error,
    translate_storage_errors,
)
from syncd.log_store.metadata import Metadata, SnapshotInfo
from syncd.log_store.patches import Head
from syncd.log_store.reader import LogReader, get_snapshot_path
from syncd.log_store.version_members import (
    SEQUENCE_NUMBERS_PER_PATCH,
    CommittedMember,
    DividedSnapshotError,
    Member,
    MemberExtractor,
    read_members,
)
from syncd.transforms.versioning.sqlite_connection import is_corruption
from syncd.transforms.versioning.version_iris import parse_version

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA cache_size = -32768;
CREATE TABLE IF NOT EXISTS versions (
    sequence INTEGER PRIMARY KEY, entity, graph, content, UNIQUE (entity, graph)
);
"""


def get_latest_versions_path(directory: str, version: int) -> str:
    """Return the path of the latest versions as of the log's `version`."""
    return f"{directory}/latest-versions-{version:012}.sqlite"


def get_latest_version_count(metadata: Metadata) -> int | None:
    """Return the number of retained versions, or `None` if a compaction has not retained them."""
    if metadata.snapshot:
        return metadata.snapshot.latest_version_count
    return None if metadata.base.version else 0


def write_latest_versions(log: LogReader, base: Head, snapshot: SnapshotInfo) -> int | None:
    """Write the file for a compaction up to `base`, and return its number of versions.

    A log without versions gets no file. The file of the new `snapshot` must exist.
    """
    previous_count = get_latest_version_count(log.metadata)
    if previous_count is None:
        return None
    with suppress(DividedSnapshotError):
        members = read_members(log, log.metadata.base.version + 1, base.version)
        return _write_file(log, base.version, members, previous_count)
    if snapshot.quad_count > 3 * SEQUENCE_NUMBERS_PER_PATCH:
        return None
    return _write_file(log, base.version, _read_snapshot_members(log, base), 0)


def _read_snapshot_members(log: LogReader, base: Head) -> Generator[CommittedMember, None, None]:
    """Yield the versions in the snapshot of `base`, as if that patch had added them all."""
    assert base.timestamp
    with (
        open(get_snapshot_path(log.directory, base.version), "rb") as file,
        MemberExtractor() as extractor,
        closing(extractor.extract_members(iter(partial(file.read, 2**20), b""))) as members,
    ):
        for sequence, member in enumerate(members, base.version * SEQUENCE_NUMBERS_PER_PATCH):
            yield CommittedMember(sequence, base.timestamp, member)


def _write_file(
    log: LogReader,
    version: int,
    members: Generator[CommittedMember, None, None],
    previous_count: int,
) -> int:
    """Add `members` to the current file's `previous_count` versions, as the file of `version`."""
    with closing(members):
        first_members = list(islice(members, 1))
        if not (first_members or previous_count):
            return 0
        previous_path = get_latest_versions_path(log.directory, log.metadata.base.version)
        with replace_file_atomically(get_latest_versions_path(log.directory, version)) as output:
            if previous_count:
                _check_exists(previous_path)
                shutil.copyfile(previous_path, output.name)
            try:
                return _insert_members(output.name, chain(first_members, members), previous_count)
            except sqlite3.Error as error:
                raise _convert_error(error, previous_path) from None


def read_latest_versions(
    log: LogReader, metadata: Metadata, first_sequence: int
) -> Generator[CommittedMember, None, None]:
    """Yield the versions of the compaction in `metadata`, from `first_sequence`, in log order."""
    if not get_latest_version_count(metadata):
        return
    path = get_latest_versions_path(log.directory, metadata.base.version)
    query = "SELECT * FROM versions WHERE sequence >= ? ORDER BY sequence"
    with translate_storage_errors(path):
        try:
            uri = f"{Path(path).as_uri()}?mode=ro&immutable=1"
            with closing(sqlite3.connect(uri, uri=True)) as database:
                yield from (_decode_row(*row) for row in database.execute(query, [first_sequence]))
        except zlib.error as error:
            raise build_corruption_error(str(error), path) from None
        except sqlite3.Error as error:
            log.get_head()
            if log.metadata.base == metadata.base:
                _check_exists(path)
                raise _convert_error(error, path) from None
            raise VersionCompactedError(
                f"a compaction has replaced the latest versions as of {metadata.base.version}",
                code="log-compacted",
                where=log.directory,
            ) from None


def _check_exists(path: str) -> None:
    try:
        os.stat(path)
    except FileNotFoundError:
        raise build_corruption_error("the file of latest versions is missing", path) from None


def _insert_members(path: str, members: Iterable[CommittedMember], previous_count: int) -> int:
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(_SCHEMA)
        if (count := _count_versions(database)) != previous_count:
            raise sqlite3.DatabaseError(f"it has {count} versions; expected {previous_count}")
        database.executemany("REPLACE INTO versions VALUES (?, ?, ?, ?)", _encode_rows(members))
        return _count_versions(database)


def _count_versions(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT count(*) FROM versions").fetchone()[0])


def _encode_rows(members: Iterable[CommittedMember]) -> Iterator[tuple[int, str, str, bytes]]:
    for sequence, commit_time, member in members:
        fields = [commit_time.isoformat(), member.name.term, member.metadata, member.triples]
        content = zlib.compress(json.dumps(fields, separators=(",", ":")).encode(), 1)
        yield sequence, member.entity, member.graph, content


def _decode_row(sequence: int, entity: str, graph: str, content: bytes) -> CommittedMember:
    commit_time, version, metadata, triples = json.loads(zlib.decompress(content))
    name = parse_version(version)
    assert name
    member = Member(name, entity, graph, [*map(tuple, metadata)], [*map(tuple, triples)])
    return CommittedMember(sequence, datetime.fromisoformat(commit_time), member)


def _convert_error(error: sqlite3.Error, path: str) -> Exception:
    """Return an error for corruption, or else an `OSError` for `translate_storage_errors`."""
    if is_corruption(error):
        return build_corruption_error(str(error), path)
    if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
        return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    return OSError(errno.EIO, str(error))
