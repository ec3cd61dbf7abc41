"""Parses an HTTP URL into the parts that a request uses."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, urljoin, urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}
_MAX_URL_LENGTH = 2**16
_UNESCAPED_CHARACTERS = "!$%&'()*+,/:;=?@[\\]^|"


class Origin(NamedTuple):
    """A scheme, an ASCII host and a port. Its text omits a default port."""

    scheme: str
    host: str
    port: int

    @property
    def authority(self) -> str:
        """The value of the Host header."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}"


class Url(NamedTuple):
    """A normalised URL without a login or a fragment."""

    origin: Origin
    target: str
    """The path and the query, percent-encoded."""

    def __str__(self) -> str:
        return f"{self.origin}{self.target}"


@lru_cache(maxsize=64)
def parse_url(url: str) -> Url:
    """Parse `url`. Raises `ValueError` unless it is an HTTP(S) URL with a valid host and port."""
    if len(url) > _MAX_URL_LENGTH or re.search("[\0-\x1f\x7f]", url):
        raise ValueError("the URL is too long, or contains a control character")
    parts = urlsplit(url)
    path = parts.path or "/"
    if "/." in path:
        path = urljoin("http://host", f"/.{path}").removeprefix("http://host")
    target = quote(path, _UNESCAPED_CHARACTERS)
    if parts.query:
        target += "?" + quote(parts.query, _UNESCAPED_CHARACTERS + "`{}")
    return Url(_parse_origin(parts.scheme, parts.netloc), target)


@lru_cache(maxsize=64)
def _parse_origin(scheme: str, netloc: str) -> Origin:
    parts = urlsplit(f"//{netloc}")
    host = parts.hostname or ""
    if not host.isascii():
        import idna  # The standard library's codec maps some names to another host.

        host = idna.encode(host).decode()
    is_valid_host = re.fullmatch(r"(?:[\w~-]{1,63}(?:\.|$))+|[\da-f.]*:[\w:.%]+", host)
    if scheme not in _DEFAULT_PORTS or not is_valid_host or parts.port == 0:
        raise ValueError("the URL has an invalid scheme, host or port")
    return Origin(scheme, host, parts.port or _DEFAULT_PORTS[scheme])
