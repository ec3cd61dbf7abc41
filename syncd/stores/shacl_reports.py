"""Reads the SHACL validation report with which RDF4J and GraphDB reject an update."""

from collections import defaultdict
from typing import NamedTuple

Triple = tuple[str, str, str]

_SHACL = "http://www.w3.org/ns/shacl#"
_DESCRIBED_PROPERTIES = ("focusNode", "resultPath", "value", "resultMessage")


class Violation(NamedTuple):
    """One validation result."""

    description: str
    triple: Triple | None
    """The focus node, path and value, if the result has all three."""


def parse_violations(report: str) -> list[Violation]:
    """Return the results of `report`, which is N-Quads or TriG; none if it cannot be parsed."""
    import pyoxigraph

    properties_by_node: dict[str, dict[str, str]] = defaultdict(dict)
    try:
        # TriG includes the N-Quads of the default graph, which is where the report is.
        for quad in pyoxigraph.parse(report, pyoxigraph.RdfFormat.TRIG, lenient=True):
            name = quad.predicate.value.removeprefix(_SHACL)
            properties_by_node[str(quad.subject)][name] = str(quad.object)
    except SyntaxError:
        return []
    return [_build_violation(node) for node in properties_by_node.values() if "focusNode" in node]


def _build_violation(result: dict[str, str]) -> Violation:
    component = result.get("sourceConstraintComponent", "").removeprefix(f"<{_SHACL}").rstrip(">")
    details = (f"{name} {result[name]}" for name in _DESCRIBED_PROPERTIES if name in result)
    triple = None
    if "resultPath" in result and "value" in result:
        triple = (result["focusNode"], result["resultPath"], result["value"])
    return Violation(f"{component}: {', '.join(details)}", triple)
