"""Canonical blank node labels, which depend only on the data.

A component is a set of quads connected by their blank nodes. A label consists of the component's
hash, its index among identical components, and the node's index within it. Patches contain these
labels, so any change to the algorithm requires a new `_VERSION`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from hashlib import blake2b
from itertools import islice, permutations

from syncd.diff.components import BLANK_NODE, ComponentFinder
from syncd.diff.partition_refinement import Edges, Partition
from syncd.filesystem.external_sort import ExternalSorter

_VERSION = "b1"
# A literal is matched only so that its content is never parsed as a blank node.
_BLANK_NODE_OR_LITERAL = re.compile(r'"(?:[^"\\]++|\\.)*+"|<_:([^>]*+)>')
_PREFIX_PLACEHOLDER = "\0"
_NODE_TEMPLATE = f"<_:{_PREFIX_PLACEHOLDER}%d>"
_FIRST_NODE = _NODE_TEMPLATE % 0
_FIELD_SEPARATOR = "\x01"
_DIGEST_DIGITS = 32
_MAX_SEARCH_NODES = 48
_MAX_SEARCH_STEPS = 400

_Quad = tuple[str, tuple[int, ...]]
"""A line template with a placeholder for each blank node, and the indexes of those nodes."""


class CanonicalComponents(ExitStack):
    """The components of a dataset, as texts that are equal if their canonical labels are.

    A text has a line with the hash and the index, then the quad lines with numbered nodes.
    """

    def __init__(self, keep_original_lines: bool = False) -> None:
        super().__init__()
        self._keep_original_lines = keep_original_lines
        self._finder = self.enter_context(ComponentFinder())
        self.records = self.enter_context(ExternalSorter())
        """One for each component, after `finish_input`."""

    def extract_blank_lines(self, lines: Iterable[str]) -> Iterator[str]:
        """Add those of `lines` that have a blank node, and yield the others in their order."""
        return self._finder.extract_blank_lines(lines)

    def finish_input(self) -> None:
        """Compute the components of the added lines. Iteration also does this."""
        self.records.extend(self._build_records())

    def __iter__(self) -> Iterator[tuple[str, str]]:
        """Yield each component's text in order, with its original lines if they are kept."""
        self.finish_input()
        previous_digest, duplicate_index = "", 0
        for record in self.records:
            digest, numbered_text, _, original_text = record.split(_FIELD_SEPARATOR)
            duplicate_index = duplicate_index + 1 if digest == previous_digest else 0
            previous_digest = digest
            yield f"{digest}{duplicate_index:010}\n{numbered_text}", original_text

    def has_canonical_labels(self, label_suffix: str) -> bool:
        """Return whether the original labels are the canonical ones, plus `label_suffix`."""
        return all(
            sorted(format_component(component, label_suffix)) == original_text.split("\n")
            for component, original_text in self
        )

    def _build_records(self) -> Iterator[str]:
        for number, lines in enumerate(self._finder.find_components()):
            numbered_text = "\n".join(sorted(_number_lines(lines)))
            digest = blake2b(numbered_text.encode(), digest_size=_DIGEST_DIGITS // 2).hexdigest()
            original_text = ""
            if self._keep_original_lines:
                # Duplicates with canonical labels then sort by the index in those labels.
                original_text = "\n".join(lines)
                number = len(original_text)
            yield _FIELD_SEPARATOR.join((digest, numbered_text, f"{number:012}", original_text))


def format_component(component: str, label_suffix: str = "") -> list[str]:
    """Return the quad lines of `component`. Each canonical label ends in `label_suffix`."""
    header, _, text = component.partition("\n")
    label_prefix = f"{_VERSION}-{header[:_DIGEST_DIGITS]}-{int(header[_DIGEST_DIGITS:])}-"
    parts = text.split(_PREFIX_PLACEHOLDER)
    if label_suffix:
        parts[1:] = [part.replace(">", f"{label_suffix}>", 1) for part in parts[1:]]
    return label_prefix.join(parts).split("\n")


def canonicalize_labels(lines: Iterable[str], salt: str = "") -> Iterator[str]:
    """Yield the quad `lines` with canonical blank node labels, to which `salt` is appended."""
    with CanonicalComponents() as components:
        yield from components.extract_blank_lines(lines)
        for component, _ in components:
            yield from format_component(component, salt and f"-{salt}")


def _number_lines(lines: list[str]) -> list[str]:
    """Return the `lines` of one component, with each label replaced by its node's number."""
    text = "\n".join(lines)
    # A literal has no tab, so a label that follows one is a blank node.
    if (label_count := text.count("<_:")) != text.count("\t<_:"):
        template_text, labels = _extract_template(text)
    elif label_count == len(lines):  # No line links two nodes, so there is only one.
        return BLANK_NODE.sub(_FIRST_NODE, text).split("\n")
    else:
        parts = BLANK_NODE.split(text.replace("%", "%%"))
        template_text, labels = _NODE_TEMPLATE.join(parts[::2]), parts[1::2]
    nodes: dict[str, int] = {}
    occurrences = [nodes.setdefault(label, len(nodes)) for label in labels]
    remaining = iter(occurrences)
    quads = [
        (template, tuple(islice(remaining, template.count(_PREFIX_PLACEHOLDER))))
        for template in template_text.split("\n")
    ]
    numbers = _number_nodes(quads, len(nodes))
    return (template_text % tuple([numbers[node] for node in occurrences])).split("\n")


def _extract_template(text: str) -> tuple[str, list[str]]:
    labels = []

    def replace_label(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        labels.append(match[1])
        return _NODE_TEMPLATE

    return _BLANK_NODE_OR_LITERAL.sub(replace_label, text.replace("%", "%%")), labels


def _format_quads(quads: Iterable[_Quad], numbers: list[int]) -> list[str]:
    return [template % tuple([numbers[node] for node in members]) for template, members in quads]


def _number_nodes(quads: list[_Quad], node_count: int) -> list[int]:
    width = max([len(members) for _, members in quads])
    templates = sorted({template for template, _ in quads})
    bases = dict(zip(templates, range(0, len(templates) * width, width), strict=True))
    roles: list[list[int]] = [[] for _ in range(node_count)]
    edges: Edges = [[] for _ in range(node_count)]
    for template, members in quads:
        base = bases[template]
        if len(members) == 1:
            roles[members[0]].append(base)
            continue
        for index, node in enumerate(members):
            roles[node].append(base + index)
        for (index, node), (other_index, other) in permutations(enumerate(members), 2):
            kind = (base + index) * width + other_index
            if node == other:
                roles[node].append(-kind)
            else:
                edges[node].append((kind, other))
    cells: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
    for node in range(node_count):
        cells[tuple(sorted(roles[node]))].append(node)
    del roles
    if len(cells) == node_count:  # There is nothing to refine.
        numbers = [0] * node_count
        for number, key in enumerate(sorted(cells)):
            numbers[cells[key][0]] = number
        return numbers
    partition = Partition((cells.pop(key) for key in sorted(cells)), edges)
    if node_count <= _MAX_SEARCH_NODES and _has_cycle(edges):
        partition = _break_ties(partition, quads)
    return partition.number_nodes()


def _has_cycle(edges: Edges) -> bool:
    return sum(len({other for _, other in node_edges}) for node_edges in edges) >= 2 * len(edges)


def _break_ties(partition: Partition, quads: list[_Quad]) -> Partition:
    """Break ties between nodes that refinement cannot distinguish, as in cycles on one hub.

    Each tied node is tried, and the one with the lexicographically smallest result is selected.
    """
    remaining_steps = _MAX_SEARCH_STEPS

    def serialize_candidate(node: int) -> list[str]:
        candidate = partition.copy()
        candidate.individualize_node(node)
        return sorted(_format_quads(quads, candidate.cell_indexes))

    while (tied_nodes := partition.find_tied_nodes()) and (
        remaining_steps := remaining_steps - len(tied_nodes)
    ) > 0:
        partition.individualize_node(min(tied_nodes, key=serialize_candidate))
    return partition
