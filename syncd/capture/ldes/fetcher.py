"""`Fetcher`: downloads a feed's documents, from allowed origins only."""

import re
import threading
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import IO
from urllib.parse import urljoin, urlsplit

from syncd.errors import ConfigError, DataError, TryLater, Unavailable, truncate_text
from syncd.http.client import ConnectionOptions, HttpClient
from syncd.http.messages import Headers, Response
from syncd.http.redaction import get_public_parameters, redact_url
from syncd.http.urls import parse_url
from syncd.remedies import SetOption
from syncd.replication.backoff import Backoff

MAX_PAGE_SIZE = 64 * 2**20
"""After decompression."""
MAX_REDIRECTS = 10
MAX_ATTEMPTS = 8
MAX_RETRY_DELAY_SECONDS = 60.0
"""A longer `Retry-After` ends the run, and the caller waits for it."""
INITIAL_RETRY_DELAY_SECONDS = 0.25
MAX_BACKOFF_SECONDS = 2.0
PAGE_ACCEPT = (
    "application/n-quads, application/trig, application/ld+json;q=0.8, text/turtle;q=0.7, "
    "application/n-triples;q=0.7, */*;q=0.1"
)
"""Syntaxes with named graphs are preferred, because the others lose a DCAT-AP feed's payloads."""

_SPOOL_MEMORY_SIZE = 2**20
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)


@dataclass(frozen=True)
class Download:
    """A response with status 2xx, 304 or 410. The caller closes `body`."""

    url: str
    """After redirects."""
    status: int
    headers: Headers
    body: IO[bytes]
    is_temporary_redirect: bool

    @property
    def has_body(self) -> bool:
        """Whether `body` is the document."""
        return self.status not in (304, 410)


def get_origin(url: str) -> str:
    """Return the scheme, host and any non-default port of `url`; "" unless it is HTTP(S)."""
    try:
        return str(parse_url(url).origin)
    except ValueError:
        return ""


class Fetcher:
    """Sends `options`' credentials, and those in `url`, to the origin of `url` alone. Thread-safe.

    Secret query parameters are added to each request, and removed from each URL that is returned,
    so that they become neither part of a base IRI nor of the stored progress.
    """

    def __init__(self, url: str, options: ConnectionOptions, allow_origins: Iterable[str]) -> None:
        self._clients = {get_origin(url): HttpClient(url, options)}
        self._origin = get_origin(url)
        self._allowed_origins = set(map(get_origin, allow_origins))
        self._anonymous_options = ConnectionOptions(
            ca_file=options.ca_file, timeout=options.timeout, trust_system_cas=True
        )
        parts = urlsplit(url)
        public_parameters = get_public_parameters(url)
        self._secret_parameters = [
            text for text in parts.query.split("&") if "=" in text and text not in public_parameters
        ]
        self.entry_url = self.remove_secrets(url)
        self._lock = threading.Lock()
        self._resume_time = 0.0

    def remove_secrets(self, url: str) -> str:
        """Return `url` without its login, its fragment, and the configured secret parameters."""
        prefix, separator, query = re.sub(r"(?<=://)[^/?#]*@|#.*", "", url, count=2).partition("?")
        parameters = [text for text in query.split("&") if text not in self._secret_parameters]
        return f"{prefix}{separator}{'&'.join(parameters)}" if parameters else prefix

    def start_fetch(
        self, url: str, headers: Mapping[str, str], cancel_event: threading.Event
    ) -> Future[Download]:
        """Run `fetch` on a daemon thread, so that a stalled server cannot delay an exit."""
        future: Future[Download] = Future()

        def resolve_future() -> None:
            try:
                future.set_result(self.fetch(url, headers, cancel_event))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=resolve_future, name="syncd-ldes", daemon=True).start()
        return future

    def fetch(
        self, url: str, headers: Mapping[str, str], cancel_event: threading.Event | None = None
    ) -> Download:
        """Download `url`, following redirects, and retrying until `cancel_event` is set."""
        cancel_event = cancel_event or threading.Event()
        backoff = Backoff(INITIAL_RETRY_DELAY_SECONDS, MAX_BACKOFF_SECONDS)
        while not cancel_event.wait(max(self._resume_time - time.monotonic(), 0)):
            try:
                return self._follow_redirects(url, headers)
            except TryLater as error:
                delay = backoff.compute_delay(error)
                if backoff.failures >= MAX_ATTEMPTS or delay > MAX_RETRY_DELAY_SECONDS:
                    raise
                # All threads pause, since the server may be overloaded.
                self._resume_time = max(self._resume_time, time.monotonic() + delay)
        raise Unavailable("the download was cancelled", code="connection-lost")

    def close(self) -> None:
        """Close all connections."""
        for client in self._clients.values():
            client.close()

    def _follow_redirects(self, url: str, headers: Mapping[str, str]) -> Download:
        is_temporary = False
        for _ in range(MAX_REDIRECTS + 1):
            client = self._get_client(url)
            with client.stream(
                "GET",
                self._add_secrets(url),
                headers=headers,
                allowed_statuses=(*_REDIRECT_STATUSES, 304),
            ) as response:
                status = response.status_code
                if status in _REDIRECT_STATUSES and "Location" in response.headers:
                    url = self.remove_secrets(_resolve_url(url, response.headers["Location"]))
                    is_temporary |= status not in (301, 308)
                    continue
                is_conditional = "If-None-Match" in headers or "If-Modified-Since" in headers
                if status in (200, 203, 410) or (status == 304 and is_conditional):
                    body = _read_body(response, url)
                    return Download(url, status, response.headers, body, is_temporary)
                cause = client.describe_response(response)
                if status == 500:
                    raise Unavailable(
                        f"the server is unavailable: {cause}",
                        code="server-unavailable",
                        where=redact_url(url),
                    )
                break
        else:
            cause = f"more than {MAX_REDIRECTS} redirects"
        raise DataError(
            f"cannot fetch a document of the feed: {cause}",
            code="ldes-page-unavailable",
            where=redact_url(url),
            hint="Nothing was skipped. Check the URL, or report it to the feed's publisher.",
        )

    def _add_secrets(self, url: str) -> str:
        if not self._secret_parameters or get_origin(url) != self._origin:
            return url
        names = {text.partition("=")[0] for text in url.partition("?")[2].split("&")}
        missing = [text for text in self._secret_parameters if text.partition("=")[0] not in names]
        return "&".join([url, *missing]) if "?" in url else f"{url}?{'&'.join(missing)}"

    def _get_client(self, url: str) -> HttpClient:
        origin = get_origin(url)
        if not origin:
            raise DataError(
                f"the feed refers to {truncate_text(redact_url(url), 200)}, "
                "which is not a valid HTTP(S) URL",
                code="ldes-link-invalid",
                where=redact_url(self.entry_url),
                hint="Report this to the feed's publisher.",
            )
        with self._lock:
            if origin not in self._clients:
                if origin not in self._allowed_origins:
                    purpose = "If you trust it, to fetch from it without credentials"
                    raise ConfigError(
                        f"the feed refers to the origin {origin}, which is not in allow-origins",
                        code="ldes-origin-not-allowed",
                        where=redact_url(url),
                        remedies=[SetOption("source.allow-origins", origin, purpose=purpose)],
                    )
                self._clients[origin] = HttpClient(origin, self._anonymous_options)
            return self._clients[origin]


def _resolve_url(base: str, reference: str) -> str:
    try:
        return urljoin(base, reference)
    except ValueError:
        return reference  # `_get_client` reports it.


def _read_body(response: Response, url: str) -> IO[bytes]:
    body = SpooledTemporaryFile(_SPOOL_MEMORY_SIZE)  # noqa: SIM115 - returned
    try:
        for chunk in response.iter_bytes():
            body.write(chunk)
            if body.tell() > MAX_PAGE_SIZE:
                raise DataError(
                    f"the document is larger than the limit of {MAX_PAGE_SIZE >> 20} MiB",
                    code="ldes-limit-exceeded",
                    where=redact_url(url),
                )
    except BaseException:
        body.close()
        raise
    body.seek(0)
    return body
