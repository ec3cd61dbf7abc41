"""Decides what a request may do, from its token and from the headers that browsers add."""

import base64
import hmac
import ipaddress
import socket
from contextlib import suppress
from enum import IntEnum

from starlette.datastructures import Headers
from starlette.requests import Request

from syncd.errors import truncate_text
from syncd.server.errors import RequestError
from syncd.server.options import ServerOptions


class Permission(IntEnum):
    """Each level includes the lower ones."""

    NONE = 0
    READ = 1
    WRITE = 2


class AccessPolicy:
    """The access rules for `options`, which have passed `check_security`."""

    def __init__(self, options: ServerOptions) -> None:
        tokens = ((options.token, Permission.WRITE), (options.read_token, Permission.READ))
        self._tokens = [(token.encode(), permission) for token, permission in tokens if token]
        self._anonymous = Permission.NONE if self._tokens else Permission.WRITE
        if options.allow_anonymous:
            self._anonymous = Permission[options.allow_anonymous.upper()]
        self._has_tls = bool(options.cert_file)
        hosts = (options.host, socket.gethostname(), *options.allow_hosts)
        self._hosts = {_parse_host_name(host) for host in hosts}

    def get_permission(self, headers: Headers) -> Permission:
        """Return the request's permission. Raises for a web page and for an invalid token."""
        if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
            raise RequestError(
                403,
                "browser-request",
                "requests from web pages are refused (Origin or Sec-Fetch-Site header)",
            )
        if self._tokens and (authorization := headers.get("authorization")):
            presented_token = _parse_token(authorization)
            for token, permission in self._tokens:
                if hmac.compare_digest(token, presented_token):
                    return max(permission, self._anonymous)
            raise RequestError(401, "token-invalid", "the token is not valid")
        host = _parse_host_name(headers.get("host", ""))
        if self._anonymous and not self._is_trusted_host(host):
            raise RequestError(
                403,
                "host-not-allowed",
                f"the Host header is {truncate_text(host)!r}; add that name to the server's "
                "allow-hosts setting (--allow-host)",
            )
        return self._anonymous

    def _is_trusted_host(self, host: str) -> bool:
        """By DNS rebinding a page can reach the server, but only under a public name of its own."""
        if self._has_tls or host in self._hosts or "." not in host or host.endswith(".localhost"):
            return True
        with suppress(ValueError):
            return bool(ipaddress.ip_address(host))
        return False


def require_permission(request: Request, required: Permission) -> None:
    """Raise unless the access middleware has granted `required` to `request`."""
    granted = request.scope["permission"]
    if granted >= required:
        return
    if granted and "authorization" in request.headers:
        raise RequestError(403, "read-only", "this operation needs write access")
    message = f"this operation needs a token with {required.name.lower()} access"
    raise RequestError(401, "token-required", message)


def _parse_host_name(host: str) -> str:
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return name.lower()


def _parse_token(authorization: str) -> bytes:
    """Return a bearer token, or the password of Basic credentials."""
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    return credentials.strip().encode() if scheme.lower() == "bearer" else b""
