"""The settings of a connection: authentication, headers, TLS and timeout."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

DEFAULT_TIMEOUT = 300.0


def is_url(location: str) -> bool:
    """Return whether `location` is an HTTP or HTTPS URL."""
    return location.lower().startswith(("http://", "https://"))


@dataclass(frozen=True)
class ClientCredentials:
    """The parameters of an OAuth2 client credentials grant."""

    token_url: str = field(repr=False)
    client_id: str
    client_secret: str = field(repr=False)
    scope: str | None = None
    audience: str | None = None


@dataclass(frozen=True)
class ConnectionOptions:
    """The settings for connections to one server."""

    auth: Literal["basic", "digest", "bearer"] | None = None
    """With a user and no `auth`, Basic is used unless the server rejects it and requests Digest."""
    user: str = ""
    secret: str = field(default="", repr=False)
    """The password or the token."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    timeout: float = DEFAULT_TIMEOUT
    oauth2: ClientCredentials | None = None
    trust_system_cas: bool = False
    """Trust the system's CAs in addition to `ca_file`."""
