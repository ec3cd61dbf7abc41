"""Groups quad lines into components, which are connected by their blank nodes."""

import re
from array import array
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, groupby, repeat
from operator import itemgetter

from syncd.filesystem.external_sort import ExternalSorter, split_line_batches

BLANK_NODE = re.compile(r"<_:([^>]*+)>")
"""It may also match within a literal. No blank node follows the first quote of a quad line."""
_LINK_MARKER = "\x01"
"""Sorts before every quad line."""


def has_blank_node(line: str) -> bool:
    """Return whether the quad line `line` contains a blank node."""
    return "<_:" in line and "<_:" in line.partition('"')[0]


class ComponentFinder(ExitStack):
    """Sorts lines by label. A link, which is a line with several labels, joins their groups.

    The union-find structure holds link numbers, so that no label stays in memory.
    """

    def __init__(self) -> None:
        super().__init__()
        self._records = self.enter_context(ExternalSorter())
        self._parents = array("I")

    def extract_blank_lines(self, lines: Iterable[str]) -> Iterator[str]:
        """Retain those of `lines` that have a blank node, and yield the others in their order."""
        return chain.from_iterable(map(self._extract_from_batch, split_line_batches(lines)))

    def find_components(self) -> Iterator[list[str]]:
        """Yield the sorted, distinct lines of each component, and discard them."""
        with ExternalSorter() as linked_nodes, ExternalSorter() as grouped_nodes:
            records = map(str.partition, self._records, repeat("\t"))
            for _, group in groupby(records, itemgetter(0)):
                lines = [record[2] for record in group]
                if lines[0][0] != _LINK_MARKER:
                    yield lines
                    continue
                root, link_count = self._merge_links(lines)
                if link_count < len(lines):
                    linked_nodes.add(f"{root:08x}" + "\n".join(lines[link_count:]))
            self._records.close()
            grouped_nodes.extend(
                f"{self._find_root(int(node[:8], 16)):08x}{node[8:]}" for node in linked_nodes
            )
            linked_nodes.close()
            for _, nodes in groupby(grouped_nodes, itemgetter(slice(8))):
                yield sorted("\n".join([node[8:] for node in nodes]).split("\n"))

    def _extract_from_batch(self, lines: list[str]) -> list[str]:
        other_lines, records, find_labels = [], [], BLANK_NODE.findall
        for line in lines:
            if "<_:" not in line or not (labels := find_labels(line.partition('"')[0])):
                other_lines.append(line)
                continue
            records.append(f"{labels[0]}\t{line}")
            if len(labels) > 1:
                link_number = len(self._parents)
                self._parents.append(link_number)
                records += [f"{label}\t{_LINK_MARKER}{link_number}" for label in labels]
        self._records.extend(records)
        return other_lines

    def _merge_links(self, entries: list[str]) -> tuple[int, int]:
        """Unite the links that begin `entries`. Return their root and their count."""
        root, link_count = self._find_root(int(entries[0][1:])), 1
        for entry in entries[1:]:
            if entry[0] != _LINK_MARKER:
                break
            self._parents[self._find_root(int(entry[1:]))] = root
            link_count += 1
        return root, link_count

    def _find_root(self, link_number: int) -> int:
        parents = self._parents
        while (parent := parents[link_number]) != link_number:
            parents[link_number] = parents[parent]
            link_number = parents[parent]
        return link_number
