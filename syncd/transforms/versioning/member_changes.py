"""Applies one transaction to the index, and computes its effect on members."""

from collections.abc import Collection, Iterable, Sequence

from syncd.terms import Row
from syncd.transforms.versioning.subject_index import (
    SubjectCache,
    SubjectEntry,
    list_blank_objects,
)

EntrySet = dict[SubjectEntry, None]
"""A set that keeps insertion order."""
Members = dict[SubjectEntry, dict[str, SubjectEntry]]
"""Members, each with the blank nodes that are reachable from it, by label."""


class MemberChangeSet:
    """The members that `rows` change, and the rows that pass through to the store.

    `type_pairs` has "predicate object" for each member type. With `delete_orphans`, a blank node
    that is no longer reachable from a member is deleted, unless another subject refers to it.
    """

    def __init__(
        self,
        rows: Sequence[Row],
        subjects: SubjectCache,
        type_pairs: Collection[str],
        inverted_predicates: Collection[str],
        delete_orphans: bool,
    ) -> None:
        self._rows = rows
        self._subjects = subjects
        self._inverted_predicates = inverted_predicates
        self._transition_rows: list[Row] = []
        """Deletes for subjects that become versioned, and adds for those that cease to be."""
        self.members: Members = {}
        """A deleted member is included, with `is_versioned` false."""
        self.orphan_deletes: list[Row] = []
        touched = self._apply_rows(rows)
        pending = self._find_members(touched, type_pairs)
        self._is_all_versioned = _are_all_versioned([*touched, *pending])
        if self._is_all_versioned:
            for entry in pending:
                entry.is_versioned = True
        else:
            self._update_passthrough_subjects(touched, pending, delete_orphans)

    def list_passthrough_rows(self) -> list[Row]:
        """Return the rows for subjects that versions do not replace."""
        passed_rows = self._transition_rows.copy()
        if not self._is_all_versioned:
            for row in self._rows:
                entry = self._subjects[row[1], row[4]]
                if not (entry.is_versioned or entry.was_versioned):
                    passed_rows.append(row)
        return passed_rows

    def _apply_rows(self, rows: Sequence[Row]) -> EntrySet:
        """Update `triples`, `changes` and `incoming`. Return the subjects of `rows`."""
        subjects, inverted_predicates = self._subjects, self._inverted_predicates
        touched: EntrySet = {}
        subject = graph = None
        for op, s, p, o, g in rows:
            if s != subject or g != graph:
                subject, graph, entry = s, g, subjects[s, g]
                triples, changes, touched[entry] = entry.triples, entry.changes, None
            pair = f"{p} {o}"
            if op == "A":
                if pair in triples:
                    continue
                triples[pair] = None
            elif pair in triples:
                del triples[pair]
            else:
                continue
            if pair in changes:
                del changes[pair]
            else:
                changes[pair] = op
            if p in inverted_predicates:
                if op == "A":
                    subjects[o, g].incoming[f"{p} {s}"] = None
                else:
                    del subjects[o, g].incoming[f"{p} {s}"]
        return touched

    def _find_members(self, touched: EntrySet, type_pairs: Collection[str]) -> EntrySet:
        """Fill `members`, and return the blank nodes whose owners changed."""
        subjects, members = self._subjects, self.members
        for entry in touched:
            if not entry.changes:
                continue
            if entry.is_blank:
                for owner in entry.owners:
                    members[subjects[owner, entry.graph]] = {}
            elif entry.term[1] != "<":
                entry.is_versioned = False
                for pair in type_pairs:
                    if pair in entry.triples:
                        entry.is_versioned = True
                if entry.is_versioned or entry.was_versioned:
                    members[entry] = {}
        pending: EntrySet = {}
        for member, descendants in members.items():
            if member.is_versioned:
                descendants = members[member] = subjects.find_descendants(member)
            for label in list(member.descendants) if member.stored else ():
                if label not in descendants:
                    entry = subjects[label, member.graph]
                    del member.descendants[label]
                    del entry.owners[member.term]
                    pending[entry] = None
            for label, entry in descendants.items():
                if label not in member.descendants:
                    member.descendants[label] = entry.owners[member.term] = pending[entry] = None
        return pending

    def _update_passthrough_subjects(
        self, touched: EntrySet, pending: EntrySet, delete_orphans: bool
    ) -> None:
        """Reclassify the blank nodes in `pending` last, since that depends on their referrers."""
        changed = [entry for entry in touched if entry.changes and _is_passthrough(entry)]
        for entry in changed:
            # A triple that starts or stops passing through may reclassify its object.
            self._add_owned_objects(entry, entry.changes, pending)
            if entry.stored and entry.is_versioned != entry.was_versioned:
                self._add_owned_objects(entry, entry.triples, pending)
        queue = [entry for entry in pending if entry.stored]
        for entry in queue:
            queue += self._add_owned_objects(entry, entry.triples, pending)
        for entry in changed:
            if entry not in pending:
                self._record_passthrough_changes(entry)
        self._classify_blank_nodes(pending, delete_orphans)

    def _add_owned_objects(
        self, entry: SubjectEntry, pairs: Iterable[str], pending: EntrySet
    ) -> list[SubjectEntry]:
        """Add to `pending` the blank objects of `pairs` that have owners. Return the new ones."""
        added = []
        for label in list_blank_objects(pairs):
            child = self._subjects[label, entry.graph]
            if child not in pending and child.owners:
                pending[child] = None
                added.append(child)
        return added

    def _classify_blank_nodes(self, pending: EntrySet, delete_orphans: bool) -> None:
        """Mark `pending` as versioned, except nodes with no owner or a passed-through referrer."""
        passed = []
        for entry in pending:
            entry.is_versioned = True
            is_released = not (entry.owners or delete_orphans)
            if is_released or (entry.referrers and self._has_external_referrer(entry, pending)):
                passed.append(entry)
        for entry in passed:
            if entry.is_versioned:
                entry.is_versioned = False
                labels = list_blank_objects(entry.triples)
                children = [self._subjects[label, entry.graph] for label in labels]
                passed += [child for child in children if child in pending]
        for entry in pending:
            if _is_passthrough(entry):
                self._record_passthrough_changes(entry)
            if delete_orphans and entry.is_versioned and not entry.owners:
                rows = _build_rows("D", entry, entry.triples)
                self._apply_rows(rows)
                self.orphan_deletes += rows

    def _has_external_referrer(self, entry: SubjectEntry, pending: EntrySet) -> bool:
        referrers = (pair.partition(" ")[2] for pair in entry.referrers)
        return any(self._subjects.get((term, entry.graph)) not in pending for term in referrers)

    def _record_passthrough_changes(self, entry: SubjectEntry) -> None:
        """Extend the transition rows, and update `referrers` of the blank objects of `entry`."""
        changes = entry.changes
        if entry.was_versioned:
            rows = _build_rows("A", entry, entry.triples)
            self._transition_rows += rows
        elif entry.is_versioned:
            old_pairs = [pair for pair in entry.triples if pair not in changes]
            old_pairs += [pair for pair in changes if changes[pair] == "D"]
            rows = _build_rows("D", entry, old_pairs)
            self._transition_rows += rows
        else:
            links = [pair for pair in changes if "> <_:" in pair]
            rows = [row for pair in links for row in _build_rows(changes[pair], entry, [pair])]
        for op, s, p, o, g in rows:
            if o.startswith("<_:"):
                if op == "A":
                    self._subjects[o, g].referrers[f"{p} {s}"] = None
                else:
                    del self._subjects[o, g].referrers[f"{p} {s}"]


def _are_all_versioned(entries: list[SubjectEntry]) -> bool:
    """Return whether no triple of `entries` passes through, before or after the transaction."""
    for entry in entries:
        if entry.stored and not entry.was_versioned:
            return False
        if not (entry.owners and not entry.referrers if entry.is_blank else entry.is_versioned):
            return False
    return True


def _is_passthrough(entry: SubjectEntry) -> bool:
    """Return whether the triples of `entry` pass through, before or after the transaction."""
    return not entry.is_versioned or (entry.stored is not None and not entry.was_versioned)


def _build_rows(op: str, entry: SubjectEntry, pairs: Iterable[str]) -> list[Row]:
    parts = (pair.partition(" ") for pair in pairs)
    return [(op, entry.term, p, o, entry.graph) for p, _, o in parts]
