"""Tracks the graphs in which an IRI is a member, for `version-graph`."""

from syncd.transforms.versioning.index_format import FORMAT_1_SUBJECTS
from syncd.transforms.versioning.member_changes import Members
from syncd.transforms.versioning.subject_index import SubjectCache

_DEFAULT_GRAPH_ITEM = "-"


def update_member_graphs(members: Members, subjects: SubjectCache) -> Members:
    """Record the graphs of `members`. Return, for each deleted IRI, a member in another graph.

    In a version graph an IRI has one history, which must not end in a tombstone while it exists.
    """
    deleted_terms = set()
    for member in members:
        graphs, item = subjects[member.term, ""].member_graphs, member.graph or _DEFAULT_GRAPH_ITEM
        if member.is_versioned:
            graphs[item] = None
        else:
            deleted_terms.add(member.term)
            if item in graphs:
                del graphs[item]
    remaining: Members = {}
    for term in deleted_terms and deleted_terms - {m.term for m in members if m.is_versioned}:
        for graph in sorted(_list_candidate_graphs(term, subjects)):
            if (member := subjects[term, graph]).is_versioned:
                remaining[member] = subjects.find_descendants(member)
                break
    return remaining


def _list_candidate_graphs(term: str, subjects: SubjectCache) -> list[str]:
    items = subjects[term, ""].member_graphs
    graphs = ["" if item == _DEFAULT_GRAPH_ITEM else item for item in items]
    migrated_items = subjects.table.scan_stored_items(FORMAT_1_SUBJECTS, f"{term} ")
    return graphs + [item[len(term) + 1 : -1] for item in migrated_items]
