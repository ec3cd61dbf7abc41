"""Creates the store for a target: a URL, a directory or a `SPARQLWrapper`."""

import os
import re
from typing import Any, cast
from urllib.parse import urlencode

from syncd.errors import ConfigError
from syncd.http.options import DEFAULT_TIMEOUT, ConnectionOptions, is_url
from syncd.http.redaction import strip_url_secrets
from syncd.stores.base import Store

_MISTYPED_URL = re.compile(
    r"[^/]*:(?:\d+(?:/|$)|/)|https?\W|[^/]*:[^/]*@|(?:localhost|[\d.]{7,}|[\w-]+(?:\.[\w-]+)+)/.*"
    r"(?:sparql|query|update|repositories)|(?:localhost|\d+(?:\.\d+){3})(?:/|$)",
    re.I,
)


def open_store(
    location: str | os.PathLike[str],
    options: ConnectionOptions | None = None,
    *,
    query_url: str | None = None,
    dialect: str | None = None,
    create: bool = True,
) -> Store:
    """Return the store at a URL or in a directory. No I/O occurs until its first use."""
    location = os.fspath(location)
    if is_url(location):  # Both stores are slow to import, and one of them suffices.
        from syncd.stores.remote import RemoteStore

        return RemoteStore(location, options, query_url=query_url, dialect=dialect)
    check_directory_name(location)
    from syncd.stores.embedded import EmbeddedStore

    return EmbeddedStore(location, create=create)


def check_directory_name(location: str) -> None:
    """Raise `ConfigError` if `location` is empty or resembles a mistyped URL."""
    if _MISTYPED_URL.match(location) or not location:
        redacted_location = strip_url_secrets(location)
        url = re.sub(r"^(?:h[a-z]*p(s?)\W+|\w+://)?", r"http\1://", redacted_location, count=1)
        raise ConfigError(
            f"{redacted_location!r} is neither a URL nor an unambiguous directory path",
            code="invalid-target",
            hint=f"For an endpoint write {url}; for a directory, ./{redacted_location}",
        )


def resolve_store(target: Any) -> Store:
    """Return the store for `target`, which is a location, a `SPARQLWrapper` or a `Store`."""
    if isinstance(target, str | os.PathLike):
        return open_store(target)
    if not hasattr(target, "updateEndpoint"):
        return cast(Store, target)
    from syncd.stores.remote import RemoteStore

    update_url, query_url, options = read_sparqlwrapper(target)
    return RemoteStore(update_url, options, query_url=query_url)


def read_sparqlwrapper(wrapper: Any) -> tuple[str, str | None, ConnectionOptions]:
    """Return the update URL, the query URL if it differs, and the options of a `SPARQLWrapper`.

    Its own transport is not used, because it turns a redirected update into a GET.
    """
    options = ConnectionOptions(
        auth=("digest" if wrapper.http_auth == "DIGEST" else "basic") if wrapper.user else None,
        user=wrapper.user or "",
        secret=wrapper.passwd or "",
        headers=dict(wrapper.customHttpHeaders),
        timeout=wrapper.timeout or DEFAULT_TIMEOUT,
    )

    def append_parameters(url: str) -> str:
        if not wrapper.parameters:
            return url
        return f"{url}{'&' if '?' in url else '?'}{urlencode(wrapper.parameters, doseq=True)}"

    update_url, query_url = map(append_parameters, (wrapper.updateEndpoint, wrapper.endpoint))
    return update_url, query_url if query_url != update_url else None, options
