"""Distinguishes a stream from another RDF document."""

import re
from contextlib import closing

from syncd.capture.download import open_url
from syncd.capture.ldes.discovery import is_stream_page
from syncd.capture.ldes.fetcher import PAGE_ACCEPT, Fetcher
from syncd.capture.ldes.page_reader import PageReader
from syncd.errors import DataError
from syncd.http.options import ConnectionOptions
from syncd.sources.documents import DocumentReader

_SNIFF_SIZE = 2**20
# A JSON-LD page may leave both namespaces to a remote context.
_STREAM_MARKER = re.compile(
    rb'w3id\.org\\?/(?:tree|ldes)|"(?:tree:)?view"\s*:|"(?:ldes:)?EventStream"'
)


def is_event_stream(
    url: str, connection: ConnectionOptions, allow_origins: list[str], documents: DocumentReader
) -> bool:
    """Return whether `url` leads to a stream. It is parsed only if its start suggests one."""
    with open_url(url, connection, lambda _: {"Accept": PAGE_ACCEPT}) as response:
        if not _STREAM_MARKER.search(response.read_prefix(_SNIFF_SIZE)):
            return False
        final_url = str(response.url)
    # Only the type is determined here, so the redirect that was just followed is allowed.
    with closing(Fetcher(url, connection, [*allow_origins, final_url])) as fetcher:
        try:
            return is_stream_page(PageReader(fetcher, documents).fetch_page(url))
        except DataError as error:
            if error.code == "ldes-limit-exceeded":
                return False  # A dump that mentions the vocabulary.
            raise
