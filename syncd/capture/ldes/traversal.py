"""`Traversal`: visits each page that may have new members once, and records the frontier."""

import json
import threading
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future
from contextlib import suppress
from email.utils import parsedate_to_datetime

from syncd.capture.ldes.fetcher import PAGE_ACCEPT, Download, Fetcher
from syncd.capture.ldes.index import StreamIndex
from syncd.capture.ldes.page_reader import Page, PageReader
from syncd.errors import DataError
from syncd.http.redaction import redact_url

MAX_CONCURRENT_REQUESTS = 4
MAX_PAGES_PER_RUN = 1_000_000
_MIN_LAST_MODIFIED_AGE_SECONDS = 2


class Traversal:
    """One pass over a view, from its root and the frontier.

    The frontier holds the links of immutable pages that are not yet known to be immutable. Other
    mutable pages are reached through mutable ones, so an unlinked page is no longer polled.
    """

    def __init__(self, fetcher: Fetcher, reader: PageReader, index: StreamIndex) -> None:
        self._fetcher = fetcher
        self._reader = reader
        self._index = index
        self._queue: deque[str] = deque()
        self._enqueued_urls: set[str] = set()
        self._link_count = 0
        self.has_expired_page = False
        """Whether a page has answered with status 410."""

    def mark_visited(self, url: str) -> None:
        """Do not fetch `url` in this pass."""
        self._enqueued_urls.add(url)

    def visit_root(self, root_url: str) -> Page | None:
        """Fetch the root, unless it is immutable."""
        if not self._select_unfinished([root_url]):
            return None
        download = self._fetcher.fetch(root_url, self._build_headers(root_url))
        return self._reader.read_page(download, root_url)

    def visit_pages(self, root: Page | None) -> Generator[Page, None, None]:
        """Yield `root` and all other pages. A page counts as read once the iterator resumes."""
        if root:
            self.mark_visited(root.requested_url)
            yield root
            self._record_visit(root)
        self._enqueue_links([url for (url,) in self._index.query("SELECT url FROM frontier")])
        requests: deque[tuple[str, Future[Download]]] = deque()
        cancel_event = threading.Event()
        try:
            while self._queue or requests:
                while self._queue and len(requests) < MAX_CONCURRENT_REQUESTS:
                    url = self._queue.popleft()
                    headers = self._build_headers(url)
                    requests.append((url, self._fetcher.start_fetch(url, headers, cancel_event)))
                url, future = requests[0]
                page = self._reader.read_page(future.result(), url)
                requests.popleft()
                yield page
                self._record_visit(page)
        finally:
            cancel_event.set()
            for _, future in requests:
                future.add_done_callback(_discard_download)

    def _build_headers(self, url: str) -> dict[str, str]:
        return {"Accept": PAGE_ACCEPT, **self._get_stored_page(url)[0]}

    def _get_stored_page(self, url: str) -> tuple[dict[str, str], list[str]]:
        rows = self._index.query("SELECT validators, links FROM mutable_pages WHERE url = ?", url)
        return (json.loads(rows[0][0]), json.loads(rows[0][1])) if rows else ({}, [])

    def _record_visit(self, page: Page) -> None:
        index, url, download = self._index, page.requested_url, page.download
        self.has_expired_page |= download.status == 410
        stored_validators, stored_links = self._get_stored_page(url)
        links = self._select_unfinished(page.links if download.has_body else stored_links)
        if page.is_immutable or download.status == 410:
            # The target of a temporary redirect may change, even if that page cannot.
            urls = [page.url] if download.is_temporary_redirect else list({url, page.url})
            if download.status == 410:  # The links that led on from it may have moved too.
                links += self._select_unfinished([self._fetcher.entry_url])
            if keys := [(key,) for key in self._select_unfinished(urls)]:
                index.write("add_to_frontier", [(link,) for link in links if link not in urls])
                index.write("add_immutable_page", keys)
                index.write("remove_from_frontier", keys)
                index.write("remove_mutable_page", keys)
            self._enqueued_urls.difference_update(urls)  # The index now knows them.
        elif download.has_body:
            validators = _build_validators(download)
            if validators != stored_validators or not set(stored_links).issuperset(links):
                index.write("set_mutable_page", [(url, json.dumps(validators), json.dumps(links))])
        self._enqueue_links(self._select_unfinished(links))

    def _select_unfinished(self, urls: list[str]) -> list[str]:
        rows = self._index.query_keys("SELECT url FROM immutable_pages WHERE url IN", urls)
        immutable_urls = {url for (url,) in rows}
        return [url for url in urls if url not in immutable_urls]

    def _enqueue_links(self, links: list[str]) -> None:
        for url in links:
            if url not in self._enqueued_urls:
                self._link_count += 1
                if self._link_count > MAX_PAGES_PER_RUN:
                    raise DataError(
                        f"the feed has more pages than the limit of {MAX_PAGES_PER_RUN:,} in a run",
                        code="ldes-limit-exceeded",
                        where=redact_url(url),
                        hint="The next run continues after the immutable pages that were read.",
                    )
                self._enqueued_urls.add(url)
                self._queue.append(url)


def _discard_download(future: Future[Download]) -> None:
    if not future.exception():
        future.result().body.close()


def _build_validators(download: Download) -> dict[str, str]:
    """Return the headers of a conditional request for the page of `download`."""
    headers = download.headers
    if download.is_temporary_redirect:
        return {}
    if (etag := headers.get("ETag", "")) and etag.isascii():
        return {"If-None-Match": etag}
    with suppress(KeyError, ValueError, TypeError):
        modified = headers["Last-Modified"]
        age = parsedate_to_datetime(headers["Date"]) - parsedate_to_datetime(modified)
        # The date has whole seconds, so it would hide another change within the same second.
        if age.total_seconds() >= _MIN_LAST_MODIFIED_AGE_SECONDS and modified.isascii():
            return {"If-Modified-Since": modified}
    return {}
