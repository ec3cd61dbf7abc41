"""Validates the connection arguments of `RDFChangesSparql`."""

import os
from collections.abc import Mapping
from typing import Any

from syncd.errors import ConfigError
from syncd.http.options import DEFAULT_TIMEOUT, ClientCredentials, ConnectionOptions

_TLS_KEYS = {"ca_file", "cert_file", "key_file"}
_OAUTH2_KEYS = {"token_url", "client_id", "client_secret"}


def build_connection_options(
    auth: tuple[str, str] | Mapping[str, str] | None,
    tls: Mapping[str, str | os.PathLike[str]] | None,
    headers: Mapping[str, str] | None,
    timeout: float | None,
) -> ConnectionOptions:
    """Return the options for these arguments, whose keys may have hyphens or underscores."""
    tls_files = {key: os.fspath(path) for key, path in _normalize_keys("tls", tls).items()}
    if tls_files.keys() - _TLS_KEYS or ("key_file" in tls_files and "cert_file" not in tls_files):
        raise _build_argument_error(
            f"tls has the keys {sorted(tls_files)}; expected ca_file, cert_file, or cert_file "
            "with key_file"
        )
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise _build_argument_error(f"timeout is {timeout!r}; expected a positive number")
    if isinstance(auth, tuple) and len(auth) == 2:
        auth = {"user": auth[0], "password": auth[1]}
    fields: dict[str, Any] = {**tls_files, **_parse_auth(_normalize_keys("auth", auth))}
    return ConnectionOptions(headers=headers or {}, timeout=timeout or DEFAULT_TIMEOUT, **fields)


def _parse_auth(fields: dict[str, Any]) -> dict[str, Any]:
    auth_type, keys = fields.pop("type", None), fields.keys()
    if not keys and auth_type is None:
        return {}
    if keys == {"user", "password"} and auth_type in (None, "basic", "digest"):
        return {"auth": auth_type, "user": fields["user"], "secret": fields["password"]}
    if keys == {"token"} and auth_type in (None, "bearer"):
        return {"auth": "bearer", "secret": fields["token"]}
    if keys - {"scope", "audience"} == _OAUTH2_KEYS and auth_type in (None, "oauth2"):
        return {"oauth2": ClientCredentials(**fields)}
    raise _build_argument_error(
        f"auth has the type {auth_type!r} and the keys {sorted(keys)}; expected user and "
        "password, or token, or token_url, client_id and client_secret"
    )


def _normalize_keys(name: str, argument: object) -> dict[str, Any]:
    if argument is None:
        return {}
    if not isinstance(argument, Mapping):
        raise _build_argument_error(f"{name} is a {type(argument).__name__}; expected a mapping")
    return {key.replace("-", "_"): value for key, value in argument.items()}


def _build_argument_error(message: str) -> ConfigError:
    return ConfigError(message, code="invalid-connection-argument")
