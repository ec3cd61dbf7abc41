"""Detects that a batch would write a version under an IRI that holds another state.

This can happen once the log is applied to a store that already has versions: after a `reset` or a
`seek`, if the log was rewritten or replaced by a snapshot. The two states would merge silently.
"""

from collections import defaultdict
from collections.abc import Sequence

from syncd.errors import DataError
from syncd.remedies import ResetPipeline
from syncd.stores.base import Store
from syncd.stores.paged_results import select_all, wrap_in_graph
from syncd.terms import Row
from syncd.terms.literal_values import get_value_key
from syncd.transforms.versioning.version_iris import is_version, parse_copied_label
from syncd.transforms.versioning.vocabulary import DELETED_VERSIONS

_SUBJECTS_PER_QUERY = 500

Objects = dict[tuple[str, str], set[str]]
"""The objects of each subject and predicate."""


class VersionConflictCheck:
    """Compares new versions with a target's. `version_of` links a version to its member."""

    def __init__(self, target_name: str, version_of: str) -> None:
        self._target_name = target_name
        self.version_of = version_of

    def check_inserts(self, inserts: Sequence[Row]) -> None:
        """Raise `DataError` if a version in `inserts` has another triple in the store."""
        subjects: dict[str, dict[str, None]] = defaultdict(dict)
        for _, s, p, _, g in inserts:
            is_new = (p == self.version_of and is_version(s)) or parse_copied_label(s)
            if is_new and not _is_blank(s):
                subjects[g][s] = None
        for graph, graph_subjects in subjects.items():
            if stored := self._read_objects(graph, list(graph_subjects)):
                expected: Objects = defaultdict(set)
                for _, s, p, o, g in inserts:
                    if g == graph and not _is_blank(o):
                        expected[s, p].add(o)
                for (s, p), objects in stored.items():
                    if self._has_other_object(graph, s, p, objects, expected[s, p]):
                        raise self._build_error(s, p, min(objects - expected[s, p]))

    def _read_objects(self, graph: str, subjects: list[str]) -> Objects:
        raise NotImplementedError

    def _is_comparable(self, predicate: str, stored_object: str) -> bool:
        return predicate != DELETED_VERSIONS and not _is_blank(stored_object)

    def _has_other_object(
        self, graph: str, subject: str, predicate: str, stored: set[str], expected: set[str]
    ) -> bool:
        return not stored <= expected

    def _build_error(self, subject: str, predicate: str, stored_object: str) -> DataError:
        return DataError(
            f"the store already has the version {subject} with another state: its state in the "
            f"log does not include {predicate} {stored_object[:200]}",
            code="version-conflict",
            where=self._target_name,
            hint="The log differs from the one that the stored versions were created from. To "
            "keep them, set a new version-graph, then reset the pipeline.",
            remedies=[
                ResetPipeline(True, purpose="To delete the versions and apply the log again")
            ],
        )


class StoreConflictCheck(VersionConflictCheck):
    """Compares new versions with those in the SPARQL `store`."""

    def __init__(self, store: Store, version_of: str) -> None:
        super().__init__(store.name, version_of)
        self.store = store

    def _read_objects(self, graph: str, subjects: list[str]) -> Objects:
        stored: Objects = defaultdict(set)
        for start in range(0, len(subjects), _SUBJECTS_PER_QUERY):
            values = " ".join(subjects[start : start + _SUBJECTS_PER_QUERY])
            pattern = f"VALUES ?s {{ {values} }} ?s ?p ?o"
            for row in select_all(
                self.store, wrap_in_graph(self.store, graph, pattern), "?s ?p ?o"
            ):
                if self._is_comparable(row["p"], row["o"]):
                    stored[row["s"], row["p"]].add(row["o"])
        return stored

    def _has_other_object(
        self, graph: str, subject: str, predicate: str, stored: set[str], expected: set[str]
    ) -> bool:
        if stored <= expected:
            return False
        if len(stored) > len(expected):
            return True
        dialect = self.store.dialect
        expected_keys = {get_value_key(term, dialect.merging) for term in expected}
        if all(get_value_key(term, dialect.merging) in expected_keys for term in stored):
            return False
        # The store may return a term in another form, so it decides which terms it has.
        return not all(
            dialect.describe_loss(term) or self._contains_triple(graph, subject, predicate, term)
            for term in expected - stored
        )

    def _contains_triple(self, graph: str, *triple: str) -> bool:
        pattern = wrap_in_graph(self.store, graph, " ".join(triple))
        return bool(self.store.select(f"SELECT (1 AS ?match) WHERE {{ {pattern} }} LIMIT 1"))


def _is_blank(term: str) -> bool:
    """A query cannot name a native blank node, and a result relabels it."""
    return "<_:" in term
