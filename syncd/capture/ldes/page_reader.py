"""Parses a downloaded page, and reads its links, members and immutability."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedIOBase
from itertools import chain
from typing import cast
from urllib.parse import quote, unquote, urlsplit

from syncd import event_log, terms
from syncd.capture.ldes import fetcher as fetcher_module
from syncd.capture.ldes.fetcher import PAGE_ACCEPT, Download, Fetcher
from syncd.capture.ldes.page_graph import PageGraph
from syncd.capture.ldes.stream_context import is_true
from syncd.capture.ldes.vocabulary import LDES, TREE_MEMBER, TREE_NODE, TREE_RELATION, TREE_VIEW
from syncd.errors import DataError, truncate_text
from syncd.formats.patch_events import ParseFailure
from syncd.formats.rdf.blocks import ParseOptions, RdfSyntaxError
from syncd.formats.rdf.file_types import get_syntax
from syncd.formats.rdf.reader import read_blocks
from syncd.http.redaction import redact_url
from syncd.sources.documents import DEFAULT_READER, DocumentReader
from syncd.terms import Row

MAX_EXPANSION_FACTOR = 8
"""As N-Quads, a page may have this multiple of MAX_PAGE_SIZE."""
_MAX_CACHED_CONTEXTS = 16
_DEFAULT_CONTEXT_MAX_AGE_SECONDS = 600
_SYNTAXES_BY_MEDIA_TYPE = {
    "application/n-quads": "nq",
    "application/n-triples": "nt",
    "application/trig": "trig",
    "application/x-trig": "trig",
    "text/turtle": "trig",  # A superset, which some servers send under this type.
    "application/ld+json": "jsonld",
    "application/json": "json",
    "application/rdf+xml": "rdf",
}
_GENERIC_MEDIA_TYPES = ("", "text/plain", "application/octet-stream", "binary/octet-stream")


class PageSyntaxError(DataError):
    """A page is not a valid RDF document."""

    code = "ldes-page-invalid"


@dataclass(frozen=True)
class Page:
    """A parsed page. `node` is the IRI term by which the page refers to itself."""

    requested_url: str
    download: Download
    node: str
    graph: PageGraph
    links: list[str]
    is_immutable: bool

    @property
    def url(self) -> str:
        """The URL after redirects."""
        return self.download.url

    def list_members(self, stream: str) -> list[str]:
        """Return the members of `stream` on this page."""
        graph = self.graph
        if stream not in graph.rows_by_subject:
            # Some servers give the stream an IRI that is relative to each page.
            aliases = graph.list_subjects(TREE_VIEW, self.node)
            if len(aliases) == 1:
                stream = aliases[0]
            elif row := next(graph.find_rows(TREE_MEMBER), None):
                if _remove_origin(row[1]) == _remove_origin(stream):  # As seen behind a proxy.
                    return graph.list_flattened_objects(row[1], TREE_MEMBER)
                location = redact_url(self.url)
                event_log.warning("ldes_other_stream_ignored", page=location, stream=row[1])
        return graph.list_flattened_objects(stream, TREE_MEMBER)


class PageReader:
    """Parses pages. It loads JSON-LD contexts from the files of `documents`, or with `fetcher`."""

    def __init__(self, fetcher: Fetcher, documents: DocumentReader = DEFAULT_READER) -> None:
        self._fetcher = fetcher
        self._documents = documents
        self._cached_contexts: dict[str, tuple[float, bytes]] = {}

    def read_page(self, download: Download, requested_url: str) -> Page:
        """Parse and close `download`. Status 304 or 410 gives an empty page."""
        try:
            return self._parse_page(download, requested_url)
        except PageSyntaxError:  # Some servers cut a body short after its status is sent.
            download = self._fetcher.fetch(requested_url, {"Accept": PAGE_ACCEPT})
            return self._parse_page(download, requested_url)

    def fetch_page(self, url: str) -> Page:
        """Download and parse `url`, unconditionally."""
        url = self._fetcher.remove_secrets(url)
        return self.read_page(self._fetcher.fetch(url, {"Accept": PAGE_ACCEPT}), url)

    def _parse_page(self, download: Download, requested_url: str) -> Page:
        with download.body:
            blocks = self._parse_blocks(download) if download.has_body else ()
            graph = PageGraph(chain.from_iterable(blocks))
        # In JSON-LD, `@graph` beside the `@id` of the stream or the page makes a named graph.
        for name in [f"<{download.url}>", *(row[1] for row in graph.find_rows(TREE_VIEW))]:
            graph.merge_graph(name)
        node = self._find_page_node(graph, [download.url, requested_url])
        links = {
            self._fetcher.remove_secrets(
                terms.parse_literal(link).lexical
                if terms.is_literal(link)
                else terms.parse_iri(link)
            ): None
            for subject in self._list_relation_subjects(graph, node, download.url)
            for relation in graph.list_flattened_objects(subject, TREE_RELATION)
            for link in graph.list_objects(relation, TREE_NODE)
        }
        cache_directives = re.split(r"\s*,\s*", download.headers.get("Cache-Control", ""))
        declarations = graph.list_objects(node, f"<{LDES}immutable>")
        is_immutable = (
            any(map(is_true, declarations))
            if declarations
            else "immutable" in map(str.lower, cache_directives)
        )
        return Page(requested_url, download, node, graph, list(links), is_immutable)

    def _find_page_node(self, graph: PageGraph, urls: list[str]) -> str:
        nodes = [terms.format_unchecked_iri(url) for url in urls]
        if graph.list_objects(nodes[0], TREE_RELATION):
            return nodes[0]
        # The page may write its URL with other escapes or a fragment, or as seen behind a proxy.
        candidates = [row[3] for row in graph.find_rows(TREE_VIEW)]
        candidates += [row[1] for row in graph.find_rows(TREE_RELATION)]
        candidates += [row[1] for row in graph.find_rows(f"<{LDES}immutable>")]
        for url in urls:
            path = self._normalize_path(url)
            for candidate in dict.fromkeys(filter(terms.is_iri, candidates)):
                if self._normalize_path(terms.parse_iri(candidate)) == path:
                    return candidate
        return nodes[0]

    def _list_relation_subjects(self, graph: PageGraph, node: str, url: str) -> list[str]:
        """Return the terms whose relations are the links of the page `node`, which is at `url`."""
        if graph.list_objects(node, TREE_RELATION):
            return [node]
        subjects = list(dict.fromkeys(row[1] for row in graph.find_rows(TREE_RELATION)))
        if node not in graph.rows_by_subject and not graph.list_subjects(TREE_VIEW, node):
            return subjects  # The page has another name for itself, as with default parameters.
        path = self._normalize_path(url)
        return [subject for subject in subjects if self._normalize_path(subject[1:-1]) == path]

    def _normalize_path(self, url: str) -> tuple[str, list[str]]:
        path, _, query = _remove_origin(self._fetcher.remove_secrets(url)).partition("?")
        return unquote(path).rstrip("/"), sorted(unquote(query).split("&"))

    def _parse_blocks(self, download: Download) -> Iterator[list[Row]]:
        base = (
            quote(download.url, safe="%/:?=&@!$'()*+,;~[]")
            if download.url.isascii()
            else download.url
        )
        options = ParseOptions(base, self._load_context, download.url)
        remaining_size = MAX_EXPANSION_FACTOR * fetcher_module.MAX_PAGE_SIZE
        stream = cast(BufferedIOBase, download.body)
        syntax = _select_syntax(download)
        if not stream.read(1):  # Valid RDF, but also a response that was cut after its headers.
            raise PageSyntaxError(
                "the page has an empty body",
                where=redact_url(download.url),
                hint="Nothing was skipped. Try again, or report this to the feed's publisher.",
            )
        stream.seek(0)
        try:
            for block in read_blocks(stream, f"page.{syntax}", options):
                if (remaining_size := remaining_size - len(block.content)) < 0:
                    limit = MAX_EXPANSION_FACTOR * fetcher_module.MAX_PAGE_SIZE >> 20
                    raise DataError(
                        f"as N-Quads, the page is larger than the limit of {limit} MiB",
                        code="ldes-limit-exceeded",
                        where=redact_url(download.url),
                    )
                rows, failures = block.parse_rows()
                if failures:
                    raise _build_syntax_error(failures[0], download.url)
                yield rows
        except RdfSyntaxError as error:
            raise _build_syntax_error(error.failure, download.url) from None

    def _load_context(self, url: str) -> bytes:
        if url in self._documents.contexts:
            return self._documents.get_parse_options().load_context(url)
        expiry_time, content = self._cached_contexts.get(url, (0, b""))
        if time.monotonic() < expiry_time:
            return content
        accept = "application/ld+json, application/json;q=0.9"
        download = self._fetcher.fetch(self._fetcher.remove_secrets(url), {"Accept": accept})
        with download.body:
            content = download.body.read()
        max_age = re.search(r"\bmax-age=(\d{1,9})", download.headers.get("Cache-Control", ""))
        # The default is also the minimum: the parser requests a context once for each page.
        lifetime = max(int(max_age[1]) if max_age else 0, _DEFAULT_CONTEXT_MAX_AGE_SECONDS)
        if len(self._cached_contexts) >= _MAX_CACHED_CONTEXTS:
            self._cached_contexts.clear()
        self._cached_contexts[url] = time.monotonic() + lifetime, content
        return content


def _remove_origin(url: str) -> str:
    return re.sub("^[^/]*//[^/?#]*", "", url)


def _select_syntax(download: Download) -> str:
    media_type = download.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    if media_type in _GENERIC_MEDIA_TYPES:  # As from a static file server.
        return get_syntax(urlsplit(download.url).path) or "trig"
    if syntax := _SYNTAXES_BY_MEDIA_TYPE.get(media_type):
        return syntax
    raise PageSyntaxError(
        f"the page has the Content-Type {truncate_text(media_type)}, which is not an RDF syntax",
        where=redact_url(download.url),
        hint="Check the URL and the credentials.",
    )


def _build_syntax_error(failure: ParseFailure, url: str) -> PageSyntaxError:
    return PageSyntaxError(
        f"the page is not valid RDF: line {failure.line}: {failure.cause}",
        where=redact_url(url),
        hint="Nothing was skipped. Report this to the feed's publisher.",
    )
