"""The OAuth2 client credentials grant (RFC 6749, section 4.4).

Authlib encodes the token request and interprets the token's lifetime. The request is sent by
syncd's own client, so its limits, TLS settings and redaction apply.
"""

import re
import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Protocol

from authlib.oauth2 import ClientAuth
from authlib.oauth2.rfc6749 import OAuth2Token
from authlib.oauth2.rfc6749.parameters import prepare_token_request

from syncd.background_request import overlap_request
from syncd.errors import ConfigError, Unavailable
from syncd.http.messages import Request, Response
from syncd.http.options import ClientCredentials
from syncd.http.redaction import SecretRedactor, strip_url_secrets
from syncd.http.transport import RequestSender, StreamedResponse

MAX_REFRESH_MARGIN_SECONDS = 60
_TOKEN_PATTERN = re.compile(r"[!-~]+")
_REJECTED_STATUSES = (400, 401, 403)
_HINT = "Check token-url, client-id, the client secret, scope and audience."


class TokenClient(Protocol):
    """The part of `HttpClient` that a token request uses."""

    redactor: SecretRedactor

    def request(
        self,
        method: str,
        url: str,
        body: bytes,
        headers: Mapping[str, str],
        *,
        allowed_statuses: Collection[int],
    ) -> Response:
        """Send a request and return its response."""

    def describe_response(self, response: Response) -> str:
        """Return the status and the redacted body of `response`."""

    def close(self) -> None:
        """Close all connections."""


class ClientCredentialsAuth:
    """Sends a bearer token, and replaces it shortly before it expires or after a 401.

    `on_secret` receives each new token before it is used. Safe to share between threads.
    """

    def __init__(
        self,
        credentials: ClientCredentials,
        client: TokenClient,
        on_secret: Callable[[str], None],
    ) -> None:
        self._credentials = credentials
        self._on_secret = on_secret
        self._client = client
        self._client.redactor.add_secret(credentials.client_secret)
        self._auth_methods = ["client_secret_basic", "client_secret_post"]
        self._lock = threading.Lock()
        self._token: str | None = None
        self._refresh_time = 0.0

    def send_request(self, request: Request, send: RequestSender) -> StreamedResponse:
        """Send `request` with the current token, and once more with a new one after a 401."""
        token = self._get_token()
        response = send(request, f"Bearer {token}")
        if response.status_code != 401:
            return response
        return send(request, f"Bearer {self._get_token(rejected_token=token)}")

    def close(self) -> None:
        """Close the connections to the token endpoint."""
        self._client.close()

    def _get_token(self, rejected_token: str | None = None) -> str:
        with self._lock:
            if self._token in (None, rejected_token) or time.time() >= self._refresh_time:
                # Work that overlaps the store's request must not start under this lock.
                self._store_token(overlap_request(self._request_token, on_sent=lambda: None))
            assert self._token
            return self._token

    def _request_token(self) -> Response:
        """Try each client authentication method, since a server may accept only one."""
        errors = []
        location = strip_url_secrets(self._credentials.token_url)
        for auth_method in self._auth_methods:
            response = self._send_token_request(auth_method)
            if response.is_success:
                self._auth_methods = [auth_method]
                return response
            errors.append(self._client.describe_response(response))
            if response.status_code >= 500:
                raise Unavailable(
                    f"the token endpoint failed: {errors[-1]}",
                    code="server-unavailable",
                    where=location,
                )
            if response.status_code not in _REJECTED_STATUSES:
                break
        raise ConfigError(
            f"the token endpoint rejected client-id {self._credentials.client_id!r}: "
            + "; ".join(dict.fromkeys(errors)),
            code="token-request-rejected",
            where=location,
            hint=_HINT,
        )

    def _send_token_request(self, auth_method: str) -> Response:
        credentials = self._credentials
        body = prepare_token_request(
            "client_credentials", scope=credentials.scope, audience=credentials.audience
        )
        client_auth = ClientAuth(credentials.client_id, credentials.client_secret, auth_method)
        form_headers = {
            "Accept": "application/json",
            "Content-Type": "application/x-www-form-urlencoded",
        }
        url, headers, body = client_auth.prepare("POST", credentials.token_url, form_headers, body)
        self._client.redactor.add_secret(headers.get("Authorization", "").removeprefix("Basic "))
        return self._client.request(
            "POST", url, body.encode(), headers, allowed_statuses=_REJECTED_STATUSES
        )

    def _store_token(self, response: Response) -> None:
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            token = OAuth2Token(response.parse_json())
            is_bearer = token.get("token_type", "bearer").lower() == "bearer"
            if is_bearer and _TOKEN_PATTERN.fullmatch(token["access_token"]):
                expiry_time = float(token.get("expires_at") or "inf")
                margin = min((expiry_time - time.time()) / 2, MAX_REFRESH_MARGIN_SECONDS)
                self._on_secret(token["access_token"])
                self._token, self._refresh_time = token["access_token"], expiry_time - margin
                return
        # The body is not quoted, since it may hold a token.
        raise ConfigError(
            "the token endpoint's response is not JSON with a bearer access_token",
            code="invalid-token-response",
            where=strip_url_secrets(self._credentials.token_url),
            hint=_HINT,
        )
