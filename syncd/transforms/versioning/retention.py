"""`keep-versions`: the index holds the rows of each retained version, to delete them later."""

from syncd.terms import Row
from syncd.transforms.versioning.subject_index import ItemSet, SubjectCache, SubjectEntry
from syncd.transforms.versioning.vocabulary import DELETED_VERSIONS, INTEGER

_NAMESPACE = "syncd-retained"


class RetainedVersions:
    """The retained versions of `member` in `graph`, numbered from 1 in log order."""

    def __init__(self, member: str, graph: str, subjects: SubjectCache) -> None:
        self._graph = graph
        self._member_key = f"{graph} {member}"
        self._subjects = subjects
        self._counter = subjects[self._member_key, _NAMESPACE].triples
        self._version_count = sum(map(int, self._counter))

    def append_version(self, version: str, rows: list[Row], deleted_count: int = 0) -> None:
        """Store the `rows` of `version`, which follows at least `deleted_count` others."""
        self._version_count = max(self._version_count, deleted_count) + 1
        _pop_items(self._counter)
        self._counter[str(self._version_count)] = None
        entry = self._get_entry(self._version_count)
        entry.version_names[version] = None
        _store_rows(entry, rows)

    def delete_expired_versions(self, limit: int) -> list[Row]:
        """Return the rows that delete all but the latest `limit` versions, and mark the oldest."""
        deleted_count = self._version_count - limit
        rows: list[Row] = []
        for number in range(deleted_count, 0, -1):
            expired = self._get_entry(number)
            if not _pop_items(expired.version_names):
                break
            quads = (item.split(" ", 3) for item in _pop_items(expired.triples))
            rows += [("D", s, p, o, g) for g, s, p, o in quads]
        if rows:
            oldest = self._get_entry(deleted_count + 1)
            version, count = next(iter(oldest.version_names)), f'"{deleted_count}"^^{INTEGER}'
            rows.append(("A", version, DELETED_VERSIONS, count, self._graph))
            _store_rows(oldest, rows[-1:])
        return rows

    def _get_entry(self, number: int) -> SubjectEntry:
        return self._subjects[f"{number} {self._member_key}", _NAMESPACE]


def _store_rows(entry: SubjectEntry, rows: list[Row]) -> None:
    for _, s, p, o, g in rows:
        entry.triples[f"{g} {s} {p} {o}"] = None


def _pop_items(items: ItemSet) -> list[str]:
    removed = list(items)
    for item in removed:
        del items[item]
    return removed
