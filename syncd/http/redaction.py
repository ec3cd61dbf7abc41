"""Removes secrets from URLs and from the text of responses."""

import json
import re
from collections import deque
from collections.abc import Iterable
from urllib.parse import quote, quote_plus, unquote_plus

_REDACTED = "***"
_MAX_RECENT_SECRETS = 1000
_SECRET_PARAMETER = re.compile(
    r"token|key|secret|pass|pwd|auth|sig|credential|jwt|session|\bcode", re.I
)
_HOST_PATH_QUERY = re.compile(r"(?:[^/?#]*@)?(?:[^/?#:@]*|\[[\w:]*\])(?::\d+)?/[^?#]*[?#]")


class SecretRedactor:
    """Replaces known secrets in text, in each encoding in which a server may quote them."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = set(secrets)
        self._recent_secrets: deque[str] = deque(maxlen=_MAX_RECENT_SECRETS)

    def add_secret(self, secret: str) -> None:
        """Redact `secret` too, until _MAX_RECENT_SECRETS newer ones are added."""
        if secret not in self._recent_secrets:
            self._recent_secrets.append(secret)

    def redact_text(self, text: str) -> str:
        """Return `text` with `***` in place of each secret."""
        encoded_secrets = {
            encoded
            for secret in (*self._secrets, *self._recent_secrets)
            for encoded in _encode_secret(secret)
            if len(encoded) > 2
        }
        for secret in sorted(encoded_secrets, key=len, reverse=True):
            text = text.replace(secret, _REDACTED)
        return text


def strip_url_secrets(url: str) -> str:
    """Return `url` without its login, query and fragment."""
    scheme = re.match(r"(?:\w+://)?", url)
    assert scheme
    rest = url[scheme.end() :]
    # A password that is not percent-encoded may hold any of "/?#@", and a query may hold "@".
    if query := _HOST_PATH_QUERY.match(rest):
        rest = rest[: query.end() - 1]
    return scheme[0] + re.split("[?#&]", re.split("(?<!/)@", rest)[-1])[0]


def redact_url(url: str) -> str:
    """Return `url` without its login and fragment, and with `***` for each secret parameter."""
    query = "&".join(map(_redact_parameter, _split_query(url)))
    return strip_url_secrets(url) + (f"?{query}" if query else "")


def get_public_parameters(url: str) -> list[str]:
    """Return the `name=value` parameters of `url` that are not secret, sorted."""
    return sorted(text for text in _split_query(url) if _redact_parameter(text) == text)


def list_secret_values(query: str) -> list[str]:
    """Return the encoded and decoded values of the secret parameters in a URL's `query`."""
    parameters = (parameter.partition("=") for parameter in query.split("&"))
    values = [value for name, _, value in parameters if _SECRET_PARAMETER.search(name)]
    return [*values, *map(unquote_plus, values)]


def _encode_secret(secret: str) -> list[str]:
    from html import escape  # Slow to import.

    in_json = json.dumps(secret)[1:-1]
    in_url = [quote(secret, safe=""), quote_plus(secret)]
    return [secret, *in_url, in_json, in_json.replace("/", "\\/"), escape(secret)]


def _split_query(url: str) -> list[str]:
    prefix, _, query = url.partition("#")[0].partition("?")
    # An unescaped password may contain "?", which then precedes the host.
    has_host = prefix.endswith(strip_url_secrets(url).rpartition("://")[2])
    return [text for text in query.split("&") if text] if has_host else []


def _redact_parameter(parameter: str) -> str:
    name, separator, value = parameter.partition("=")
    if not separator:
        return _REDACTED
    # A value may be a URL with a login, or contain parameters of its own.
    value = unquote_plus(value)
    names = f"{unquote_plus(name)} {value.rpartition('=')[0]}"
    return f"{name}={_REDACTED}" if _SECRET_PARAMETER.search(names) or "@" in value else parameter
