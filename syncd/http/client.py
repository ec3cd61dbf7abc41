"""The pooled HTTP client. It follows no redirect, never retries, and redacts secrets in errors."""

import re
import ssl
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Protocol
from urllib.parse import SplitResult, unquote, urlsplit

from syncd.errors import (
    ConfigError,
    OutcomeUnknown,
    SyncdError,
    TryLater,
    Unavailable,
    truncate_text,
)
from syncd.http import response_limits
from syncd.http.messages import (
    ConnectError,
    Request,
    Response,
    ResponseTimeoutError,
    TransportError,
)
from syncd.http.options import DEFAULT_TIMEOUT, ClientCredentials, ConnectionOptions, is_url
from syncd.http.redaction import SecretRedactor, list_secret_values, strip_url_secrets
from syncd.http.routes import encode_login
from syncd.http.transport import RequestSender, StreamedResponse, Transport
from syncd.http.urls import parse_url
from syncd.version import __version__

if TYPE_CHECKING:
    from syncd.http.digest import DigestAuth

__all__ = [
    "DEFAULT_TIMEOUT",
    "ClientCredentials",
    "ConnectionOptions",
    "HttpClient",
    "RedirectError",
    "is_url",
    "strip_url_secrets",
]

_MARKUP = re.compile(r"<(?:style|script|title)\b.*?</(?:style|script|title)>|<[^<>]*>", re.S | re.I)


class RedirectError(ConfigError):
    """A redirect, which could turn an update into a GET or send credentials to another server."""

    code = "http-redirect"


class _Auth(Protocol):
    def send_request(self, request: Request, send: RequestSender) -> StreamedResponse: ...


class HttpClient:
    """A client for one server. A login in `url` is used unless `options` has one."""

    def __init__(self, url: str, options: ConnectionOptions, second_url: str | None = None) -> None:
        parsed_urls = [_split_url(text) for text in (url, second_url) if text]
        logins = {
            (unquote(parts.username), unquote(parts.password or ""))
            for parts in parsed_urls
            if parts.username
        }
        if len(logins) > 1:
            raise ConfigError(
                "the query URL and the update URL contain different credentials",
                code="conflicting-credentials",
                hint="Specify the same credentials in both URLs.",
            )
        user, password = logins.pop() if logins else ("", "")
        self._login = (options.user or user, options.secret or password)
        self.has_login = bool(self._login[0]) and options.auth != "bearer" and not options.oauth2
        self._may_use_digest = self.has_login and options.auth != "basic"
        headers = {
            "User-Agent": f"syncd/{__version__}",
            "Accept": "*/*",
            "Accept-Encoding": "gzip, deflate",
            **options.headers,
        }
        self.redactor = SecretRedactor(
            [
                password,
                self._login[1],
                encode_login(*self._login),
                options.oauth2.client_secret if options.oauth2 else "",
                *(value.rpartition(" ")[2] for value in options.headers.values()),
                *list_secret_values("&".join(parts.query for parts in parsed_urls)),
            ]
        )
        self._auth: _Auth | None = None
        self._close_auth: Callable[[], None] = lambda: None
        if options.oauth2:
            from syncd.http.oauth2 import ClientCredentialsAuth  # Authlib is slow to import.

            # The token endpoint is another server: it gets none of the configured headers.
            token_options = replace(
                options, auth=None, headers={}, oauth2=None, trust_system_cas=True
            )
            token_client = HttpClient(options.oauth2.token_url, token_options)
            auth = ClientCredentialsAuth(options.oauth2, token_client, self.redactor.add_secret)
            self._auth, self._close_auth = auth, auth.close
        elif options.auth == "bearer":
            headers["Authorization"] = f"Bearer {options.secret}"
        elif self._login[0] and options.auth == "digest":
            self._auth = self._create_digest_auth()
        elif self._login[0]:
            headers["Authorization"] = f"Basic {encode_login(*self._login)}"
        for name, value in headers.items():
            if not (re.fullmatch("[!-9;-~]+", name) and value.isascii() and value.isprintable()):
                raise ConfigError(
                    f"the header {name} contains a character that HTTP does not allow",
                    code="invalid-header",
                )
        self._timeout = options.timeout
        self._headers = _normalize_names(headers)
        uses_tls = any(parts.scheme == "https" for parts in parsed_urls)
        self._transport = Transport(_create_tls_context(options, uses_tls), options.timeout)

    def request(
        self,
        method: str,
        url: str,
        body: bytes | Iterable[bytes] = b"",
        headers: Mapping[str, str] | None = None,
        *,
        writes: bool = False,
        allowed_statuses: Collection[int] = (),
    ) -> Response:
        """Send a request and read its response.

        Raises for outages, redirects and refused credentials; other statuses, and those in
        `allowed_statuses`, are the caller's. The whole response must arrive within the timeout.
        """
        max_size = response_limits.MAX_RESPONSE_SIZE
        try:
            response = self._send_request(method, url, body, headers, is_stream=False)
            if response.is_success:
                response.buffer_body(max_size)
                if len(response.content) > max_size:
                    raise TransportError(
                        f"the response is larger than the limit of {max_size >> 20} MiB"
                    )
        except TransportError as error:
            raise self._translate_transport_error(error, url, writes) from None
        if response.status_code not in allowed_statuses:
            self.check_status(response, url, writes)
        return response

    @contextmanager
    def stream(
        self,
        method: str,
        url: str,
        body: bytes | Iterable[bytes] = b"",
        headers: Mapping[str, str] | None = None,
        *,
        allowed_statuses: Collection[int] = (),
    ) -> Iterator[StreamedResponse]:
        """Like `request`, but the caller reads the body, and limits its size.

        The timeout applies to each part of the body: see `Deadline`.
        """
        try:
            with closing(self._send_request(method, url, body, headers, True)) as response:
                if response.status_code not in allowed_statuses:
                    self.check_status(response, url, writes=False)
                yield response
        except TransportError as error:
            raise self._translate_transport_error(error, url, writes=False) from None

    def describe_response(self, response: Response) -> str:
        """Return the status and the body of `response`, truncated and redacted."""
        # The body of a 2xx stream has no size limit, so only its first part is read.
        text = self.redactor.redact_text(response.read_prefix(20_000).decode(errors="replace"))
        text = text.partition("\nSPARQL query:\n")[0]  # Virtuoso appends the whole request.
        if "html" in response.headers.get("Content-Type", ""):
            from html import unescape  # Slow to import.

            text = unescape(_MARKUP.sub(" ", text))
        return f"HTTP {response.status_code} {truncate_text(' '.join(text.split()), 400)}".strip()

    def disconnect(self) -> None:
        """Close the pooled connections. The next request opens a new one."""
        self._transport.disconnect()

    def close(self) -> None:
        """Close all connections."""
        self._transport.close()
        self._close_auth()

    def _send_request(
        self,
        method: str,
        url: str,
        body: bytes | Iterable[bytes],
        headers: Mapping[str, str] | None,
        is_stream: bool,
    ) -> StreamedResponse:
        """Send a request, and repeat it only after a 401, when the server has not executed it."""
        response: StreamedResponse | None = None

        def send(request: Request, authorization: str | None) -> StreamedResponse:
            nonlocal response
            if response and isinstance(body, Iterator):
                return response  # The first attempt consumed the body.
            if authorization:
                request = request._replace(
                    headers={**request.headers, "Authorization": authorization}
                )
            response = self._transport.send_request(request, is_stream)
            return response

        try:
            parsed_url = parse_url(url)
        except ValueError:
            raise _build_url_error(url) from None
        request = Request(method, parsed_url, self._headers | _normalize_names(headers or {}), body)
        response = self._auth.send_request(request, send) if self._auth else send(request, None)
        if response.status_code != 401 or not self._may_use_digest:
            return response
        # Virtuoso names its scheme, or a new nonce, only to a request that has no credentials.
        request.headers.pop("Authorization", None)
        digest = self._create_digest_auth()
        response = digest.send_request(request, send)
        if response.status_code != 401 and digest.has_challenge:
            self._auth = digest
        return response

    def _create_digest_auth(self) -> "DigestAuth":
        from syncd.http.digest import DigestAuth  # httpx is slow to import.

        return DigestAuth(*self._login)

    def check_status(self, response: Response, url: str, writes: bool) -> None:
        """Raise if `response` is a redirect, a denial of access or an outage."""
        if response.is_success:
            return
        status, where = response.status_code, strip_url_secrets(url)
        if 300 <= status < 400:
            target = self.redactor.redact_text(
                strip_url_secrets(response.headers.get("Location", ""))
            )
            hint = "Redirects are never followed; specify the final URL."
            raise RedirectError(f"the server redirects to {target}", where=where, hint=hint)
        if status in (401, 403, 407):
            raise ConfigError(
                f"the server denies access: {self.describe_response(response)}",
                code="access-denied",
                where=where,
                hint="Check the credentials, and that the endpoint is not read-only.",
            )
        if status in (408, 425, 429, 502, 503, 504):
            # A gateway may time out on a request that the store then applies.
            error_type = OutcomeUnknown if writes and status >= 502 else Unavailable
            error: TryLater = error_type(
                f"the server is unavailable: {self.describe_response(response)}",
                code="server-unavailable",
                where=where,
            )
            error.retry_after = _parse_retry_after(response.headers.get("Retry-After", ""))
            raise error

    def _translate_transport_error(
        self, error: TransportError, url: str, writes: bool
    ) -> SyncdError:
        where, cause = (
            strip_url_secrets(url),
            truncate_text(self.redactor.redact_text(str(error)), 400) or type(error).__name__,
        )
        if re.search("CERTIFICATE|WRONG_VERSION_NUMBER|RECORD_LAYER_FAILURE|UNKNOWN_CA", cause):
            hint = "Check the URL's scheme and the tls settings (ca-file, cert-file, key-file)."
            return ConfigError(f"TLS failed: {cause}", code="tls-failed", where=where, hint=hint)
        if isinstance(error, ConnectError):
            hint = "Check that the server is running, then try again."
            return Unavailable(
                f"cannot connect: {cause}", code="connection-failed", where=where, hint=hint
            )
        error_type = OutcomeUnknown if writes else Unavailable
        if isinstance(error, ResponseTimeoutError):
            cause = f"timed out after {self._timeout:g} s"
            return error_type(
                f"no response: {cause}",
                code="response-timeout",
                where=where,
                hint="Try again, or increase timeout.",
            )
        return error_type(
            f"no response: {cause}", code="connection-lost", where=where, hint="Try again."
        )


def _normalize_names(headers: Mapping[str, str]) -> dict[str, str]:
    return {name.title(): value for name, value in headers.items()}


def _split_url(url: str) -> SplitResult:
    try:
        parse_url(url)
    except ValueError:
        raise _build_url_error(url) from None
    return urlsplit(url)


def _build_url_error(url: str) -> ConfigError:
    return ConfigError(
        "the URL is malformed, or has no host or an invalid port",
        code="invalid-url",
        where=strip_url_secrets(url),
        hint="Percent-encode any special character in a password.",
    )


def _create_tls_context(options: ConnectionOptions, uses_tls: bool) -> ssl.SSLContext:
    if not uses_tls:
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading the CAs is slow.
    try:
        context = ssl.create_default_context(cafile=options.ca_file)
        if options.trust_system_cas and options.ca_file:
            context.load_default_certs()
        if options.cert_file:
            context.load_cert_chain(options.cert_file, options.key_file, password="")
    except OSError as error:
        files = ", ".join(filter(None, (options.ca_file, options.cert_file, options.key_file)))
        hint = "They must be readable PEM files, and the key not encrypted."
        raise ConfigError(
            f"cannot load the TLS files: {error}", code="invalid-tls-files", where=files, hint=hint
        ) from None
    return context


def _parse_retry_after(value: str) -> float | None:
    if value.isdecimal():
        return float(value)
    with suppress(ValueError):
        return max(parsedate_to_datetime(value).timestamp() - time.time(), 0)
    return None
