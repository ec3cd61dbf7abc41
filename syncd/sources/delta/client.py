"""The HTTP client for one log on an RDF Delta server or on `syncd serve`."""

import json
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import islice
from tempfile import SpooledTemporaryFile
from typing import IO, Any
from urllib.parse import unquote, urlencode, urlsplit

from syncd.errors import ConfigError, DataError, OutcomeUnknown, Refused, Unavailable
from syncd.filesystem.compression import CHUNK_SIZE
from syncd.formats.patch_frames import FrameError, read_frames
from syncd.http.client import ConnectionOptions, HttpClient, strip_url_secrets
from syncd.sources.delta.protocol import (
    CompactedDuringRead,
    LogInfo,
    PatchStream,
    SnapshotDescription,
    VersionNotFound,
    VersionNotServed,
    parse_uuid,
)

MAX_PATCH_SIZE = 4 * 2**30
PREFETCH_COUNT = 8
_SPOOL_MEMORY_SIZE = 2**20
_LONG_POLL_SECONDS = 25
_URL_HINT = "The URL of a log on syncd serve or an RDF Delta server is http://HOST:1066/LOG."


class DeltaClient:
    """A `LogClient` for the log at `url`. It uses syncd's extensions if the server has them."""

    def __init__(self, url: str, options: ConnectionOptions) -> None:
        self.location = strip_url_secrets(url).rstrip("/")
        self._client = HttpClient(url, options)
        parts = urlsplit(url)
        root_path, _, name = parts.path.rstrip("/").rpartition("/")
        if not name:
            raise ConfigError(
                "the URL has no log name in its path",
                code="delta-url-invalid",
                where=self.location,
                hint=_URL_HINT,
            )
        self._name = unquote(name)
        self._root_url = f"{parts.scheme}://{parts.netloc}{root_path}"
        self._query = parts.query
        self._log_id: str | None = None
        self._wait_seconds = max(int(min(_LONG_POLL_SECONDS, options.timeout / 2)), 1)

    def describe_log(self) -> LogInfo:
        """Describe the log in one request, unless its name now belongs to another log."""
        log = self._log_id and self._describe_by_id(self._log_id)
        if not log:
            self._log_id = self._resolve_name()
            log = self._describe_by_id(self._log_id)
        if not log:
            raise self._build_unknown_log_error()
        return log

    def fetch_patches(self, log: LogInfo, first: int, last: int) -> PatchStream:
        """Yield the versions from `first` to `last`."""
        if log.has_extensions:
            return self._fetch_ranges(f"{log.id}/patches", first, last)
        return self._fetch_single_patches(log, first, last)

    def fetch_snapshot(self, log: LogInfo, first_part: int) -> PatchStream:
        """Yield the parts of `log.snapshot` from `first_part` on."""
        assert log.snapshot
        path = f"{log.id}/snapshot/{log.oldest_version - 1}"
        return self._fetch_ranges(path, first_part, log.snapshot.part_count)

    def wait_for_change(self, log: LogInfo) -> LogInfo:
        """Describe the log once its head differs from that in `log`, or after a timeout."""
        url = self._build_url(f"{log.id}/head", after=log.head_version, wait=self._wait_seconds)
        if changed_log := self._parse_log_info(log.id, self._request_json("GET", url)):
            return changed_log
        raise self._build_unknown_log_error()

    def append_patch(self, body: Iterable[bytes], size: int) -> int | None:
        """Append the text patch `body`; return its version, or `None` if `prev` is not the head."""
        url = self._build_url(self.describe_log().id)
        headers = {"Content-Type": "application/rdf-patch", "Content-Length": str(size)}
        response = self._client.request("POST", url, body, headers, writes=True)
        with suppress(ValueError, RecursionError):
            match response.status_code, response.parse_json():
                case 200, {"version": int(version)}:
                    return version
                case 400, {"error": "patch-conflict"}:
                    return None
        error_class = Refused if 400 <= response.status_code < 500 else OutcomeUnknown
        raise error_class(
            f"the server did not acknowledge the patch: {self._client.describe_response(response)}",
            code="delta-append-failed",
            where=self.location,
        )

    def close(self) -> None:
        """Close the connections."""
        self._client.close()

    def _fetch_ranges(self, path: str, first: int, last: int) -> PatchStream:
        while first <= last:
            url, range_start = self._build_url(path, **{"from": first, "to": last}), first
            try:
                with self._download_body(url, first) as file:
                    for frame in islice(read_frames(file, first), last - first + 1):
                        yield frame.read_chunks(file)
                        first += 1
                if first == range_start:
                    raise FrameError("the response is empty")
            except (FrameError, VersionNotFound, VersionNotServed) as error:
                # Not an entry to skip: one failed range says nothing about a single patch.
                cause = str(error) if isinstance(error, FrameError) else error.what
                raise Unavailable(
                    f"the server returned no valid range: {cause}",
                    code="delta-range-invalid",
                    where=self.location,
                ) from None

    def _fetch_single_patches(self, log: LogInfo, first: int, last: int) -> PatchStream:
        """Fetch the first patch alone, since most reads need no other, and prefetch the rest."""

        def download_patch(version: int) -> IO[bytes]:
            # By id, so that a log recreated under the same name is not mixed in.
            return self._download_body(self._build_url(f"{log.id}/{version}"), version)

        with download_patch(first) as file:
            yield iter(partial(file.read, CHUNK_SIZE), b"")
        versions = iter(range(first + 1, last + 1))
        executor = ThreadPoolExecutor(PREFETCH_COUNT, "delta")
        downloads: deque[Future[IO[bytes]]] = deque()
        try:
            while True:
                for version in islice(versions, PREFETCH_COUNT - len(downloads)):
                    downloads.append(executor.submit(download_patch, version))
                if not downloads:
                    return
                with downloads.popleft().result() as file:
                    yield iter(partial(file.read, CHUNK_SIZE), b"")
        finally:
            executor.shutdown(wait=False, cancel_futures=True)
            for download in downloads:
                download.add_done_callback(_close_download)

    def _download_body(self, url: str, version: int) -> IO[bytes]:
        """Return the response body in a temporary file, which the caller closes."""
        location = f"{self.location}/{version}"
        with ExitStack() as cleanup, self._client.stream("GET", url) as response:
            if response.status_code == 404:
                raise VersionNotFound(
                    f"the server does not have version {version}, which it lists", where=location
                )
            if response.status_code == 410:
                raise CompactedDuringRead(location)
            if response.status_code != 200 or "html" in response.headers.get("Content-Type", ""):
                cause = self._client.describe_response(response)
                raise VersionNotServed(
                    f"the server cannot serve version {version}: {cause}", where=location
                )
            file = cleanup.enter_context(SpooledTemporaryFile(_SPOOL_MEMORY_SIZE))
            try:
                for chunk in response.iter_bytes():
                    if file.write(chunk) and file.tell() > MAX_PATCH_SIZE:
                        raise DataError(
                            f"the patch is larger than the limit of {MAX_PATCH_SIZE >> 30} GiB",
                            code="delta-patch-too-large",
                            where=location,
                        )
                file.seek(0)
            except OSError as error:
                raise Unavailable(
                    f"cannot write the patch to a temporary file: {error.strerror}",
                    code="delta-download-failed",
                    where=location,
                    hint="Free space in the temporary directory, or set TMPDIR.",
                ) from None
            cleanup.pop_all()
        return file

    def _resolve_name(self) -> str:
        match self._call_operation("describe_datasource", name=self._name):
            case {"id": str(text)} if log_id := parse_uuid(text):
                return log_id
            case None:
                raise self._build_protocol_error("HTTP 404")
        if log_id := parse_uuid(self._name):
            return log_id
        raise self._build_unknown_log_error()

    def _describe_by_id(self, log_id: str) -> LogInfo | None:
        fields = self._call_operation("describe_log", datasource=f"id:{log_id}")
        return self._parse_log_info(log_id, fields)

    def _parse_log_info(self, log_id: str, fields: Any) -> LogInfo | None:
        """Return `None` if the log was removed or renamed."""
        match fields:
            case None:
                return None
            case {"name": name, "min_version": int(oldest), "max_version": int(head)}:
                if name != self._name and log_id != self._name.lower():
                    return None
                log = LogInfo(log_id, max(oldest, 1), max(head, 0), str(fields.get("latest") or ""))
            case _:
                raise self._build_protocol_error("its log description has no valid version range")
        match fields.get("syncd"):
            case {"snapshot": {"id": str(patch_id), "parts": int(part_count)} as snapshot}:
                description = SnapshotDescription(
                    patch_id,
                    str(snapshot.get("timestamp")),
                    part_count,
                    bool(snapshot.get("has_unmatched_deletes")),
                )
                return log._replace(has_extensions=True, snapshot=description)
            case {}:
                return log._replace(has_extensions=True)
        return log

    def _call_operation(self, operation: str, **argument: str) -> Any:
        body = json.dumps({"operation": operation, "opid": "", "arg": argument}).encode()
        return self._request_json("POST", self._build_url("$/rpc"), body)

    def _request_json(self, method: str, url: str, body: bytes = b"") -> Any:
        """Return the parsed response, or `None` for status 404."""
        response = self._client.request(method, url, body, {"Content-Type": "application/json"})
        if response.status_code == 404:
            return None
        if response.status_code == 200:
            with suppress(ValueError, RecursionError):
                return response.parse_json()
        cause = self._client.describe_response(response)
        if response.status_code >= 500 and response.status_code != 501:
            raise Unavailable(
                f"the server failed: {cause}", code="delta-server-error", where=self.location
            )
        raise self._build_protocol_error(cause)

    def _build_url(self, path: str, **parameters: int) -> str:
        query = "&".join(filter(None, [self._query, urlencode(parameters)]))
        return f"{self._root_url}/{path}{query and '?'}{query}"

    def _build_unknown_log_error(self) -> ConfigError:
        return ConfigError(
            f"the server has no log {self._name!r}",
            code="delta-log-not-found",
            where=self.location,
            hint="Check the log's name, or create the log.",
        )

    def _build_protocol_error(self, cause: str) -> ConfigError:
        return ConfigError(
            f"the URL is not an RDF Delta server: {cause}",
            code="delta-url-invalid",
            where=self.location,
            hint=f"{_URL_HINT}\nTo apply a patch file from the web, download it first.",
        )


def _close_download(download: Future[IO[bytes]]) -> None:
    if not download.cancelled() and not download.exception():
        download.result().close()
