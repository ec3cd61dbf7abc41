"""Digest authentication (RFC 7616). httpx computes the credentials, and sends nothing."""

from contextlib import suppress

import httpx

from syncd.http.messages import Request
from syncd.http.transport import RequestSender, StreamedResponse


class DigestAuth:
    """Answers a server's challenge, and reuses its nonce for later requests."""

    def __init__(self, user: str, password: str) -> None:
        self._digest = httpx.DigestAuth(user, password)
        self.has_challenge = False

    def send_request(self, request: Request, send: RequestSender) -> StreamedResponse:
        """Send `request`, and once more if the response is a challenge."""
        flow = self._digest.auth_flow(httpx.Request(request.method, str(request.url)))
        signed_request = next(flow)
        response = send(request, signed_request.headers.get("Authorization"))
        if response.status_code != 401:
            return response
        name = "WWW-Authenticate"
        challenges = [(name, value) for value in response.headers.get_all(name)]
        authorization = None
        # httpx raises each of these for a challenge that it cannot answer.
        with suppress(StopIteration, httpx.ProtocolError, LookupError, ValueError, RuntimeError):
            challenge = httpx.Response(401, headers=challenges, request=signed_request)
            authorization = flow.send(challenge).headers["Authorization"]
            self.has_challenge = True
        return send(request, authorization) if authorization else response
