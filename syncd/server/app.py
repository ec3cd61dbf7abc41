"""The ASGI application: access control and routes."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import IO

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from syncd import event_log
from syncd.errors import SyncdError, truncate_text
from syncd.formats.patch_frames import MEDIA_TYPE
from syncd.log_store.errors import translate_storage_errors
from syncd.log_store.reader import ByteRange
from syncd.server import rpc
from syncd.server.access import AccessPolicy, Permission, require_permission
from syncd.server.append import append_patch
from syncd.server.catalog import Catalog
from syncd.server.errors import RequestError, build_error_response, convert_error
from syncd.server.ldes.publisher import FeedPublisher
from syncd.server.metrics import ServerMetrics
from syncd.server.options import ServerOptions
from syncd.server.served_log import ServedLog, run_in_thread
from syncd.sources.delta.protocol import parse_uuid

MAX_RANGE_SIZE = 4 * 2**20
MAX_WAIT_SECONDS = 60
_MAX_RPC_SIZE = 2**16
_MAX_BUFFERED_SIZE = 2**18
_BODY_IDLE_TIMEOUT_SECONDS = 60
_NUMBER = re.compile("[0-9]{1,18}")
# These stop a page from loading a response as a script or an image.
_RESPONSE_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


class LogApplication:
    """Serves the logs of `catalog`."""

    def __init__(self, catalog: Catalog, options: ServerOptions) -> None:
        self.metrics = ServerMetrics(catalog)
        self._catalog = catalog
        self._max_patch_size = options.max_patch_size
        self._policy = AccessPolicy(options)
        self._feeds = FeedPublisher(options.retention)
        routes = [
            Route("/{log}", self._append_patch, methods=["POST", "PATCH"]),
            Route("/$/rpc", self._call_operation, methods=["POST"]),
            Route("/$/ping", self._ping, methods=["GET", "POST"]),
            Route("/$/metrics", self._get_metrics),
            Route("/", self._ping),
            Route("/metrics", self._get_metrics),
            Route("/healthz", self._get_health),
            Route("/{log}", self._get_patch),
            Route("/{log}/head", self._wait_for_head),
            Route("/{log}/patches", self._get_patch_range),
            Route("/{log}/snapshot/{version}", self._get_snapshot_range),
            Route("/{log}/ldes", self._get_feed_root),
            Route("/{log}/ldes/{log_id}/{page}", self._get_feed_page),
            Route("/{log}/{patch}", self._get_patch, methods=["GET", "POST"]),
        ]
        self._router = Router(routes, redirect_slashes=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Apply the access policy, route the request, and convert errors to responses."""
        has_started = False

        async def send_with_headers(message: Message) -> None:
            nonlocal has_started
            if message["type"] == "http.response.start":
                has_started = True
                message["headers"] = [*message["headers"], *_RESPONSE_HEADERS]
                self.metrics.response_counts[message["status"]] += 1
            await send(message)

        try:
            scope["permission"] = self._policy.get_permission(Headers(scope=scope))
            await self._router(scope, receive, send_with_headers)
        except ClientDisconnect:
            pass
        except (RequestError, SyncdError) as error:
            refusal = convert_error(error)
            if refusal.status >= 500:
                event_log.error("request_failed", code=refusal.code, cause=str(error))
            if not has_started:  # Otherwise uvicorn closes the connection in mid-response.
                await build_error_response(refusal)(scope, receive, send_with_headers)

    async def _ping(self, request: Request) -> Response:
        require_permission(request, Permission.READ)
        return JSONResponse(rpc.build_ping_response())

    async def _get_metrics(self, request: Request) -> Response:
        require_permission(request, Permission.READ)
        content = await run_in_thread(self.metrics.render_metrics)
        return Response(content, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def _get_health(self, request: Request) -> Response:
        is_healthy = not await run_in_thread(self.metrics.list_unhealthy_logs)
        return JSONResponse({"healthy": is_healthy}, 200 if is_healthy else 503)

    async def _call_operation(self, request: Request) -> Response:
        require_permission(request, Permission.READ)
        call = None
        async with self._receive_body(request, _MAX_RPC_SIZE) as body:
            body.seek(0)
            with suppress(ValueError, RecursionError):
                call = json.load(body)
        if not (isinstance(call, dict) and isinstance(call.get("arg"), dict)):
            message = "the body must be a JSON object with the fields 'operation' and 'arg'"
            raise RequestError(400, "rpc-invalid", message)
        permission, operation = rpc.get_operation(rpc.get_string(call, "operation"))
        require_permission(request, permission)
        return JSONResponse(await operation(self._catalog, call["arg"]))

    async def _append_patch(self, request: Request) -> Response:
        served = await self._get_log(request, Permission.WRITE)
        try:
            async with self._receive_body(request, self._max_patch_size) as body:
                version = await append_patch(served, body, body.tell())
        except SyncdError as error:
            if convert_error(error).status >= 500:
                self.metrics.write_errors[served.name, "append"] = error
            raise
        self.metrics.write_errors.pop((served.name, "append"), None)
        served.append_count += 1
        served.notify_waiters()
        location = f"/{served.log.metadata.id}/{version}"
        headers = {"Location": location}
        if request.headers.get("user-agent", "").startswith("Apache-HttpClient"):
            headers["Connection"] = "close"  # Delta's Java client leaks one for each append.
        return JSONResponse({"version": version, "location": location}, headers=headers)

    async def _get_patch(self, request: Request) -> Response:
        served, query = await self._get_log(request), request.query_params
        key = request.path_params.get("patch") or query.get("version") or query.get("patch", "")
        if patch_id := parse_uuid(key):
            version = await run_in_thread(served.log.find_version_by_id, patch_id) or 0
        else:
            version = _parse_number("the version", key)
        if not 0 < version <= (await served.get_head()).version:
            raise RequestError(404, "patch-not-found", f"the log has no patch {key}")
        byte_range = await run_in_thread(served.log.open_range, version, version)
        chunks = chain.from_iterable(byte_range.read_patches())
        if byte_range.end - byte_range.start <= _MAX_BUFFERED_SIZE:
            return Response(b"".join(chunks), media_type=MEDIA_TYPE)
        first_chunk = await run_in_thread(next, chunks)  # Verifies the checksum.
        return StreamingResponse(chain([first_chunk], chunks), media_type=MEDIA_TYPE)

    async def _get_patch_range(self, request: Request) -> Response:
        served = await self._get_log(request)
        last = (await served.get_head()).version
        first = _parse_number("from", request.query_params.get("from", ""))
        last = min(last, _parse_number("to", request.query_params.get("to", str(last))))
        if not 0 < first <= last:
            raise RequestError(404, "patch-not-found", f"the range has no patch {first}")
        byte_range = await run_in_thread(served.log.open_range, first, last, MAX_RANGE_SIZE)
        return _build_range_response(byte_range)

    async def _get_snapshot_range(self, request: Request) -> Response:
        served = await self._get_log(request)
        version = _parse_number("the version", request.path_params["version"])
        part = _parse_number("from", request.query_params.get("from", "1"))
        try:
            byte_range = await run_in_thread(
                served.log.open_snapshot, version, part, MAX_RANGE_SIZE
            )
        except ValueError as error:
            raise RequestError(404, "patch-not-found", str(error)) from None
        return _build_range_response(byte_range)

    async def _get_feed_root(self, request: Request) -> Response:
        return await self._feeds.get_root(request, await self._get_log(request))

    async def _get_feed_page(self, request: Request) -> Response:
        return await self._feeds.get_page(request, await self._get_log(request))

    async def _wait_for_head(self, request: Request) -> Response:
        served = await self._get_log(request)
        version = _parse_number("after", request.query_params.get("after", "0"))
        timeout = min(
            _parse_number("wait", request.query_params.get("wait", "0")), MAX_WAIT_SECONDS
        )
        return JSONResponse(
            served.describe_versions(await served.wait_for_change(version, timeout))
        )

    async def _get_log(self, request: Request, required: Permission = Permission.READ) -> ServedLog:
        require_permission(request, required)
        return await self._catalog.get_log(request.path_params["log"])

    @asynccontextmanager
    async def _receive_body(self, request: Request, max_size: int) -> AsyncIterator[IO[bytes]]:
        """Yield the request body, positioned at its end. A large one is spooled to disk."""
        encoding = request.headers.get("content-encoding", "identity")
        if encoding.lower() != "identity":
            message = f"Content-Encoding is {truncate_text(encoding)!r}; send the body uncompressed"
            raise RequestError(415, "encoding-unsupported", message)
        declared_size = int(request.headers.get("content-length", 0))
        _check_body_size(declared_size, max_size)
        directory, loop = self._catalog.directory, asyncio.get_running_loop()
        with (
            translate_storage_errors(directory),
            SpooledTemporaryFile(_MAX_BUFFERED_SIZE, dir=directory) as body,
        ):
            try:
                async with asyncio.timeout(_BODY_IDLE_TIMEOUT_SECONDS) as timeout:
                    async for chunk in request.stream():
                        _check_body_size(body.tell() + len(chunk), max_size)
                        body.write(chunk)
                        if body.tell() != declared_size:  # Each timer costs a small append 3%.
                            timeout.reschedule(loop.time() + _BODY_IDLE_TIMEOUT_SECONDS)
            except TimeoutError:
                message = f"no part of the body arrived for {_BODY_IDLE_TIMEOUT_SECONDS} s"
                raise RequestError(408, "request-timeout", message) from None
            yield body


def _check_body_size(size: int, max_size: int) -> None:
    if size > max_size:
        message = f"the request body is larger than the limit of {max_size:,} bytes"
        raise RequestError(413, "body-too-large", message)


def _parse_number(name: str, text: str) -> int:
    if not _NUMBER.fullmatch(text):
        message = f"{name} is {truncate_text(text)!r}, and must be a non-negative integer"
        raise RequestError(400, "parameter-invalid", message)
    return int(text)


def _build_range_response(byte_range: ByteRange) -> Response:
    size = byte_range.end - byte_range.start
    if size <= _MAX_BUFFERED_SIZE:
        return Response(b"".join(byte_range.read_bytes()), media_type=MEDIA_TYPE)
    headers = {"Content-Length": str(size)}
    return StreamingResponse(byte_range.read_bytes(), headers=headers, media_type=MEDIA_TYPE)
