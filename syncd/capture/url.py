"""Captures an RDF document at a URL."""

import os
import re
import time
from contextlib import suppress
from email.message import Message
from email.utils import parsedate_to_datetime
from hashlib import sha256
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from syncd.capture.base import CaptureContext
from syncd.capture.dataset import DatasetCapturer, DatasetOptions, DatasetState
from syncd.capture.download import get_name_suffix, get_url_suffix, open_url
from syncd.capture.file import read_document
from syncd.errors import ConfigError, DataError, SyncdError, Unavailable
from syncd.filesystem.compression import open_file, translate_read_errors
from syncd.formats.rdf.file_types import get_content_name, get_syntax, is_rdf_document
from syncd.formats.signatures import detect_compression
from syncd.http.client import ConnectionOptions, strip_url_secrets
from syncd.http.transport import StreamedResponse
from syncd.http.urls import parse_url
from syncd.sources.documents import DocumentReader

MAX_DOWNLOAD_SIZE = 256 * 2**30
_HEAD_SIZE = 2**16

_SUFFIXES_BY_MEDIA_TYPE = {
    "application/n-quads": ".nq",
    "application/trig": ".trig",
    "application/n-triples": ".nt",
    "text/turtle": ".ttl",
    "application/rdf+xml": ".rdf",
    "application/ld+json": ".jsonld",
    "application/x-turtle": ".ttl",
    "application/x-trig": ".trig",
    "text/x-nquads": ".nq",
    "text/n3": ".n3",
}
# Formats with named graphs come first, since a server may omit those graphs in the others.
_ACCEPT = (
    "application/n-quads, application/trig;q=0.95, application/n-triples;q=0.9, text/turtle;q=0.9, "
    "application/rdf+xml;q=0.8, application/ld+json;q=0.7, */*;q=0.1"
)
_HTML_START = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s|<\?xml[^>]*>|<!--.*?-->)*+<(?:!doctype\s+html|html|head|body)[\s>]",
    re.I | re.S,
)


class _Download(NamedTuple):
    response: StreamedResponse
    digest: str
    """Empty for status 304."""


class UrlCapturer(DatasetCapturer):
    """Downloads `url` with a conditional request. `location` identifies it without secrets."""

    source_type = "url"

    def __init__(
        self,
        url: str,
        location: str,
        connection: ConnectionOptions,
        options: DatasetOptions,
        reader: DocumentReader,
        settle_seconds: float,
    ) -> None:
        super().__init__(location, options)
        self._url = url
        self._connection = connection
        self._reader = reader
        self._settle_seconds = settle_seconds

    def check_access(self) -> None:
        """Request the document, and read none of its body."""
        check_document(self._url, self._connection)

    def read_state(self, state: DatasetState, context: CaptureContext) -> bool:
        """Download the whole document, then parse it."""
        previous = state.validator or {}
        with translate_read_errors(self.location), TemporaryDirectory(prefix="syncd-") as directory:
            path = os.path.join(directory, "download")
            response, digest = self._download_document(path, previous, context)
            modified = response.headers.get("Last-Modified")
            if not digest and modified and previous.get("modified") not in (None, modified):
                # A server compares dates by order, so it does not report a rollback.
                response, digest = self._download_document(path, {}, context)
            if not digest:
                return False
            if digest != previous.get("digest"):
                response, digest = self._wait_until_settled(
                    path, _Download(response, digest), context
                )
            if (
                not _is_delimited(response)
                and self._download_document(path, {}, context).digest != digest
            ):
                raise Unavailable(
                    "the response has no Content-Length, and a second download differs from the "
                    "first",
                    code="download-inconsistent",
                    where=self.location,
                    hint="Try again.",
                )
            state.validator = _build_validator(response, digest)
            if all(state.validator[key] == previous.get(key) for key in ("digest", "base")):
                return False
            self._parse_download(path, response, state, context)
        return True

    def close(self) -> None:
        """Do nothing: each download has its own connection."""

    def _wait_until_settled(
        self, path: str, first: _Download, context: CaptureContext
    ) -> _Download:
        """Download a recently modified document again after `settle`; raise if it has grown."""
        age_seconds = _get_age_seconds(first.response)
        if age_seconds is None or abs(age_seconds) >= self._settle_seconds:
            return first
        size = os.path.getsize(path)
        time.sleep(self._settle_seconds)
        second = self._download_document(path, {}, context)
        # Only growth shows a writer: a generated document may differ on each request.
        if second.digest != first.digest and _hash_prefix(path, size) == first.digest:
            raise Unavailable(
                f"the document grew from {size:,} to {os.path.getsize(path):,} bytes between "
                "two downloads, so it is still being written",
                code="download-inconsistent",
                where=self.location,
                hint="Try again.",
            )
        return second

    def _download_document(
        self, path: str, validator: dict[str, Any], context: CaptureContext
    ) -> _Download:
        def build_headers(url: str) -> dict[str, str]:
            headers = {"Accept": _ACCEPT}
            if validator.get("url") == _hash_url(url):
                if validator["etag"]:
                    headers["If-None-Match"] = validator["etag"]
                elif validator["modified"]:
                    headers["If-Modified-Since"] = validator["modified"]
            return headers

        digest = sha256()
        with open_url(self._url, self._connection, build_headers) as response:
            if response.status_code == 304:
                if len(build_headers(str(response.url))) == 1:
                    message = "the download failed: HTTP 304 for an unconditional request"
                    raise Unavailable(message, code="download-failed", where=self.location)
                return _Download(response, "")
            length = response.headers.get("Content-Length", "")
            total = int(length) if length.isdecimal() else None
            with open(path, "wb") as file:
                for chunk in response.iter_bytes():
                    digest.update(chunk)
                    file.write(chunk)
                    if max(file.tell(), total or 0) > MAX_DOWNLOAD_SIZE:
                        raise DataError(
                            f"the download exceeds the limit of {MAX_DOWNLOAD_SIZE >> 30} GiB",
                            code="input-limit-exceeded",
                            where=self.location,
                        )
                    context.report_progress("bytes downloaded", response.received_size, total)
        return _Download(response, digest.hexdigest())

    def _parse_download(
        self, path: str, response: StreamedResponse, state: DatasetState, context: CaptureContext
    ) -> None:
        with open(path, "rb") as file:
            suffixes = _select_suffix(self._url, response) + (
                detect_compression(file.read(8)) or ""
            )
        os.rename(path, path := path + suffixes)
        base = _get_base(response)
        parse_options = self._reader.get_parse_options()._replace(base=self._reader.base or base)
        try:
            self._check_content(path, response)
            read_document(path, self.location, parse_options, self.options, state, context)
        except SyncdError as error:
            error.where = error.where.replace(path, self.location)
            raise

    def _check_content(self, path: str, response: StreamedResponse) -> None:
        with open_file(path) as stream, translate_read_errors(path):
            head = stream.read(_HEAD_SIZE)
        media_type = _get_media_type(response)
        has_syntax = is_rdf_document(path)
        if _HTML_START.match(head, 0, 4096) or (
            "html" in media_type and not (has_syntax and head.strip())
        ):
            raise DataError(
                "the server returned an HTML page with status 200, not an RDF document",
                code="source-is-html",
                where=self.location,
                hint="Check the URL and the credentials. It may be a login or an error page.",
            )
        if not has_syntax:
            raise _build_syntax_error(media_type, self.location)
        # Almost any XML with a namespace parses as RDF/XML. Removing NULs handles UTF-16.
        is_short_xml = get_syntax(get_content_name(path)) == "rdf" and len(head) < _HEAD_SIZE
        if is_short_xml and b"rdf-syntax-ns#" not in head.replace(b"\0", b""):
            raise DataError(
                "the server returned a page with status 200 that does not use the RDF namespace",
                code="source-is-html",
                where=self.location,
                hint="Check the URL and the credentials. It may be an error page.",
            )


def check_document(
    url: str, connection: ConnectionOptions, refuses_service_description: bool = False
) -> None:
    """Raise unless `url` may be an RDF document. At most the start of its body is read."""
    with open_url(url, connection, lambda _: {"Accept": _ACCEPT}) as response:
        media_type = _get_media_type(response)
        head = response.read_prefix(2**16) if refuses_service_description else b""
        is_archive = "zip" in media_type or _get_base(response).endswith(".zip")
        if b"/sparql-service-description#" in head or not (
            _select_suffix(url, response) or is_archive
        ):
            raise _build_syntax_error(media_type, strip_url_secrets(url))


def _build_syntax_error(media_type: str, location: str) -> ConfigError:
    return ConfigError(
        "the source is not a patch log or a SPARQL endpoint, and neither the URL nor the "
        f"Content-Type {media_type!r} identifies an RDF syntax",
        code="source-syntax-unknown",
        where=location,
        hint="Check the URL. A patch log's URL is http://HOST:1066/LOG.\n"
        "To apply a patch file from the web, download it first.",
    )


def _select_suffix(url: str, response: StreamedResponse) -> str:
    """Prefer a file name, since servers often label a static file with a wrong media type."""
    message = Message()
    message["Content-Disposition"] = response.headers.get("Content-Disposition", "")
    return (
        get_url_suffix(str(response.url))
        or _SUFFIXES_BY_MEDIA_TYPE.get(_get_media_type(response))
        or get_name_suffix(message.get_filename(""))
        or get_url_suffix(url)
    )


def _get_media_type(response: StreamedResponse) -> str:
    return str(response.headers.get("Content-Type", "")).partition(";")[0].strip().lower()


def _get_base(response: StreamedResponse) -> str:
    return strip_url_secrets(str(response.url))


def _is_delimited(response: StreamedResponse) -> bool:
    """Return false if only the end of the connection ends the body, which hides a truncation."""
    return "Content-Length" in response.headers or "Transfer-Encoding" in response.headers


def _hash_url(url: str) -> str:
    return sha256(str(parse_url(url)).encode()).hexdigest()


def _hash_prefix(path: str, size: int) -> str:
    digest = sha256()
    with open(path, "rb") as file:
        while chunk := file.read(min(size - file.tell(), 2**20)):
            digest.update(chunk)
    return digest.hexdigest()


def _get_age_seconds(response: StreamedResponse) -> float | None:
    """Return the time from the headers Last-Modified to Date, or `None` unless both are valid."""
    with suppress(KeyError, ValueError, TypeError):
        dates = [parsedate_to_datetime(response.headers[key]) for key in ("Last-Modified", "Date")]
        return (dates[1] - dates[0]).total_seconds()
    return None


def _build_validator(response: StreamedResponse, digest: str) -> dict[str, Any]:
    age_seconds = _get_age_seconds(response)
    # A second change within the same second has the same date, and so may an ETag derived from it.
    etag = response.headers.get("ETag") if age_seconds != 0 else None
    modified = response.headers["Last-Modified"] if age_seconds and age_seconds > 0 else None
    return {
        "url": _hash_url(str(response.url)),
        "base": _get_base(response),
        "etag": etag if etag and etag.isascii() else None,
        "modified": modified,
        "digest": digest,
    }
