"""The settings of a connection to a server: credentials, TLS and headers."""

import os
from pathlib import Path
from typing import Annotated, Literal

from syncd.config.field_types import Duration, FilePath, OneOrMore, Secret, Url
from syncd.config.sections import Section
from syncd.errors import ConfigError
from syncd.http.options import DEFAULT_TIMEOUT, ClientCredentials, ConnectionOptions


class AuthSettings(Section):
    """The `auth` section of a source or target."""

    type: Literal["basic", "digest", "bearer", "oauth2"] | None = None
    user: str = ""
    password: Secret | None = None
    password_file: FilePath | None = None
    token: Secret | None = None
    token_file: FilePath | None = None
    token_url: Url | None = None
    client_id: str = ""
    client_secret: Secret | None = None
    client_secret_file: FilePath | None = None
    scope: Annotated[list[str], OneOrMore] | None = None
    audience: str | None = None

    def _validate_keys(self) -> None:
        password_count = (self.password is not None) + bool(self.password_file)
        token_count = (self.token is not None) + bool(self.token_file)
        client_secret_count = bool(self.client_secret) + bool(self.client_secret_file)
        required = (self.token_url, self.client_id, client_secret_count)
        if self.type == "oauth2" or any(required) or self.scope or self.audience:
            if not all(required) or client_secret_count > 1:
                raise ValueError(
                    "needs token-url, client-id and one of client-secret and client-secret-file "
                    "for OAuth2"
                )
            if password_count or token_count or self.user or self.type not in (None, "oauth2"):
                raise ValueError("accepts only one of user, token and the OAuth2 keys")
            return
        is_login = (password_count, token_count) == (1, 0) and self.user and self.type != "bearer"
        is_bearer = (
            (password_count, token_count) == (0, 1)
            and not self.user
            and self.type in (None, "bearer")
        )
        if not (is_login or is_bearer):
            raise ValueError(
                "needs user with one of password and password-file, or one of token and token-file"
            )

    def read_secret(self) -> str:
        """Return the password, token or client secret, from its file if it has one."""
        if secret := self.password or self.token or self.client_secret:
            return secret.value
        path = self.password_file or self.token_file or self.client_secret_file
        try:
            text = Path(path).read_text("utf-8-sig") if path else ""
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
            hint = "It must be a text file that this user can read."
            location = str(path)
            if not os.path.lexists(location):  # The value may be the secret itself.
                location = "password-file" if self.password_file else "client-secret-file"
                location = "token-file" if self.token_file else location
                hint = "Specify the path of a file that contains the secret, not the secret itself."
            raise ConfigError(
                f"cannot read the secret: {cause}",
                code="secret-file-invalid",
                where=location,
                hint=hint,
            ) from None
        lines = [line for line in text.split("\n") if line.strip()]
        if path and len(lines) != 1:
            hint = "It must contain only the secret, on one line."
            problem = "has several lines" if lines else "is empty"
            raise ConfigError(
                f"the secret's file {problem}",
                code="secret-file-invalid",
                where=str(path),
                hint=hint,
            )
        # Spaces may be part of a password, but never of a token.
        return "".join(lines) if self.password_file else "".join(lines).strip()

    def get_client_credentials(self) -> ClientCredentials | None:
        """Return the OAuth2 parameters, if `token_url` is set."""
        if not self.token_url:
            return None
        scope = " ".join(self.scope or ()) or None
        return ClientCredentials(
            self.token_url, self.client_id, self.read_secret(), scope, self.audience
        )


class TlsSettings(Section):
    """The `tls` section of a source or target."""

    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None

    def _validate_keys(self) -> None:
        if self.key_file and not self.cert_file:
            raise ValueError("key-file requires cert-file, which is not set")


class RemoteSettings(Section):
    """The keys that a source and a target share."""

    auth: AuthSettings | None = None
    tls: TlsSettings | None = None
    headers: dict[str, Secret] | None = None
    timeout: Duration = DEFAULT_TIMEOUT

    def build_connection_options(self) -> ConnectionOptions:
        """Return the options for an HTTP client. It reads any secret file."""
        auth, tls = self.auth, self.tls
        oauth2 = auth.get_client_credentials() if auth else None
        auth_type = None if auth is None else auth.type if auth.user else "bearer"
        assert auth_type != "oauth2"  # That type has no user.
        return ConnectionOptions(
            auth=auth_type,
            user=auth.user if auth else "",
            secret=auth.read_secret() if auth and not oauth2 else "",
            headers={name: value.value for name, value in (self.headers or {}).items()},
            ca_file=tls.ca_file if tls else None,
            cert_file=tls.cert_file if tls else None,
            key_file=tls.key_file if tls else None,
            timeout=self.timeout,
            oauth2=oauth2,
        )
