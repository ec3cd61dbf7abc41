"""`StreamContext`: what a stream declares about its members, versions and retention."""

import json
from dataclasses import asdict, dataclass, field
from typing import Self

from syncd import terms
from syncd.capture.ldes.page_graph import PageGraph
from syncd.capture.ldes.retention import Retention, read_retention
from syncd.capture.ldes.shacl_paths import ShaclPath, parse_path
from syncd.capture.ldes.vocabulary import AS_DELETE, AS_OBJECT, AS_PUBLISHED, LDES, TREE
from syncd.errors import DataError

ORDER_PATH_NAMES = ("versionTimestamp", "versionSequence", "timestamp", "sequence")
"""In order of precedence."""
_OTHER_PATH_NAMES = ("versionOf", "versionDelete", "transaction", "transactionFinalized")
_TRUE_TERMS = [terms.format_literal(text, f"<{terms.XSD}boolean>") for text in ("true", "1")]


@dataclass(frozen=True)
class StreamContext:
    """The context of the stream `stream`, which is an IRI term."""

    stream: str
    paths: dict[str, ShaclPath] = field(default_factory=dict)
    """By the local name of the LDES property, without "Path"."""
    delete_objects: list[str] = field(default_factory=list)
    finalized_objects: list[str] = field(default_factory=list)
    polling_interval: float | None = None
    retention: Retention = Retention()  # noqa: RUF009 - immutable

    @property
    def has_ordered_versions(self) -> bool:
        """Whether members are versions of entities, and the latest one can be determined."""
        return "versionOf" in self.paths and any(name in self.paths for name in ORDER_PATH_NAMES)

    def to_json(self) -> str:
        """Return the form that the index stores."""
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Parse the result of `to_json`."""
        fields = json.loads(text)
        return cls(**fields | {"retention": Retention(**fields["retention"])})


def is_true(term: str) -> bool:
    """Return whether `term` is the boolean true, or the string that stands for it in some feeds."""
    return term in _TRUE_TERMS or term == '"true"'


def read_context(graph: PageGraph, stream: str, root: str, location: str) -> StreamContext:
    """Return the context that `graph` gives for `stream` and its view `root`."""

    def list_values(name: str) -> list[str]:
        return graph.list_flattened_objects(stream, f"<{LDES}{name}>")

    paths: dict[str, ShaclPath] = {}
    try:
        for name in (*ORDER_PATH_NAMES, *_OTHER_PATH_NAMES):
            property_name = f"{name}Path"
            nodes = graph.list_objects(stream, f"<{LDES}{property_name}>")
            for path in (parse_path(graph, node) for node in nodes):
                if paths.setdefault(name, path) != path:
                    raise ValueError(
                        f"it has {len(nodes)} values that are not all equal; expected one path"
                    )
        property_name = "retentionPolicy"
        retention = read_retention(graph, root, stream)
        property_name = "pollingInterval"
        intervals = [
            float(terms.parse_literal(term).lexical) for term in list_values(property_name)
        ]
    except ValueError as error:
        raise DataError(
            f"the stream's ldes:{property_name} is invalid: {error}",
            code="ldes-context-invalid",
            where=location,
            hint="Report this to the feed's publisher.",
        ) from None
    shapes = graph.list_objects(stream, f"<{TREE}shape>")
    is_dcat_ap = any("/LDES-DCAT-AP-feeds/" in shape for shape in shapes)
    if is_dcat_ap or paths.get("timestamp") == AS_PUBLISHED:
        paths.setdefault("versionOf", AS_OBJECT)
    # DCAT-AP feeds and others leave these implicit.
    delete_objects = list_values("versionDeleteObject") or [AS_DELETE]
    if paths.get("versionOf") == AS_OBJECT and not any(name in paths for name in ORDER_PATH_NAMES):
        paths["timestamp"] = AS_PUBLISHED
    return StreamContext(
        stream,
        paths,
        delete_objects,
        list_values("transactionFinalizedObject"),
        min((interval for interval in intervals if 0 < interval < 1e9), default=None),
        retention,
    )
