"""Builds updates that write data and cursor together, only if a given cursor record exists."""

import secrets
from collections.abc import Callable, Sequence
from typing import NamedTuple

from syncd.formats.sparql_update import NetChanges, build_data_operations, format_quads
from syncd.stores.jena_iris import protect_dot_segments
from syncd.stores.jena_prefixes import PrefixCompressor
from syncd.stores.virtuoso_updates import INLINE_DATA_PRAGMA, serialise_operations
from syncd.terms import XSD, Row

_CHAIN_TEMPLATE_ROWS = 200
_JENA_BLOCK_ROWS = 2**16
"""Abbreviated rows are copies, so only this many exist at a time."""
_OPERATION_SEPARATOR = " ;\n"
_TEMPLATE_TERMINATOR = "\0"
"""Ends each template of a chain until its WHERE clause is known. Term text escapes NUL."""
BLAZEGRAPH_NULL_GRAPH = "<http://www.bigdata.com/rdf#nullGraph>"
JENA_DEFAULT = "<urn:x-arq:DefaultGraph>"
RDF4J_NIL = "<http://rdf4j.org/schema/rdf4j#nil>"


class UpdatePayload(NamedTuple):
    """A batch's data as SPARQL text, serialised before its guard is known."""

    deletes: str
    inserts: str
    prologue: str = ""


class ConditionalUpdate(NamedTuple):
    """The parts of one guarded request."""

    guard: Row
    """The cursor record that must be present."""
    new_records: list[Row]
    """Inserted before the data."""
    payload: UpdatePayload
    old_records: list[Row]
    """Deleted after the data."""
    guard_filter: str = ""
    """A FILTER that must hold too."""

    def format_guard(self) -> str:
        """Return the precondition as the content of a WHERE clause."""
        return format_quads([self.guard]) + self.guard_filter


class UpdateTemplate(NamedTuple):
    """The functions that serialise changes as one dialect's requests."""

    build_payload: Callable[[NetChanges], UpdatePayload]
    build_guarded: Callable[[ConditionalUpdate], str]
    build_unguarded: Callable[[UpdatePayload], str]
    fails_if_stale: bool = False
    """A stale guard produces an error response rather than an empty update."""


def build_validation_request(rows: list[Row]) -> str:
    """Return an update that changes nothing, and fails if the store cannot parse `rows`."""
    # The probe's graph is always empty.
    probe = "<urn:syncd:probe>"
    deletes: list[Row] = [
        ("D", probe, probe, g, probe) for g in {probe, *(row[4] for row in rows)} if g
    ]
    deletes += [("D", s, p, o, probe) for _, s, p, o, _ in rows]
    return _join_operations(*build_data_operations(NetChanges(deletes, [])))


def build_clear_update(graph: str) -> str:
    """Return the standard update that empties `graph`, or for "" the default graph."""
    return f"CLEAR SILENT GRAPH {graph}" if graph else "CLEAR SILENT DEFAULT"


def clear_blazegraph_graph(graph: str) -> str:
    """Return the update that empties `graph`, or for "" the graph that holds default-graph rows."""
    return build_clear_update(graph or BLAZEGRAPH_NULL_GRAPH)


def build_jena_clear_update(graph: str) -> str:
    """Return the update that empties `graph` on Jena.

    TDB2 5.6 stores 1.50 as written but reads it as 1.5, so CLEAR does not delete it.
    """
    if graph:
        return f"DROP SILENT GRAPH {graph}"
    zeros = " ".join(f'"{"0" * count}"' for count in range(21))
    return _join_operations(
        build_clear_update(graph),
        f"DELETE {{ GRAPH {JENA_DEFAULT} {{ ?s ?p ?written }} }} WHERE {{ "
        f"GRAPH {JENA_DEFAULT} {{ ?s ?p ?o }} VALUES ?zeros {{ {zeros} }} "
        f'BIND(CONCAT(REPLACE(STR(?o), "[.]0$", "."), ?zeros) AS ?text) '
        f"BIND(STRDT(?text, <{XSD}decimal>) AS ?written) }}",
    )


def _build_template_payload(changes: NetChanges) -> UpdatePayload:
    return UpdatePayload(format_quads(changes.deletes), format_quads(changes.inserts))


def _build_guarded_template(update: ConditionalUpdate) -> str:
    return (
        f"DELETE {{{update.payload.deletes}{format_quads(update.old_records)}\n}}\n"
        f"INSERT {{{format_quads(update.new_records)}{update.payload.inserts}\n}}\n"
        f"WHERE {{{update.format_guard()}\n}}"
    )


def _build_unguarded_template(payload: UpdatePayload) -> str:
    blocks = ("DELETE", payload.deletes), ("INSERT", payload.inserts)
    return _join_operations(*(f"{verb} DATA {{{quads}\n}}" for verb, quads in blocks if quads))


def _build_data_payload(changes: NetChanges) -> UpdatePayload:
    return UpdatePayload(
        _join_operations(*build_data_operations(NetChanges(changes.deletes, []))),
        _join_operations(*build_data_operations(NetChanges([], changes.inserts))),
    )


def _build_virtuoso_payload(changes: NetChanges) -> UpdatePayload:
    return UpdatePayload(
        _join_operations(*serialise_operations("DELETE", changes.deletes)),
        _join_operations(*serialise_operations("INSERT", changes.inserts)),
    )


def _name_default_graph(rows: Sequence[Row], graph: str) -> list[Row]:
    return [row if row[4] else (*row[:4], graph) for row in rows]


def _build_blazegraph_payload(changes: NetChanges) -> UpdatePayload:
    # A delete with no graph would delete from every graph.
    deletes, inserts = (_name_default_graph(rows, BLAZEGRAPH_NULL_GRAPH) for rows in changes)
    return _build_template_payload(NetChanges(deletes, inserts))


def _build_chain_payload(changes: NetChanges) -> UpdatePayload:
    # A delete with no graph would delete from every graph.
    deletes = _name_default_graph(changes.deletes, RDF4J_NIL)
    return UpdatePayload(
        _split_templates("DELETE", deletes), _split_templates("INSERT", changes.inserts)
    )


def _split_templates(verb: str, rows: Sequence[Row]) -> str:
    return "".join(
        f"{verb} {{{format_quads(rows[start : start + _CHAIN_TEMPLATE_ROWS])}\n}}"
        + _TEMPLATE_TERMINATOR
        for start in range(0, len(rows), _CHAIN_TEMPLATE_ROWS)
    )


def _join_chain(templates: str, pattern: str) -> str:
    clause = f"\nWHERE {{{pattern}\n}}"
    return _join_operations(
        *(template + clause for template in templates.split(_TEMPLATE_TERMINATOR)[:-1])
    )


def _build_guarded_chain(update: ConditionalUpdate) -> str:
    # Every operation matches the guard, so the template that deletes it must be the last.
    guard_last = sorted(update.old_records, key=lambda row: row[1:] == update.guard[1:])
    templates = (
        _split_templates("INSERT", update.new_records),
        update.payload.deletes,
        update.payload.inserts,
        _split_templates("DELETE", guard_last),
    )
    return _join_chain("".join(templates), update.format_guard())


def _build_unguarded_chain(payload: UpdatePayload) -> str:
    return _join_chain(payload.deletes + payload.inserts, "")


def _create_asserting_builder(
    build_assertion: Callable[[str, str], str],
) -> Callable[[ConditionalUpdate], str]:
    """Return a builder of DATA operations, preceded by one that fails if the guard is absent."""

    def build_request(update: ConditionalUpdate) -> str:
        # A unique name, so that triples left by an earlier request cannot affect the assertion.
        graph = f"<urn:syncd:fence:{secrets.token_hex(8)}>"
        return _join_operations(
            build_assertion(graph, update.format_guard()),
            *build_data_operations(NetChanges([], update.new_records)),
            update.payload.deletes,
            update.payload.inserts,
            *build_data_operations(NetChanges(update.old_records, [])),
        )

    return build_request


def _build_clear_assertion(graph: str, guard: str) -> str:
    insert = f"INSERT {{ GRAPH {graph} {{ {graph} {graph} true }} }} WHERE {{{guard}\n}}"
    return _join_operations(insert, f"CLEAR GRAPH {graph}")


def _build_division_assertion(graph: str, guard: str) -> str:
    # It has no side effect, which a store that does not roll back would keep.
    return (
        f"INSERT {{ GRAPH {graph} {{ {graph} {graph} ?x }} }} WHERE {{ "
        f"{{ SELECT (COUNT(*) AS ?n) {{{guard}\n}} }} BIND(1/?n AS ?x) FILTER(?x != 1) }}"
    )


def _join_operations(*operations: str) -> str:
    return _OPERATION_SEPARATOR.join(filter(None, operations))


def _build_unguarded_data(payload: UpdatePayload) -> str:
    return _join_operations(payload.deletes, payload.inserts)


def _adapt_for_jena(template: UpdateTemplate, block_separator: str = "") -> UpdateTemplate:
    def build_payload(changes: NetChanges) -> UpdatePayload:
        compressor, blocks = PrefixCompressor(), []
        for start in range(0, max(map(len, changes)), _JENA_BLOCK_ROWS):
            parts = (rows[start : start + _JENA_BLOCK_ROWS] for rows in changes)
            blocks.append(template.build_payload(NetChanges(*map(compressor.compress_rows, parts))))
            compressor.clear()  # This keeps the prefixes.
        return UpdatePayload(
            block_separator.join([block.deletes for block in blocks if block.deletes]),
            block_separator.join([block.inserts for block in blocks if block.inserts]),
            compressor.prologue,
        )

    return UpdateTemplate(
        build_payload,
        lambda update: (
            update.payload.prologue + protect_dot_segments(template.build_guarded(update))
        ),
        lambda payload: payload.prologue + protect_dot_segments(template.build_unguarded(payload)),
        template.fails_if_stale,
    )


TEMPLATE = UpdateTemplate(
    _build_template_payload, _build_guarded_template, _build_unguarded_template
)
"""One DELETE/INSERT/WHERE. Standard SPARQL; a stale guard makes it do nothing."""

JENA_TEMPLATE = _adapt_for_jena(TEMPLATE)

JENA_DATA = _adapt_for_jena(
    UpdateTemplate(
        _build_data_payload,
        _create_asserting_builder(_build_clear_assertion),
        _build_unguarded_data,
        fails_if_stale=True,
    ),
    _OPERATION_SEPARATOR,
)
"""Jena keeps a blank node's label only in DATA blocks."""

BLAZEGRAPH_TEMPLATE = TEMPLATE._replace(build_payload=_build_blazegraph_payload)

RDF4J_CHAIN = UpdateTemplate(_build_chain_payload, _build_guarded_chain, _build_unguarded_chain)
"""Small templates, each with the guard as its WHERE clause. Standard SPARQL.

One large template overflows RDF4J's stack, and GraphDB has no operation that fails on a stale
guard: its CREATE GRAPH ignores triples that the same request inserted.
"""

VIRTUOSO_DATA = UpdateTemplate(
    _build_virtuoso_payload,
    lambda update: (
        INLINE_DATA_PRAGMA + _create_asserting_builder(_build_division_assertion)(update)
    ),
    lambda payload: (update := _build_unguarded_data(payload)) and INLINE_DATA_PRAGMA + update,
    fails_if_stale=True,
)
"""Virtuoso's templates are small, and treat literals differently from its DATA blocks."""
