"""Descriptions of a subject, compared without regard to their blank nodes' labels."""

from collections.abc import Iterator
from hashlib import blake2b

Description = dict[str, list[tuple[str, str]]]
"""The predicates and objects of a subject, and of each blank node reachable from it."""


def describe_node(subjects: Description, root: str) -> Description:
    """Return the part of `subjects` that describes `root` and its reachable blank nodes."""
    description: Description = {}
    queue = [root]
    for subject in queue:
        if subject not in description:
            pairs = description[subject] = subjects.get(subject, [])
            queue += [o for _, o in pairs if o.startswith("<_:")]
    return description


def list_properties(description: Description, root: str) -> list[str]:
    """Return each triple of `root` as "predicate object", with blank nodes nested as in Turtle.

    Equal results imply isomorphic descriptions. The converse holds too, except that shared blank
    nodes with equal content may be labelled in the order of the triples.
    """
    order = _TripleOrder(description, root)
    labels: dict[str, str] = {}
    return [" ".join(_format_nested(pair, order, labels)) for pair in order.sort_pairs(root)]


class _TripleOrder:
    """Sorts triples by predicate, then by object or by the digest of a blank object."""

    def __init__(self, description: Description, root: str) -> None:
        self.description = description
        self.reference_counts = {root: 1}
        depths, nodes = {root: 0}, [root]
        for node in nodes:
            for _, o in description[node]:
                if o in description and o != root:
                    self.reference_counts[o] = self.reference_counts.get(o, 0) + 1
                    if o not in depths:
                        depths[o] = depths[node] + 1
                        nodes.append(o)
        self._digests: dict[str, str] = {}
        for node in reversed(nodes[1:]):
            children = sorted(
                (p, o if o not in depths else self._digests[o] if depths[o] > depths[node] else "")
                for p, o in description[node]
            )
            self._digests[node] = blake2b(repr(children).encode(), digest_size=12).hexdigest()
        del self.reference_counts[root]

    def sort_pairs(self, node: str) -> list[tuple[str, str]]:
        digests = self._digests
        return sorted(
            self.description[node], key=lambda pair: (pair[0], digests.get(pair[1], pair[1]))
        )


def _format_nested(
    first: tuple[str, str], order: _TripleOrder, labels: dict[str, str]
) -> Iterator[str]:
    """Iterative, because an RDF list can exceed the recursion limit."""
    stack: list[tuple[str, str] | str] = [first]
    while stack:
        item = stack.pop()
        if isinstance(item, str):
            yield item
            continue
        p, o = item
        if o not in order.reference_counts or o in labels:
            yield f"{p} {labels.get(o, o)}"
            continue
        if order.reference_counts[o] > 1:
            labels[o] = f"_:b{len(labels) + 1}"
            p = f"{p} {labels[o]}"
        yield f"{p} ["
        stack.append("]")
        for index, pair in enumerate(reversed(order.sort_pairs(o))):
            stack += [";", pair] if index else [pair]
