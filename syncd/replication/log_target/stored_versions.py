"""Reads the version objects that a target log already holds."""

import sqlite3
from collections import defaultdict
from contextlib import closing
from weakref import finalize

from syncd.replication.log_target.storage import PatchStorage, read_final_rows
from syncd.replication.provenance.version_conflicts import Objects, VersionConflictCheck
from syncd.transforms.versioning.version_iris import is_version


def has_versions(storage: PatchStorage, version_of: str, graph: str | None = None) -> bool:
    """Return whether `graph`, by default any graph, uses the predicate `version_of`."""
    rows = read_final_rows(storage, lambda row: row[2] == version_of and graph in (None, row[4]))
    with closing(rows):
        return next(rows, None) is not None


class LogConflictCheck(VersionConflictCheck):
    """Compares new versions with those that `storage` held at the first comparison."""

    def __init__(self, storage: PatchStorage, version_of: str) -> None:
        super().__init__(storage.name, version_of)
        self._storage = storage
        self._database: sqlite3.Connection | None = None

    def _read_objects(self, graph: str, subjects: list[str]) -> Objects:
        self._database = self._database or self._load_versions()
        stored: Objects = defaultdict(set)
        query = "SELECT p, o FROM quads WHERE (s, g) = (?, ?)"
        for subject in subjects:
            for predicate, term in self._database.execute(query, (subject, graph)):
                if self._is_comparable(predicate, term):
                    stored[subject, predicate].add(term)
        return stored

    def _load_versions(self) -> sqlite3.Connection:
        database = sqlite3.connect("", check_same_thread=False)  # "" is a temporary file.
        finalize(self, database.close)
        database.execute("CREATE TABLE quads (s, p, o, g, PRIMARY KEY (s, g, p, o)) WITHOUT ROWID")
        rows = read_final_rows(self._storage, lambda row: is_version(row[1]))
        database.executemany("INSERT INTO quads VALUES (?, ?, ?, ?)", (row[1:] for row in rows))
        return database
