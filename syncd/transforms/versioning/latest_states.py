"""Recovers the source's state from a store in which versions have replaced the members."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from syncd.terms import Row
from syncd.transforms.versioning import version_iris
from syncd.transforms.versioning.existing import read_version_order
from syncd.transforms.versioning.member_comparison import Description, describe_node
from syncd.transforms.versioning.version_iris import VersionName
from syncd.transforms.versioning.version_state import VersionProperties
from syncd.transforms.versioning.vocabulary import TYPE


@dataclass(frozen=True)
class MemberRestorer:
    """Reverses a `VersionObjectCreator`. The fields are its settings, as term text."""

    properties: VersionProperties
    version_graph: str | None
    keep_state: bool

    def restore_members(
        self, stored_rows: Iterable[Row], source_rows: Iterable[Row]
    ) -> Iterator[Row]:
        """Yield `stored_rows` with each member's latest state in place of its versions.

        A version graph does not record a member's graph, so that is taken from `source_rows`.
        """
        descriptions: dict[str, Description] = defaultdict(lambda: defaultdict(list))
        for row in stored_rows:
            if version_iris.is_version(row[1]):
                descriptions[row[4]][row[1]].append((row[2], row[3]))
            elif row[4] != self.version_graph:
                yield row
        histories: dict[tuple[str, str], list[VersionName]] = defaultdict(list)
        for graph, description in descriptions.items():
            for subject, pairs in description.items():
                members = [
                    o
                    for p, o in pairs
                    if p == self.properties.version_of and subject.startswith(o[:-1])
                ]
                if members and (name := version_iris.parse_version(subject)):
                    histories[max(members, key=len), graph].append(name)
                elif not version_iris.parse_copied_label(subject):  # Its IRI only ends in a time.
                    yield from (("A", subject, p, o, graph) for p, o in pairs)
        if self.keep_state:
            return
        member_graphs = {
            s: g
            for _, s, p, _, g in source_rows
            if p == TYPE and (s, self.version_graph) in histories
        }
        for (member, graph), names in histories.items():
            description = descriptions[graph]
            _, latest = max(
                (read_version_order(name, description[name.term]), name) for name in names
            )
            description[member] = self.properties.extract_member_pairs(
                member, latest, description[latest.term]
            )
            member_graph = member_graphs.get(member, graph)
            for subject, pairs in describe_node(description, member).items():
                yield from (
                    ("A", _rename_copy(subject), p, _rename_copy(o), member_graph) for p, o in pairs
                )


def _rename_copy(term: str) -> str:
    """Return a label that is not the version's own, which a delete must never reach."""
    return f"{term[:-1]}-state>" if version_iris.parse_copied_label(term) == term else term
