"""The differences between servers: request templates, limits and literal handling."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from syncd.errors import Refused, UsageError
from syncd.formats.sparql_update import NetChanges
from syncd.stores import (
    blazegraph_collation,
    lossy_values,
    term_limits,
    update_templates,
    virtuoso_literals,
)
from syncd.stores.jena_iris import find_unwritable_iri, protect_dot_segments
from syncd.stores.typed_strings import add_typed_string_deletes
from syncd.stores.update_templates import UpdateTemplate
from syncd.terms import RDF, Row
from syncd.terms.literal_values import LiteralMerging


@dataclass(frozen=True)
class Dialect:
    """One server's behaviour. Its error patterns are in `failures`, under the same `name`."""

    name: str
    title: str
    guarantee: str
    template: UpdateTemplate = update_templates.TEMPLATE
    native_template: UpdateTemplate | None = None
    """The template that preserves blank nodes, if the server has one."""
    build_clear_update: Callable[[str], str] = update_templates.build_clear_update
    rolls_back: bool = True
    """A failed request has no effect."""
    has_default_graph: bool = True
    keeps_empty_graphs: bool = False
    may_have_union_default_graph: bool = False
    """An experiment must show that default-graph requests do not reach named graphs."""
    default_graph_name: str | None = None
    """The name under which queries see the default graph alone, where it may be the union."""
    system_graph_pattern: str = "(?!)"
    """Matches the whole IRI of each graph that describes the server itself."""
    find_unsupported_term: Callable[[list[Row]], str | None] = term_limits.find_invalid_triple
    """Describes the first term in the rows that the store would silently drop or corrupt."""
    describe_loss: Callable[[str], str | None] = lossy_values.describe_no_loss
    """Describes how the store would alter a literal's value."""
    find_merged_terms: Callable[[list[Row]], Iterator[tuple[str, str]]] | None = None
    """Yields each IRI or literal that the store would merge with other text, and how."""
    adapt_changes: Callable[[NetChanges], NetChanges] = NetChanges._make
    """Rewrites literals so that the store inserts and deletes them exactly."""
    merging: LiteralMerging = LiteralMerging.CANONICAL
    hides_decimal_scale: bool = False
    """The store holds 1.5 and 1.50 as two terms, but returns both as 1.5."""
    finds_all_literals: bool = True
    """A query for a stored quad always matches."""
    protect_query: Callable[[str], str] = str
    """Rewrites the terms of a query that the store's parser would alter."""
    inference_parameter: str | None = None
    """The URL parameter that, set to false, excludes inferred quads from a result."""
    has_login_path: bool = False
    """The server has one path for anonymous requests and another for authenticated ones."""
    batch_size: int = 16 * 2**20
    """The size in characters at which a batch is sent, regardless of its row count."""
    max_catch_up_row_count: int = 0
    """The row count to which batches grow during catch-up, where commits are expensive."""
    max_request_size: int | None = None
    """In bytes. A larger request is rejected without being sent."""
    probe: tuple[str, str] | None = None
    """An expression that only this server evaluates, and a pattern for its response."""

    @property
    def serializes_writers(self) -> bool:
        """Whether, of two overlapping requests with the same guard, only one commits."""
        return self.guarantee == _ATOMIC

    def check_storable(self, rows: list[Row]) -> None:
        """Raise `Refused` if the store would silently drop or corrupt a term of `rows`."""
        if description := self.find_unsupported_term(rows):
            raise Refused(f"{self.title} cannot store {description}", code="unsupported-term")

    def find_lossy_values(self, rows: list[Row]) -> Iterator[tuple[str, str]]:
        """Yield each term in `rows` that the store would alter, and how."""
        if self.find_merged_terms:
            yield from self.find_merged_terms(rows)
        if self.describe_loss is not lossy_values.describe_no_loss:
            literals = [row[3] for row in rows if row[3][0] == '"' and row[3][-1] == ">"]
            yield from ((term, loss) for term in literals if (loss := self.describe_loss(term)))

    def build_clear_request(self, graph: str) -> str:
        """Return the update that empties `graph`; "" is the default graph alone."""
        if not (graph or self.has_default_graph):
            raise UsageError(
                f"{self.title} has no default graph",
                code="no-default-graph",
                hint="Specify a named graph.",
            )
        return self.build_clear_update(graph)


_ATOMIC = "each request is atomic, and of two overlapping writers only one commits"
_ATOMIC_WITH_REPAIR = (
    "each request is atomic; two overlapping writers may both commit, which the cursor shows "
    "and syncd repairs"
)

DIALECTS = {
    dialect.name: dialect
    for dialect in (
        Dialect(
            "oxigraph",
            "Oxigraph",
            _ATOMIC_WITH_REPAIR,
            keeps_empty_graphs=True,
            max_request_size=128 * 2**20,
        ),
        Dialect(
            "fuseki",
            "Apache Jena Fuseki",
            _ATOMIC,
            template=update_templates.JENA_TEMPLATE,
            native_template=update_templates.JENA_DATA,
            max_catch_up_row_count=50_000,  # Each TDB2 commit copies the blocks that it touches.
            default_graph_name=update_templates.JENA_DEFAULT,
            build_clear_update=update_templates.build_jena_clear_update,
            find_unsupported_term=find_unwritable_iri,
            merging=LiteralMerging.WITHIN_DATATYPE,
            hides_decimal_scale=True,
            protect_query=protect_dot_segments,
            probe=("<http://jena.apache.org/ARQ/function#version>()", r'"value"\s*:\s*"\d'),
        ),
        Dialect(
            "rdf4j",
            "RDF4J or GraphDB",
            _ATOMIC_WITH_REPAIR,
            template=update_templates.RDF4J_CHAIN,
            may_have_union_default_graph=True,
            inference_parameter="infer",
            default_graph_name=update_templates.RDF4J_NIL,
            find_unsupported_term=term_limits.find_unsupported_rdf4j_term,
            merging=LiteralMerging.NONE,
            probe=(f"<{RDF}isTriple>(1)", r'"value"\s*:\s*"false"'),
        ),
        Dialect(
            "blazegraph",
            "Blazegraph",
            _ATOMIC,
            template=update_templates.BLAZEGRAPH_TEMPLATE,
            build_clear_update=update_templates.clear_blazegraph_graph,
            may_have_union_default_graph=True,
            default_graph_name=update_templates.BLAZEGRAPH_NULL_GRAPH,
            system_graph_pattern=r"http://www\.bigdata\.com/rdf#nullGraph",
            inference_parameter="includeInferred",
            describe_loss=lossy_values.describe_blazegraph_loss,
            find_merged_terms=blazegraph_collation.find_collated_terms,
            adapt_changes=add_typed_string_deletes,
            merging=LiteralMerging.INSTANT,
            # It rejects an unknown function with a stack trace.
            probe=("<urn:syncd:unknown-function>()", r"\bat com\.bigdata\."),
        ),
        Dialect(
            "virtuoso",
            "Virtuoso",
            "a failed request may leave part of its data, which the cursor shows and syncd "
            "repairs; set DefaultIsolation = 8 so that writers cannot overlap",
            template=update_templates.VIRTUOSO_DATA,
            rolls_back=False,
            has_login_path=True,
            has_default_graph=False,
            system_graph_pattern=r"http://www\.openlinksw\.com/schemas/.*|urn:activitystreams-owl:map"
            r"|urn:core:services:sparql|http://www\.w3\.org/(?:ns/ldp|2002/07/owl)#"
            r"|http://localhost:\d+/(?:DAV/?|sparql)",
            batch_size=2 * 2**20,
            max_request_size=9 * 2**20,
            find_unsupported_term=term_limits.find_unsupported_virtuoso_term,
            merging=LiteralMerging.MAGNITUDE,
            describe_loss=lossy_values.describe_virtuoso_loss,
            adapt_changes=virtuoso_literals.adapt_changes,
            finds_all_literals=False,
            probe=('<bif:sys_stat>("st_dbms_name")', "Virtuoso"),
        ),
        Dialect(
            "generic",
            "an unknown server",
            "standard SPARQL, safe if the server applies each update operation atomically",
            keeps_empty_graphs=True,
            may_have_union_default_graph=True,
        ),
    )
}


def detect_dialect(headers: Mapping[str, str], path: str) -> Dialect | None:
    """Return the dialect that a query's response `headers` or URL `path` identify."""
    server = headers.get("Server", "").lower()
    if "Fuseki-Request-Id" in headers or "fuseki" in server:
        return DIALECTS["fuseki"]
    for name in ("oxigraph", "virtuoso"):
        if name in server:
            return DIALECTS[name]
    if "graphdb" in server or re.search("/repositories/[^/]+$", path):
        return DIALECTS["rdf4j"]
    if re.search("/(?:blazegraph|bigdata)/namespace/[^/]+/sparql$", path):
        return DIALECTS["blazegraph"]
    return None
