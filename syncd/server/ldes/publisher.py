"""The HTTP responses of `/LOG/ldes` and its pages."""

import asyncio
import re
from datetime import timedelta
from hashlib import blake2b

from starlette.requests import Request
from starlette.responses import Response

from syncd.errors import truncate_text
from syncd.log_store.errors import VersionCompactedError
from syncd.log_store.latest_versions import get_latest_version_count
from syncd.log_store.metadata import Metadata
from syncd.log_store.version_members import SEQUENCE_NUMBERS_PER_PATCH, DividedSnapshotError
from syncd.server.errors import RequestError
from syncd.server.ldes import trig
from syncd.server.ldes.pages import (
    PageRange,
    SplitPatch,
    find_page_range,
    format_latest_page_name,
    format_latest_versions,
    format_members,
)
from syncd.server.served_log import ServedLog, run_in_thread

_PAGE_NAME = re.compile(r"([1-9][0-9]{0,17})(?:-([1-9][0-9]{0,8}))?")
_LATEST_PAGE_NAME = re.compile(r"([1-9][0-9]{0,17})-latest-([1-9][0-9]{0,17})")
_MAX_CACHED_PATCHES = 64
_CLOSED_PAGE_CACHING = "max-age=604800, immutable"


class FeedPublisher:
    """Answers the feed requests of all logs. Only the event loop uses it."""

    def __init__(self, retention: timedelta | None) -> None:
        self._retention = retention
        self._split_patches: dict[tuple[str, int, str | None], asyncio.Task[SplitPatch]] = {}
        """By log UUID, version and patch id. The least recently used entry is first."""
        self._split_semaphore = asyncio.Semaphore(2)  # Leaves threads for appends.

    async def get_root(self, request: Request, served: ServedLog) -> Response:
        """Return the stream's description, with a link to the first page."""
        content = trig.format_root(served.log.metadata, self._retention)
        headers = _build_headers(request, content, is_closed=False)
        if _is_unmodified(request, headers):
            return Response(status_code=304, headers=headers)
        return Response(content, headers=headers, media_type=trig.MEDIA_TYPE)

    async def get_page(self, request: Request, served: ServedLog) -> Response:
        """Return the page that the path parameters `log_id` and `page` name."""
        log, name = served.log, request.path_params["page"]
        if request.path_params["log_id"] != log.metadata.id:
            raise RequestError(
                410,
                "log-replaced",
                f"the page's log id {truncate_text(request.path_params['log_id'])!r} is not the "
                f"current id {log.metadata.id}",
            )
        try:
            if match := _LATEST_PAGE_NAME.fullmatch(name):
                return await _get_latest_page(request, served, int(match[1]), int(match[2]))
            return await self._get_patch_page(request, served, name)
        except DividedSnapshotError:
            raise RequestError(
                409,
                "feed-needs-compaction",
                f"the page {name} is a part of another log's snapshot, so its versions may be "
                "incomplete; once all parts are copied, run syncd log compact on this log",
            ) from None
        except VersionCompactedError:  # During this request. After a 410, clients would skip it.
            return await self.get_page(request, served)

    async def _get_patch_page(self, request: Request, served: ServedLog, name: str) -> Response:
        log, head, match = served.log, await served.get_head(), _PAGE_NAME.fullmatch(name)
        if not match or int(match[1]) > head.version + 1:
            raise _build_not_found_error(name)
        if int(match[1]) <= log.metadata.base.version:
            return _redirect_to_latest(log.metadata, int(match[1]) * SEQUENCE_NUMBERS_PER_PATCH)
        page = await run_in_thread(find_page_range, log, int(match[1]), head)
        split_patch = await self._get_split_patch(served, page) if page.is_split else None
        part, part_count = int(match[2] or 1), split_patch.part_count if split_patch else 1
        if part > part_count:
            raise _build_not_found_error(name)
        identity = f"{log.metadata.id} {name} {page.last.id} {page.is_closed}"
        headers = _build_headers(request, identity, page.is_closed)
        if _is_unmodified(request, headers):
            return Response(status_code=304, headers=headers)
        next_page = f"{match[1]}-{part + 1}" if part < part_count else str(page.last.version + 1)
        header = trig.format_page_header(next_page if page.is_closed else None, page.last.timestamp)
        if split_patch:
            members = await run_in_thread(split_patch.read_part, part)
        else:
            members = await run_in_thread(b"".join, format_members(log, page))
        return Response(header.encode() + members, headers=headers, media_type=trig.MEDIA_TYPE)

    async def _get_split_patch(self, served: ServedLog, page: PageRange) -> SplitPatch:
        cache, key = self._split_patches, (served.log.metadata.id, page.last.version, page.last.id)
        if key not in cache:
            cache[key] = asyncio.create_task(self._split_patch(served, page))
        task = cache[key] = cache.pop(key)
        if len(cache) > _MAX_CACHED_PATCHES:
            del cache[next(iter(cache))]
        try:
            return await asyncio.shield(task)
        except Exception:
            cache.pop(key, None)
            raise

    async def _split_patch(self, served: ServedLog, page: PageRange) -> SplitPatch:
        async with self._split_semaphore:
            return await run_in_thread(SplitPatch, served.log, page)


async def _get_latest_page(
    request: Request, served: ServedLog, base_version: int, first_sequence: int
) -> Response:
    await served.get_head()
    metadata, name = served.log.metadata, request.path_params["page"]
    if not first_sequence // SEQUENCE_NUMBERS_PER_PATCH <= base_version <= metadata.base.version:
        raise _build_not_found_error(name)
    if base_version < metadata.base.version or get_latest_version_count(metadata) is None:
        return _redirect_to_latest(metadata, first_sequence)
    headers = _build_headers(request, f"{metadata.id} {name} {metadata.base.id}", is_closed=True)
    if _is_unmodified(request, headers):
        return Response(status_code=304, headers=headers)
    content = await run_in_thread(format_latest_versions, served.log, metadata, first_sequence)
    return Response(content, headers=headers, media_type=trig.MEDIA_TYPE)


def _redirect_to_latest(metadata: Metadata, first_sequence: int) -> Response:
    """Redirect a compacted page to the retained versions that are not before it."""
    if get_latest_version_count(metadata) is None:
        message = f"the feed begins at version {metadata.base.version + 1}"
        raise RequestError(410, "log-compacted", message)
    location = format_latest_page_name(metadata, first_sequence)
    return Response(status_code=301, headers={"Location": location, "Cache-Control": "no-cache"})


def _build_headers(request: Request, identity: str, is_closed: bool) -> dict[str, str]:
    """Return the caching headers. A shared cache must not store what needed a token."""
    scope = "private" if "authorization" in request.headers else "public"
    return {
        "ETag": f'"{blake2b(identity.encode(), digest_size=12).hexdigest()}"',
        "Cache-Control": f"{scope}, {_CLOSED_PAGE_CACHING if is_closed else 'no-cache'}",
    }


def _is_unmodified(request: Request, headers: dict[str, str]) -> bool:
    condition = request.headers.get("if-none-match", "")
    return condition == "*" or headers["ETag"] in condition


def _build_not_found_error(name: str) -> RequestError:
    return RequestError(404, "page-not-found", f"the feed has no page {truncate_text(name)!r}")
