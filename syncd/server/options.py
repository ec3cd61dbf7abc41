"""The options of the server, and the rules that refuse an unsafe combination."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal

from syncd.errors import ConfigError

DEFAULT_PORT = 1066
DEFAULT_MAX_PATCH_SIZE = 2**30
MIN_TOKEN_LENGTH = 16


@dataclass(frozen=True)
class ServerOptions:
    """What to serve, on which address, and to whom."""

    directory: str
    host: str = "127.0.0.1"
    port: int = DEFAULT_PORT
    token: str | None = field(default=None, repr=False)
    read_token: str | None = field(default=None, repr=False)
    cert_file: str | None = None
    key_file: str | None = None
    allow_plaintext: bool = False
    allow_anonymous: Literal["read", "write"] | None = None
    allow_hosts: tuple[str, ...] = ()
    max_patch_size: int = DEFAULT_MAX_PATCH_SIZE
    retention: timedelta | None = None

    @property
    def has_token(self) -> bool:
        """Whether a write token or a read token is set."""
        return self.token is not None or self.read_token is not None

    def check_security(self, is_loopback: bool) -> None:
        """Raise `ConfigError` if the options would expose a log or a token by accident."""
        for name, token in (("token", self.token), ("read-token", self.read_token)):
            if token is not None and not (
                len(token) >= MIN_TOKEN_LENGTH and token.isascii() and token.isprintable()
            ):
                raise ConfigError(
                    f"{name} must have at least {MIN_TOKEN_LENGTH} printable ASCII characters",
                    code="serve-token-invalid",
                    hint="Generate one: openssl rand -hex 32",
                )
        if self.token is not None and self.token == self.read_token:
            raise ConfigError(
                "read-token equals token, so it would grant write access",
                code="serve-token-invalid",
                hint="Generate another one: openssl rand -hex 32",
            )
        if is_loopback:
            return
        if not (self.has_token or self.allow_anonymous):
            raise ConfigError(
                f"listen is {self.host}, which other hosts can reach, and no token is set",
                code="serve-token-required",
                hint="Set token-file. For clients that cannot send a token, set allow-anonymous "
                "to read or write.",
            )
        if self.has_token and not (self.cert_file or self.allow_plaintext):
            raise ConfigError(
                f"listen is {self.host}, and without TLS tokens would be sent in plaintext",
                code="serve-tls-required",
                hint="Set cert-file and key-file, or allow-plaintext on a trusted network.",
            )
