"""Opens a socket to an origin, directly or through the proxy that the environment names."""

import os
import socket
import ssl
from base64 import b64encode
from contextlib import closing
from http.client import HTTPException
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from syncd.errors import ConfigError
from syncd.http.messages import ConnectError
from syncd.http.urls import Origin, parse_url


class Proxy(NamedTuple):
    """A forward proxy, and the headers that authenticate to it."""

    origin: Origin
    headers: dict[str, str]
    tls_context: ssl.SSLContext | None
    """Of an HTTPS proxy. The server's CA file and client certificate do not apply to it."""


def encode_login(user: str, password: str) -> str:
    """Return the credentials of Basic authentication."""
    return b64encode(f"{user}:{password}".encode()).decode()


def find_proxy(origin: Origin) -> Proxy | None:
    """Return the proxy for `origin`, from HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY."""
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    from urllib.request import getproxies, proxy_bypass  # Slow to import.

    proxies = getproxies()
    scheme = origin.scheme if origin.scheme in proxies else "all"
    url = proxies.get(scheme)
    if not url or proxy_bypass(origin.host) or proxy_bypass(f"{origin.host}:{origin.port}"):
        return None
    # `proxy_bypass` ignores a URL, a bracketed IPv6 address, and "*" in a list.
    names = {origin.authority, origin._replace(port=0).authority.removesuffix(":0")}
    names |= {"*", *(f"{origin.scheme}://{name}" for name in names)}
    if any(entry.strip(" /").lower() in names for entry in proxies.get("no", "").split(",")):
        return None
    url = url if "://" in url else f"http://{url}"
    try:
        proxy_origin, parts = parse_url(url).origin, urlsplit(url)
    except ValueError:
        raise ConfigError(
            f"{scheme.upper()}_PROXY is not an HTTP or HTTPS URL with a valid host and port",
            code="invalid-url",
            hint="Correct the variable, or add the server's host to NO_PROXY.",
        ) from None
    headers = {}
    if parts.username:
        login = encode_login(unquote(parts.username), unquote(parts.password or ""))
        headers["Proxy-Authorization"] = f"Basic {login}"
    tls_context = ssl.create_default_context() if proxy_origin.scheme == "https" else None
    return Proxy(proxy_origin, headers, tls_context)


def open_socket(
    origin: Origin, proxy: Proxy | None, tls_context: ssl.SSLContext, timeout: float
) -> socket.socket:
    """Connect to `origin` or, for plain HTTP with a `proxy`, to that. Raises `ConnectError`."""
    if proxy and origin.scheme == "https":
        return _open_tunnel(origin, proxy, tls_context, timeout)
    if proxy:
        return open_socket(proxy.origin, None, proxy.tls_context or tls_context, timeout)
    try:
        connection = socket.create_connection((origin.host, origin.port), timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if origin.scheme == "http":
            return connection
        with closing(connection):  # The TLS socket takes over the file descriptor.
            return tls_context.wrap_socket(connection, server_hostname=origin.host.rstrip("."))
    except OSError as error:
        raise ConnectError(str(error)) from None


def _open_tunnel(
    origin: Origin, proxy: Proxy, tls_context: ssl.SSLContext, timeout: float
) -> socket.socket:
    # Slow to import. The standard library cannot nest TLS, which an HTTPS proxy requires.
    from urllib3.connection import HTTPSConnection, ProxyConfig
    from urllib3.exceptions import HTTPError

    connection = HTTPSConnection(
        proxy.origin.host,
        proxy.origin.port,
        timeout=timeout,
        ssl_context=tls_context,
        proxy_config=ProxyConfig(proxy.tls_context, False, None, None),
    )
    connection.set_tunnel(origin.host, origin.port, dict(proxy.headers), proxy.origin.scheme)
    try:
        connection.connect()
    except (OSError, HTTPError, HTTPException) as error:
        connection.close()
        raise ConnectError(f"{error} (through the proxy {proxy.origin})") from None
    tunnel: socket.socket = connection.sock
    return tunnel
