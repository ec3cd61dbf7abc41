"""The index entry of each subject in each graph, and its stored form.

An entry is stored as its sets, separated by tabs, with line breaks between their items. Canonical
terms contain neither character.
"""

from collections.abc import Iterable, Iterator

from syncd.transforms.versioning.key_value_table import Change, KeyValueTable

_MAX_INLINE_LENGTH = 4096
_MAX_UNCACHED_TRIPLES = 16
_LARGE_SET_MARKER = "*"
_VERSIONED_FLAG = "h"
_SET_COUNT = 8


class LargeSet:
    """A set with one table key for each item, so that a change does not rewrite all items."""

    def __init__(self, table: KeyValueTable, key: str) -> None:
        self._table = table
        self._key = key
        self._changes: dict[str, bool] = {}

    def __contains__(self, item: str) -> bool:
        if item in self._changes:
            return self._changes[item]
        return self._table.get(f"{self._key}\t{item}") is not None

    def __iter__(self) -> Iterator[str]:
        return self.scan_prefix("")

    def __bool__(self) -> bool:
        return any(self)

    def __setitem__(self, item: str, _: None) -> None:
        self._changes[item] = True

    def __delitem__(self, item: str) -> None:
        self._changes[item] = False

    def scan_prefix(self, prefix: str) -> Iterator[str]:
        """Yield the items that start with `prefix`."""
        changes = self._changes
        yield from (item for item in changes if changes[item] and item.startswith(prefix))
        stored_items = self._table.scan_items(self._key, prefix)
        yield from (item for item in stored_items if item not in changes)

    def save_items(self) -> None:
        """Write the changed items to the table."""
        for item, is_present in self._changes.items():
            key = f"{self._key}\t{item}"
            self._table.put(key, "" if is_present else None, self._table.get(key))


ItemSet = dict[str, None] | LargeSet


def select_suffixes(items: ItemSet, prefix: str) -> list[str]:
    """Return what follows `prefix` in each of `items` that starts with it."""
    suffixes = []
    for item in items if isinstance(items, dict) else items.scan_prefix(prefix):
        if item.startswith(prefix):
            suffixes.append(item[len(prefix) :])
    return suffixes


def list_blank_objects(pairs: Iterable[str]) -> list[str]:
    """Return the blank objects of `pairs`, each of which is "predicate object"."""
    labels = []
    for pair in pairs:
        if "> <_:" in pair and (term := pair.partition(" ")[2])[:3] == "<_:":
            labels.append(term)
    return labels


class SubjectEntry:
    """The indexed state of one subject in one graph."""

    triples: ItemSet
    """Each as "predicate object"."""
    descendants: ItemSet
    """Of a member: the blank nodes that are reachable from it."""
    owners: ItemSet
    """Of a blank node: the members from which it is reachable."""
    referrers: ItemSet
    """Of a blank node: each passed-through triple that has it as object, as "predicate subject"."""
    version_names: ItemSet
    """The instant and number of each version. Stored under the default graph, for all graphs."""
    incoming: ItemSet
    """Each as "predicate subject", for the predicates that the date's path inverts."""
    latest_versions: ItemSet
    """The sort key of the latest version in each graph. Stored with `version_names`."""
    member_graphs: ItemSet
    """With `version-graph`: the graphs in which it is a member. Stored under the default graph."""

    def __init__(self, term: str, graph: str, table: KeyValueTable) -> None:
        self.term = term
        self.graph = graph
        self.is_blank = term[:3] == "<_:"
        self.key = key = f"{graph} {term}"
        self.stored = stored = table.get(key)
        self.changes: dict[str, str] = {}
        """The transaction's net effect on `triples`: "A" or "D" for each."""
        self.was_versioned = self.is_versioned = bool(stored and stored[0] == _VERSIONED_FLAG)
        """Versions replace its triples: it is a member, or a blank node that only members use."""
        self._has_large_set = False
        self._cached_objects: dict[str, list[str]] = {}
        self._sets: list[ItemSet] = [{}, {}, {}, {}, {}, {}, {}, {}]
        if stored:
            for index, text in enumerate(stored[1:].split("\t")):
                if text == _LARGE_SET_MARKER:
                    self._sets[index] = LargeSet(table, f"{key}\t{index}")
                    self._has_large_set = True
                elif text:
                    self._sets[index] = dict.fromkeys(text.split("\n"))
        (
            self.triples, self.descendants, self.owners, self.referrers,
            self.version_names, self.incoming, self.latest_versions, self.member_graphs,
        ) = self._sets  # fmt: skip

    def list_objects(self, prefix: str) -> list[str]:
        """Return the objects of `prefix`, a predicate and a space. Call it after all changes."""
        triples = self.triples
        if isinstance(triples, dict) and len(triples) <= _MAX_UNCACHED_TRIPLES:
            return select_suffixes(triples, prefix)
        if prefix not in self._cached_objects:  # Many members' paths may lead to this subject.
            self._cached_objects[prefix] = select_suffixes(triples, prefix)
        return self._cached_objects[prefix]

    def save_changes(self, table: KeyValueTable) -> None:
        """Write the entry to `table`, if it has changed."""
        text = "" if self._has_large_set else "\t".join(map("\n".join, self._sets)).rstrip("\t")
        if self._has_large_set or len(text) > _MAX_INLINE_LENGTH:
            text = "\t".join(self._save_set(index, table) for index in range(_SET_COUNT))
        value = (_VERSIONED_FLAG if self.is_versioned else "-") + text if text else None
        if value != self.stored:
            table.put(self.key, value, self.stored)

    def _save_set(self, index: int, table: KeyValueTable) -> str:
        items = self._sets[index]
        if isinstance(items, dict):
            if len(text := "\n".join(items)) <= _MAX_INLINE_LENGTH:
                return text
            for item in items:
                table.put(f"{self.key}\t{index}\t{item}", "", None)
        else:
            items.save_items()
        return _LARGE_SET_MARKER


class SubjectCache(dict[tuple[str, str], SubjectEntry]):
    """The entries that one transaction uses, by term and graph."""

    __slots__ = ("_eviction_undo", "table")
    table: KeyValueTable
    _eviction_undo: list[Change]

    def __missing__(self, key: tuple[str, str]) -> SubjectEntry:
        entry = self[key] = SubjectEntry(key[0], key[1], self.table)
        return entry

    def find_descendants(self, member: SubjectEntry) -> dict[str, SubjectEntry]:
        """Return the blank nodes that are reachable from `member`, by label."""
        descendants: dict[str, SubjectEntry] = {}
        labels = list_blank_objects(member.triples)
        for label in labels:
            if label not in descendants:
                entry = descendants[label] = self[label, member.graph]
                labels += list_blank_objects(entry.triples)
        return descendants

    def save_entries(self) -> None:
        """Write every changed entry to `table`."""
        for entry in self.values():
            entry.save_changes(self.table)

    def evict_entries(self) -> None:
        """Save and discard all entries. A caller must not use any that it still holds."""
        table = self.table
        self._eviction_undo = getattr(self, "_eviction_undo", [])
        transaction_undo, undo = table.undo, list[Change]()
        table.undo = undo
        try:
            while self:
                self.popitem()[1].save_changes(table)
        finally:
            table.undo = transaction_undo
            self._eviction_undo += undo
            if transaction_undo is not None:
                transaction_undo += undo
        self.clear()

    def revert_evictions(self) -> None:
        """Restore the values in `table` that `evict_entries` replaced."""
        self.table.apply_undo(getattr(self, "_eviction_undo", []))
