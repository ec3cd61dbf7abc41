"""Interprets a member: its entity, order, transaction, and the quads to store."""

from hashlib import blake2b
from typing import NamedTuple

from syncd import terms
from syncd.capture.base import BOOKKEEPING_GRAPH
from syncd.capture.ldes.ordering import SortKey, parse_sort_key
from syncd.capture.ldes.page_graph import PageGraph
from syncd.capture.ldes.page_reader import Page
from syncd.capture.ldes.shacl_paths import ShaclPath, evaluate_path
from syncd.capture.ldes.stream_context import ORDER_PATH_NAMES, StreamContext, is_true
from syncd.capture.ldes.vocabulary import AS_OBJECT, RDF_TYPE, SOURCE_GRAPH
from syncd.errors import DataError, truncate_text
from syncd.http.redaction import redact_url
from syncd.remedies import SetOption
from syncd.terms import Row
from syncd.terms.blank_nodes import rename_blank_nodes

_RESERVED_GRAPHS = {BOOKKEEPING_GRAPH, terms.UNION_GRAPH, *terms.DEFAULT_GRAPHS}
_MEMBERS_MODE_REMEDY = SetOption(
    "source.mode", "members", purpose="To store the members as published"
)


class Member(NamedTuple):
    """A member, reduced to what is stored. Its terms are never separated by a tab or a newline."""

    iri: str
    entity: str
    """The owner of `quads`. It is `iri` in mode members, and for a member that is no version."""
    order: str
    """The value of each of the stream's order paths, separated by tabs."""
    quads: str
    """One line for each quad, with tab-separated terms. Empty for a delete."""
    transaction: str
    is_finalizer: bool


class MemberReader:
    """Extracts the members of the stream that `context` describes."""

    def __init__(self, context: StreamContext, is_state_mode: bool, graph_per_entity: bool) -> None:
        self._context = context
        self._is_state_mode = is_state_mode
        self._graph_per_entity = graph_per_entity
        self._order_paths = [
            (context.paths[name], name.lower().endswith("timestamp"))
            for name in ORDER_PATH_NAMES
            if name in context.paths
        ]

    def parse_order(self, order: str) -> list[SortKey]:
        """Return the sort key of a `Member.order`."""
        values = zip(order.split("\t"), self._order_paths, strict=False)
        return [parse_sort_key(value, is_timestamp) for value, (_, is_timestamp) in values]

    def read_member(self, page: Page, iri: str) -> Member:
        """Return the member `iri` of `page`, or raise `DataError`."""
        try:
            if not terms.is_iri(iri):
                raise ValueError("it is not an IRI")
            return self._read_member(page, iri)
        except ValueError as error:
            raise DataError(
                f"the member {truncate_text(iri, 200)} is invalid: {error}",
                code="ldes-member-invalid",
                where=redact_url(page.url),
                hint="Nothing was skipped. Report this to the feed's publisher.",
            ) from None

    def _read_member(self, page: Page, iri: str) -> Member:
        graph, paths = page.graph, self._context.paths
        rows = graph.extract_member(iri)
        if not rows:
            raise _build_link_only_error(page, iri, [])
        entity = self._find_entity(graph, rows, iri)
        if iri in _RESERVED_GRAPHS or entity in _RESERVED_GRAPHS:
            raise ValueError(
                "it or its entity has the name of a reserved graph: "
                f"{iri if iri in _RESERVED_GRAPHS else entity}"
            )
        transaction = ""
        if path := paths.get("transaction"):
            transaction = min(_evaluate_member_path(path, graph, rows, iri), default="")
        # If the stream does not mark the end of a transaction, a complete traversal ends it.
        is_finalizer = bool(transaction)
        if path := paths.get("transactionFinalized"):
            is_finalizer = any(
                map(self._is_final_value, _evaluate_member_path(path, graph, rows, iri))
            )
        owner, order = iri, ""
        if self._is_state_mode and entity:
            owner, order = entity, self._read_order(graph, rows, iri)
            rows = self._select_payload(page, rows, iri, entity)
            if source_graph := _find_source_graph(graph, iri):
                owner = f"{entity} {source_graph}"  # It has a separate history in each graph.
                rows = [(op, s, p, o, g or source_graph) for op, s, p, o, g in rows]
        if self._graph_per_entity:
            rows = [(op, s, p, o, g or entity or iri) for op, s, p, o, g in rows]
        quads = _format_quads(rows)
        if "<_:" in quads:
            quads = _format_quads(self._scope_blank_nodes(rows, owner))
        return Member(iri, owner, order, quads, transaction, is_finalizer)

    def _find_entity(self, graph: PageGraph, rows: list[Row], iri: str) -> str:
        path = self._context.paths.get("versionOf")
        if not path or not (self._is_state_mode or self._graph_per_entity):
            return ""
        entities = set(_evaluate_member_path(path, graph, rows, iri))
        if len(entities) > 1:
            raise ValueError(
                f"its ldes:versionOfPath matches {len(entities)} entities; expected at most 1"
            )
        entity = entities.pop() if entities else ""
        if terms.is_literal(entity):  # A JSON-LD context that lacks `"@type": "@id"`.
            return terms.format_iri(terms.parse_literal(entity).lexical)
        if entity and not terms.is_iri(entity):
            raise ValueError(f"its entity is not an IRI: {truncate_text(entity)}")
        return entity

    def _is_final_value(self, value: str) -> bool:
        expected = self._context.finalized_objects
        return value in expected if expected else is_true(value)

    def _read_order(self, graph: PageGraph, rows: list[Row], iri: str) -> str:
        order = []
        for path, is_timestamp in self._order_paths:
            values = _evaluate_member_path(path, graph, rows, iri)
            if not isinstance(path, str):  # A repeated step also reaches intermediate nodes.
                values = list(filter(terms.is_literal, values)) or values
            keys = [(parse_sort_key(value, is_timestamp), value) for value in values]
            order.append(max(keys)[1] if keys else "")
        if not any(order):
            raise ValueError("it has no timestamp or sequence number, so its order is unknown")
        return "\t".join(order)

    def _select_payload(self, page: Page, rows: list[Row], iri: str, entity: str) -> list[Row]:
        graph, context = page.graph, self._context
        if context.delete_objects:
            markers = _evaluate_member_path(
                context.paths.get("versionDelete", RDF_TYPE), graph, rows, iri
            )
            if any(marker in context.delete_objects for marker in markers):
                return []
        version_of = context.paths["versionOf"]
        if graph_rows := graph.rows_by_graph.get(iri):
            rows = graph.add_blank_closure(list(graph_rows))
        elif version_of == AS_OBJECT:
            raise _build_link_only_error(page, iri, [_MEMBERS_MODE_REMEDY])
        return [
            (op, entity if s == iri else s, p, o, "" if g == iri else g)
            for op, s, p, o, g in rows
            if s != iri or p != version_of
        ]

    def _scope_blank_nodes(self, rows: list[Row], owner: str) -> list[Row]:
        """Number the nodes within `owner`, so that an unchanged structure keeps its labels."""
        scope = blake2b(f"{self._context.stream} {owner}".encode(), digest_size=12).hexdigest()
        labels: dict[str, str] = {}
        return rename_blank_nodes(
            rows, lambda node: labels.setdefault(node, f"<_:ldes-{scope}-{len(labels)}>")
        )


def _find_source_graph(graph: PageGraph, iri: str) -> str:
    name = min(filter(terms.is_iri, graph.list_objects(iri, SOURCE_GRAPH)), default="")
    if name in _RESERVED_GRAPHS:
        raise ValueError(f"its {SOURCE_GRAPH} is the reserved graph {name}")
    return name


def _format_quads(rows: list[Row]) -> str:
    return "\n".join([f"{s}\t{p}\t{o}\t{g}" for _, s, p, o, g in rows])


def _evaluate_member_path(
    path: ShaclPath, graph: PageGraph, rows: list[Row], iri: str
) -> list[str]:
    """Evaluate `path` in the member's `rows`, or else in the page's default graph."""
    if isinstance(path, str):
        return graph.list_objects(iri, path) or [r[3] for r in rows if r[2] == path and r[1] == iri]
    member_graph = PageGraph((op, s, p, o, "") for op, s, p, o, _ in rows)
    values = evaluate_path(path, member_graph, {iri}, False)
    if not any(map(terms.is_literal, values)):
        values |= evaluate_path(path, graph, {iri}, False)
    return list(values)


def _build_link_only_error(page: Page, iri: str, remedies: list[SetOption]) -> DataError:
    return DataError(
        f"the member {truncate_text(iri, 200)} has no payload on the page, only a link; "
        "such members are not supported",
        code="ldes-member-unsupported",
        where=redact_url(page.url),
        remedies=remedies,
    )
