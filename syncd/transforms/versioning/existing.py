"""Reads the members and versions that exist before a `VersionObjectCreator` is created."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from rdflib import ConjunctiveGraph, Graph

from syncd import terms
from syncd.errors import ConfigError
from syncd.terms import Row
from syncd.terms.nodes import from_graph_name, from_node
from syncd.transforms.versioning import ordering, version_iris
from syncd.transforms.versioning.member_comparison import Description, describe_node
from syncd.transforms.versioning.ordering import VersionOrder
from syncd.transforms.versioning.retention import RetainedVersions
from syncd.transforms.versioning.subject_index import SubjectCache
from syncd.transforms.versioning.version_iris import VersionName
from syncd.transforms.versioning.version_state import Pairs, VersionProperties
from syncd.transforms.versioning.vocabulary import (
    BOOKKEEPING,
    DELETED_VERSIONS,
    EFFECTIVE_TIME,
    SEQUENCE,
)


@dataclass
class ExistingDataLoader:
    """Registers existing versions in `subjects`. The other fields are the creator's settings."""

    subjects: SubjectCache
    properties: VersionProperties
    delimiter: str
    has_version_graph: bool
    has_retention: bool

    def load_graphs(self, graphs: Graph | Iterable[Graph]) -> list[Row]:
        """Register the versions in `graphs`, and return the source's state as rows.

        A member that exists only as versions gets the state of the latest one.
        """
        descriptions = _group_by_graph([graphs] if isinstance(graphs, Graph) else graphs)
        state: dict[str, dict[str, Pairs]] = defaultdict(dict)
        for graph, description in descriptions.items():
            for subject, pairs in description.items():
                is_copy = version_iris.parse_copied_label(subject)
                if not (is_copy or self._parse_version(subject, pairs)):
                    state[subject][graph] = pairs
        for (member, graph), name in self._register_versions(descriptions).items():
            if not (state[member] if self.has_version_graph else graph in state[member]):
                pairs = descriptions[graph][name.term]
                if member_pairs := self._extract_state(member, name, pairs):
                    state[member][graph] = member_pairs
        return [
            row
            for subject, by_graph in state.items()
            for graph, pairs in by_graph.items()
            for row in _build_rows({subject: pairs}, graph)
        ]

    def load_versions(self, rows: Iterable[Row]) -> None:
        """Register the versions among the quads of a store, whose blank nodes may be skolemised."""
        descriptions: dict[str, Description] = defaultdict(lambda: defaultdict(list))
        for _, s, p, o, graph in rows:
            is_needed = self.has_retention or p == self.properties.version_of or p in BOOKKEEPING
            if is_needed and version_iris.is_version(s):
                s, o = (version_iris.parse_copied_label(term) or term for term in (s, o))
                descriptions[graph][s].append((p, o))
        self._register_versions(descriptions)

    def _parse_version(self, subject: str, pairs: Pairs) -> tuple[str, VersionName] | None:
        """Return the member and the name of `subject`, if it is a version."""
        name = version_iris.parse_version(subject)
        members = [
            o for p, o in pairs if p == self.properties.version_of and subject.startswith(o[:-1])
        ]
        return (max(members, key=len), name) if name and members else None

    def _register_versions(
        self, descriptions: dict[str, Description]
    ) -> dict[tuple[str, str], VersionName]:
        """Register each version, and return the latest one by member and graph."""
        histories: dict[tuple[str, str], list[tuple[VersionOrder, VersionName]]] = defaultdict(list)
        for graph, description in descriptions.items():
            for subject, pairs in description.items():
                if version := self._parse_version(subject, pairs):
                    member, name = version
                    histories[member, graph].append((read_version_order(name, pairs), name))
        for (member, graph), history in histories.items():
            history.sort()
            names, description = [name for _, name in history], descriptions[graph]
            self._register_names(member, graph, names, history[-1][0])
            if self.has_retention:
                retained = RetainedVersions(member, graph, self.subjects)
                for name in names:
                    rows = _build_rows(describe_node(description, name.term), graph)
                    deleted_count = _read_count(description[name.term], DELETED_VERSIONS)
                    retained.append_version(name.term, rows, deleted_count)
        return {key: history[-1][1] for key, history in histories.items()}

    def _register_names(
        self, member: str, graph: str, names: list[VersionName], latest: VersionOrder
    ) -> None:
        entry = self.subjects[version_iris.build_version_base(member, self.delimiter), ""]
        for name in names:
            instant = ordering.format_instant(name.instant)
            ordering.reserve_numbers(entry.version_names, instant, name.number)
        ordering.set_latest_order(entry, graph, latest)

    def _extract_state(self, member: str, name: VersionName, version_pairs: Pairs) -> Pairs:
        pairs = self.properties.extract_member_pairs(member, name, version_pairs)
        if not pairs:
            return []
        if self.has_version_graph or any(version_iris.parse_copied_label(o) for _, o in pairs):
            raise ConfigError(
                f"the argument existing contains only versions of {member}, which omit its graph "
                "or the labels of "
                "its blank nodes",
                code="existing-state-incomplete",
                hint="Add the source's dataset to existing, or use keep_state=True from the start.",
            )
        return pairs


def _group_by_graph(graphs: Iterable[Graph]) -> dict[str, Description]:
    descriptions: dict[str, Description] = defaultdict(lambda: defaultdict(list))
    for graph in graphs:
        is_dataset = isinstance(graph, ConjunctiveGraph)
        for context in list(graph.store.contexts()) if is_dataset else [graph]:
            description = descriptions[from_graph_name(context) if is_dataset else ""]
            for s, p, o in context:
                description[from_node(s)].append((from_node(p), from_node(o)))
    return descriptions


def _build_rows(description: Description, graph: str) -> list[Row]:
    return [("A", s, p, o, graph) for s, pairs in description.items() for p, o in pairs]


def _read_count(pairs: Pairs, predicate: str) -> int:
    return int(terms.parse_literal(dict(pairs).get(predicate, '"0"')).lexical)


def read_version_order(name: VersionName, pairs: Pairs) -> VersionOrder:
    """Return the sort key of the version `name`, whose properties are `pairs`."""
    effective_time = version_iris.parse_date_timestamp(dict(pairs).get(EFFECTIVE_TIME, ""))
    instant, text = effective_time or (name.instant, name.timestamp)
    return VersionOrder(instant.timestamp(), _read_count(pairs, SEQUENCE) or 1, text)
