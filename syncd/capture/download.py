"""GET requests that follow redirects, and send credentials only to the configured origin."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from urllib.parse import unquote, urljoin

from syncd.errors import ConfigError, Unavailable
from syncd.filesystem.compression import strip_compression_suffix
from syncd.formats.rdf.file_types import get_syntax
from syncd.http.client import ConnectionOptions, HttpClient, is_url, strip_url_secrets
from syncd.http.transport import StreamedResponse
from syncd.http.urls import parse_url

MAX_REDIRECTS = 10
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)


@contextmanager
def open_url(
    url: str, options: ConnectionOptions, build_headers: Callable[[str], Mapping[str, str]]
) -> Iterator[StreamedResponse]:
    """Yield the final response, with status 200 or 304. `build_headers` gets each hop's URL."""
    with closing(HttpClient(url, options)) as own_client:
        origin, current_url = parse_url(url).origin, url
        anonymous = ConnectionOptions(
            ca_file=options.ca_file, timeout=options.timeout, trust_system_cas=True
        )
        for _ in range(MAX_REDIRECTS + 1):
            is_own_origin = parse_url(current_url).origin == origin
            client = own_client if is_own_origin else HttpClient(current_url, anonymous)
            headers, statuses = build_headers(current_url), (*_REDIRECT_STATUSES, 304)
            try:
                with client.stream(
                    "GET", current_url, headers=headers, allowed_statuses=statuses
                ) as response:
                    if response.status_code in (200, 304):
                        yield response
                        return
                    if response.status_code not in statuses or "Location" not in response.headers:
                        cause = own_client.redactor.redact_text(client.describe_response(response))
                        raise _build_status_error(response.status_code, cause, url)
                    current_url = _resolve_redirect(current_url, response.headers["Location"])
            finally:
                if not is_own_origin:
                    client.close()
    raise _build_redirect_error(f"the download exceeds the limit of {MAX_REDIRECTS} redirects", url)


def _resolve_redirect(url: str, location: str) -> str:
    try:
        target = urljoin(url, location)
        target = str(parse_url(target)) if is_url(target) else target
    except ValueError:
        raise _build_redirect_error(
            f"the server redirects to an invalid URL: its Location header of {len(location):,} "
            "characters cannot be parsed",
            url,
        ) from None
    is_downgrade = parse_url(url).origin.scheme == "https" and target.startswith("http:")
    if is_downgrade or not is_url(target):
        cause = f"the server redirects to {strip_url_secrets(target)}, which is not HTTPS"
        raise _build_redirect_error(cause, url)
    return target


def _build_redirect_error(cause: str, url: str) -> ConfigError:
    return ConfigError(
        cause,
        code="download-redirect-refused",
        where=strip_url_secrets(url),
        hint="Specify the final URL.",
    )


def _build_status_error(status: int, cause: str, url: str) -> ConfigError | Unavailable:
    message, location = f"the download failed: {cause}", strip_url_secrets(url)
    if 400 <= status < 500:
        return ConfigError(
            message, code="source-url-not-found", where=location, hint="Check the URL."
        )
    return Unavailable(message, code="download-failed", where=location, hint="Try again.")


def get_url_suffix(url: str) -> str:
    """Return the RDF suffix of the path of `url`, such as ".ttl" for dump.ttl.gz, or ""."""
    return get_name_suffix(unquote(strip_url_secrets(url).partition("://")[2].partition("/")[2]))


def get_name_suffix(name: str) -> str:
    """Return the RDF suffix of the file `name`, which may be compressed, or ""."""
    name = strip_compression_suffix(name.lower())
    return os.path.splitext(name)[1] if get_syntax(name) else ""
