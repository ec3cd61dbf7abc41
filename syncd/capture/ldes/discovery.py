"""Finds a stream, its root page and its context from the configured URL."""

from collections.abc import Callable
from typing import NamedTuple

from syncd import terms
from syncd.capture.ldes.page_graph import PageGraph
from syncd.capture.ldes.page_reader import Page
from syncd.capture.ldes.stream_context import StreamContext, read_context
from syncd.capture.ldes.vocabulary import (
    IS_PART_OF,
    LDES,
    RDF_TYPE,
    TREE,
    TREE_MEMBER,
    TREE_RELATION,
    TREE_VIEW,
)
from syncd.errors import ConfigError
from syncd.http.redaction import redact_url
from syncd.terms import Row
from syncd.terms.blank_nodes import build_scoper, rename_blank_nodes

_EVENT_STREAM = f"<{LDES}EventStream>"
_IGNORED_PREDICATES = (TREE_MEMBER, TREE_RELATION, TREE_VIEW)


class Discovery(NamedTuple):
    """The result of `discover_stream`."""

    stream: str
    root_url: str
    overview_rows: list[Row]
    """The context that another page than the root gives."""


def is_stream_page(page: Page) -> bool:
    """Return whether `page` is a page of a stream, or describes the stream at its own URL."""
    graph = page.graph
    return bool(
        page.links
        or graph.list_subjects(TREE_VIEW, page.node)
        or _find_described_streams(page, page.url)
        or _find_parent_streams(page)
        or _is_about_stream(graph)
    )


def discover_stream(entry: Page, entry_url: str, load_page: Callable[[str], Page]) -> Discovery:
    """Return the one stream and view that `entry`, the page at `entry_url`, leads to."""
    graph = entry.graph
    if streams := graph.list_subjects(TREE_VIEW, entry.node):
        return Discovery(_select_single_candidate(streams, "streams", entry), entry.url, [])
    if streams := _find_described_streams(entry, entry_url):
        stream = _select_single_candidate(streams, "streams", entry)
        view = _select_single_candidate(
            graph.list_flattened_objects(stream, TREE_VIEW), "views", entry
        )
        return Discovery(stream, terms.parse_iri(view), _extract_context(graph, stream, view))
    # An OpenLDES view only links to its stream, which is described at its own IRI.
    stream = _select_single_candidate(_find_parent_streams(entry), "streams", entry)
    overview = load_page(terms.parse_iri(stream)).graph
    return Discovery(stream, entry.url, _extract_context(overview, stream, entry.node))


def merge_context(discovery: Discovery, root: Page) -> StreamContext:
    """Return the context that the overview page and `root` give together."""
    rows = _extract_context(root.graph, discovery.stream, root.node)
    declared = {(row[1], row[2]) for row in rows}
    overview_rows = rename_blank_nodes(discovery.overview_rows, build_scoper("overview"))
    rows += [row for row in overview_rows if (row[1], row[2]) not in declared]
    return read_context(PageGraph(rows), discovery.stream, root.node, redact_url(root.url))


def has_overview_changed(old: Discovery, new: Discovery) -> bool:
    """Return whether the view or the context differs. Blank node labels are not compared."""
    old_context, new_context = (
        read_context(PageGraph(rows), stream, terms.format_unchecked_iri(url), redact_url(url))
        for stream, url, rows in (old, new)
    )
    return old.root_url != new.root_url or old_context != new_context


def _is_about_stream(graph: PageGraph) -> bool:
    """Distinguish a stream's page or overview from a catalog that only mentions a stream."""
    views = list(graph.find_rows(TREE_VIEW))
    if any(graph.list_objects(row[1], TREE_MEMBER) for row in views):
        return True
    if not views or graph.rows_by_graph:
        return False
    described = {row[1] for row in _extract_context(graph, views[0][1], views[0][3])}
    return described.union(row[1] for row in views) >= graph.rows_by_subject.keys()


def _find_described_streams(page: Page, entry_url: str) -> list[str]:
    streams = {row[1]: None for row in page.graph.find_rows(TREE_VIEW)}
    own_iris = [terms.format_unchecked_iri(url) for url in (entry_url, page.url)]
    if matches := [stream for stream in streams if stream in own_iris]:
        return matches
    # The stream's IRI may be the page's URL with a fragment.
    return [stream for stream in streams if f"{stream.partition('#')[0]}>" in own_iris]


def _find_parent_streams(page: Page) -> list[str]:
    graph = page.graph
    is_node = f"<{TREE}Node>" in graph.list_objects(page.node, RDF_TYPE)
    return [
        parent
        for parent in graph.list_objects(page.node, IS_PART_OF)
        if terms.is_iri(parent)
        and (is_node or _EVENT_STREAM in graph.list_objects(parent, RDF_TYPE))
    ]


def _select_single_candidate(candidates: list[str], kind: str, page: Page) -> str:
    candidates = list(dict.fromkeys(candidates))
    if len(candidates) == 1:
        return candidates[0]
    names = ", ".join(redact_url(candidate[1:-1]) for candidate in candidates[:5])
    raise ConfigError(
        f"the page's tree:view links identify {len(candidates)} {kind}; expected one"
        + (f": {names}" if names else ""),
        code="ldes-view-not-found",
        where=redact_url(page.url),
        hint="Specify the URL of one view of the stream as the source.",
    )


def _extract_context(graph: PageGraph, stream: str, root: str) -> list[Row]:
    """Return the LDES statements about `stream` and `root`, and the nodes that they reach."""
    rows: list[Row] = []
    nodes = [stream, root]
    visited = set(nodes)
    for node in nodes:  # The list grows during the loop.
        for row in graph.rows_by_subject.get(node, ()):
            if row[2] not in _IGNORED_PREDICATES:
                rows.append(row)
                if row[3] not in visited:
                    visited.add(row[3])
                    nodes.append(row[3])
    return rows
