"""Interprets an RDF document as the full new state of its members."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from syncd.terms import Row, is_iri
from syncd.transforms.versioning.member_comparison import (
    Description,
    describe_node,
    list_properties,
)
from syncd.transforms.versioning.subject_index import SubjectCache, SubjectEntry
from syncd.transforms.versioning.vocabulary import TYPE


@dataclass
class Replacement:
    """The transaction that replaces the members of a document."""

    rows: list[Row] = field(default_factory=list)
    """Deletes of the triples that the members no longer have, then the document's rows."""
    relabelled: set[SubjectEntry] = field(default_factory=set)
    """Members whose only change is in the labels of their blank nodes."""


def replace_members(rows: list[Row], subjects: SubjectCache, types: Collection[str]) -> Replacement:
    """Compare the document's `rows` with the indexed state of each member of `types`."""
    graphs: dict[str, Description] = {}
    members: dict[SubjectEntry, None] = {}
    for op, s, p, o, g in dict.fromkeys(rows):
        if op == "A":
            graphs.setdefault(g, {}).setdefault(s, []).append((p, o))
            if p == TYPE and o in types and is_iri(s) and subjects[s, g].was_versioned:
                members[subjects[s, g]] = None
    reference_counts = {g: _count_references(graphs[g]) for g in graphs} if members else {}
    replacement, unchanged = Replacement(), set[tuple[str, str]]()
    for member in members:
        term, graph = member.term, member.graph
        new = describe_node(graphs[graph], term)
        old_entries = (member, *subjects.find_descendants(member).values())
        old = {entry.term: _list_pairs(entry) for entry in old_entries}
        if list_properties(new, term) == list_properties(old, term):
            own_counts = _count_references(new).items()
            if all(reference_counts[graph][label] == count for label, count in own_counts):
                unchanged.update((subject, graph) for subject in new)
                continue
            # Another subject in the document refers to the new labels, so they must be stored.
            replacement.relabelled.add(member)
        for subject, pairs in new.items():
            new_pairs = set(pairs)
            replacement.rows += [
                ("D", subject, *pair, graph)
                for pair in _list_pairs(subjects[subject, graph])
                if pair not in new_pairs
            ]
    replacement.rows += [row for row in rows if (row[1], row[4]) not in unchanged]
    return replacement


def _list_pairs(entry: SubjectEntry) -> list[tuple[str, str]]:
    return [(p, o) for p, _, o in (pair.partition(" ") for pair in entry.triples)]


def _count_references(description: Description) -> Counter[str]:
    return Counter(o for pairs in description.values() for _, o in pairs if o.startswith("<_:"))
