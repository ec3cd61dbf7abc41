"""`LdesCapturer`: captures the new members of a stream."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from syncd import event_log
from syncd.capture.base import Capture, CaptureContext, Capturer
from syncd.capture.ldes import stream_state
from syncd.capture.ldes.discovery import (
    Discovery,
    discover_stream,
    has_overview_changed,
    merge_context,
)
from syncd.capture.ldes.fetcher import Fetcher
from syncd.capture.ldes.index import StreamIndex, delete_index
from syncd.capture.ldes.materializer import Materializer
from syncd.capture.ldes.members import MemberReader
from syncd.capture.ldes.page_reader import Page, PageReader
from syncd.capture.ldes.stream_context import StreamContext
from syncd.capture.ldes.stream_state import LdesOptions
from syncd.capture.ldes.traversal import Traversal
from syncd.capture.ldes.vocabulary import TREE_VIEW
from syncd.errors import DataError, SyncdError, Unavailable
from syncd.http.options import ConnectionOptions
from syncd.http.redaction import redact_url
from syncd.sources.documents import DEFAULT_READER, DocumentReader
from syncd.transforms.versioning.sqlite_connection import is_corruption

DEFAULT_POLL_SECONDS = 60.0


class LdesCapturer(Capturer):
    """Reads the stream at `url`. Pages are read in any order; the members' own order decides."""

    source_type = "ldes"

    def __init__(
        self,
        url: str,
        location: str,
        connection: ConnectionOptions,
        options: LdesOptions,
        documents: DocumentReader = DEFAULT_READER,
    ) -> None:
        self._fetcher = Fetcher(url, connection, options.allow_origins)
        self._reader = PageReader(self._fetcher, documents)
        self._options = options
        self.location = location

    def check_access(self) -> None:
        """Raise unless the URL leads to one view of a stream."""
        self._discover_root()

    def capture_changes(self, context: CaptureContext) -> Iterator[Capture]:
        """Yield the members that are new since `context.checkpoint`, with the client's progress."""
        try:
            with closing(_open_index(context)) as index:
                yield from self._capture_stream(index, context)
        except (sqlite3.Error, OSError) as error:
            _delete_corrupt_index(error, context)
            raise Unavailable(
                f"cannot use the LDES index or a temporary file: {error}",
                code="ldes-index-unavailable",
                where=str(context.cache_directory or ""),
                hint="Check the free disk space, then try again. A corrupt index is rebuilt.",
            ) from None

    def close(self) -> None:
        """Close all connections."""
        self._fetcher.close()

    def _capture_stream(self, index: StreamIndex, context: CaptureContext) -> Iterator[Capture]:
        start_time, location, options = time.time(), self.location, self._options
        stream_state.check_setting(index, "graph-per-entity", options.graph_per_entity, location)
        traversal = Traversal(self._fetcher, self._reader, index)
        root = self._visit_root(index, traversal)
        stream = StreamContext.from_json(index.get_property("context"))
        self.poll_seconds = stream.polling_interval or DEFAULT_POLL_SECONDS
        is_state_mode = stream_state.resolve_mode(index, stream, options, location) == "state"
        stream_state.check_retention(index, stream.retention, start_time, location)
        if is_state_mode:
            stream_state.warn_if_partial(index, stream.retention, location)
        reader = MemberReader(stream, is_state_mode, options.graph_per_entity)
        materializer = Materializer(index, reader, is_state_mode)

        def read_pages(traversal: Traversal, root: Page | None) -> Iterator[Capture]:
            with closing(traversal.visit_pages(root)) as pages:
                for page in pages:
                    yield from materializer.add_members(page, page.list_members(stream.stream))
                    yield from index.commit_if_full()
                    context.report_progress("members", materializer.member_count, None)

        try:
            yield from read_pages(traversal, root)
            transactions = materializer.list_finalized_transactions()
            if transactions or traversal.has_expired_page:
                # A page may have gained a transaction's member between its download and that of
                # the finalizer. A pass that starts after the finalizer was read sees them all.
                # Likewise, a page may have expired after the retention policy was read.
                traversal = Traversal(self._fetcher, self._reader, index)
                root = self._visit_root(index, traversal)
                retention = StreamContext.from_json(index.get_property("context")).retention
                stream_state.check_retention(index, retention, start_time, location)
                yield from read_pages(traversal, root)
                yield from materializer.apply_transactions(transactions)
        except SyncdError:
            yield from index.commit()  # Errors arise between writes, so the progress is valid.
            raise
        has_new_members = materializer.member_count > 0
        stream_state.record_sync_time(index, stream.retention, start_time, has_new_members)
        pending_count = index.query("SELECT count(*) FROM pending_members")[0][0]
        if pending_count and has_new_members:
            event_log.warning("ldes_transaction_pending", members=pending_count)
        yield from index.commit()

    def _visit_root(self, index: StreamIndex, traversal: Traversal) -> Page | None:
        """Return the root, unless it is immutable, and store the context that it gives."""
        stored = index.get_property("discovery")
        if stored and not self._has_overview_changed(discovery := Discovery(*stored)):
            root = traversal.visit_root(discovery.root_url)
            if not (root and _is_outdated_root(index, root)):
                _update_context(index, discovery, root)
                return root
        discovery, entry, root = self._discover_root()
        stream_state.check_stream(index, discovery.stream, self.location)
        index.set_property("root_streams", _list_streams(root))
        index.set_property("discovery", discovery)
        if entry is root and entry.download.is_temporary_redirect:
            # The entry point may redirect to the newest page, which older ones need not link to.
            index.write("add_to_frontier", [(entry.requested_url,)])
            traversal.mark_visited(entry.requested_url)
        _update_context(index, discovery, root)
        return replace(root, requested_url=discovery.root_url)

    def _has_overview_changed(self, discovery: Discovery) -> bool:
        if not discovery.overview_rows or discovery.root_url == self._fetcher.entry_url:
            return False
        return has_overview_changed(discovery, self._discover_view()[0])

    def _discover_view(self) -> tuple[Discovery, Page]:
        entry = self._fetch_required_page(self._fetcher.entry_url)
        discovery = discover_stream(entry, entry.requested_url, self._fetch_required_page)
        return discovery._replace(root_url=self._fetcher.remove_secrets(discovery.root_url)), entry

    def _discover_root(self) -> tuple[Discovery, Page, Page]:
        discovery, entry = self._discover_view()
        is_root = discovery.root_url == entry.url
        return discovery, entry, entry if is_root else self._fetch_required_page(discovery.root_url)

    def _fetch_required_page(self, url: str) -> Page:
        page = self._reader.fetch_page(url)
        if not page.download.has_body:
            raise DataError(
                f"the stream or its view no longer exists: HTTP {page.download.status}",
                code="ldes-page-unavailable",
                where=redact_url(page.url),
                hint="Ask the feed's publisher for its current URL.",
            )
        return page


def _list_streams(root: Page) -> list[str]:
    return sorted(set(root.graph.list_subjects(TREE_VIEW, root.node)))


def _is_outdated_root(index: StreamIndex, root: Page) -> bool:
    """Return whether the stored root is gone, or has become the view of another stream."""
    streams = _list_streams(root)
    return root.download.status == 410 or streams not in ([], index.get_property("root_streams"))


def _update_context(index: StreamIndex, discovery: Discovery, root: Page | None) -> None:
    """In some feeds only the newest page describes the stream, and the root has then aged."""
    if not (root and root.download.has_body):
        return
    is_view = discovery.stream in root.graph.list_subjects(TREE_VIEW, root.node)
    if is_view or discovery.overview_rows or not index.get_property("context"):
        index.set_property("context", merge_context(discovery, root).to_json())


def _open_index(context: CaptureContext) -> StreamIndex:
    try:
        return StreamIndex(context)
    except sqlite3.Error as error:
        _delete_corrupt_index(error, context)
        return StreamIndex(context)


def _delete_corrupt_index(error: Exception, context: CaptureContext) -> None:
    if is_corruption(error) and context.cache_directory and not context.is_temporary:
        delete_index(context.cache_directory)
