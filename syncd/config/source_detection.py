"""Determines the type of a source: a patch log, or one of the kinds that are captured."""

import glob
import os
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import cast, get_args
from urllib.parse import parse_qs

from syncd.config.build_options import BuildOptions
from syncd.config.location_settings import SourceType
from syncd.config.settings import PipelineSettings
from syncd.errors import SyncdError, TryLater
from syncd.formats.rdf.file_types import is_rdf_document
from syncd.http.options import ConnectionOptions, is_url

_DOCUMENT_PARAMETERS = {"query", "graph", "default"}
"""They make the URL of an endpoint return one document."""
_SERVER_ERROR_CODES = ("delta-server-error", "query-failed")
_MISMATCH_CODES = ("delta-url-invalid", "query-endpoint-not-found", "http-redirect")


def detect_source_type(
    settings: PipelineSettings, state_directory: Path, options: BuildOptions
) -> SourceType:
    """Return the configured type, else the relay log's, else the one that requests reveal."""
    source = settings.source
    if source.type:
        return source.type
    if source.mode or source.graph_per_entity:  # Another type would ignore them.
        return "ldes"
    if settings.snapshot or settings.start_at:
        return "log"
    if source.is_local:
        return _detect_path_type(settings, options)
    if not is_url(source.location):
        return "log"
    try:
        return _read_stored_type(settings, state_directory) or _probe_url(settings)
    except SyncdError as error:
        # `reset` must work without its source, and a command retries a log that is unreachable.
        is_cursor_command = not (options.creates_store or options.is_read_only)
        is_unreachable = isinstance(error, TryLater) and not _names_document(source.location)
        if is_cursor_command or (is_unreachable and not options.following):
            return "log"
        raise


def _detect_path_type(settings: PipelineSettings, options: BuildOptions) -> SourceType:
    path = settings.source.location
    if _is_embedded_store(path):
        return "store"
    is_file = os.path.isfile(path) or not (os.path.exists(path) or glob.has_magic(path))
    # A capture matches blank nodes by structure, so it would not keep their labels.
    keeps_labels = settings.global_bnode_identity is not None or options.no_cursor
    return "file" if is_file and is_rdf_document(path) and not keeps_labels else "log"


def _is_embedded_store(path: str) -> bool:
    """RDF Delta also keeps logs in RocksDB, so look for one of Oxigraph's column families."""
    is_rocksdb = os.path.isfile(os.path.join(path, "CURRENT"))
    for options_file in Path(path).glob("OPTIONS-*") if is_rocksdb else ():
        with suppress(OSError):  # A process that opens the store deletes the older files.
            if b'"id2str"' in options_file.read_bytes():
                return True
    return False


def _read_stored_type(settings: PipelineSettings, state_directory: Path) -> SourceType | None:
    if not (directory := state_directory / "relay").exists():
        return None
    from syncd.capture.relay_log import RelayLog

    with closing(RelayLog(directory)) as relay:
        stored = relay.get_source()
    for source_type in get_args(SourceType):
        if stored == (source_type, settings.source.get_identity()):
            return cast(SourceType, source_type)
    return None


def _probe_url(settings: PipelineSettings) -> SourceType:
    """Try each protocol. If none succeeds, the first error that is not a mismatch is raised."""
    url, options = settings.source.location, settings.source.build_connection_options()
    errors: list[SyncdError] = []
    probes = {} if _names_document(url) else _PROBES
    for source_type, probe in probes.items():
        try:
            probe(settings, options)
            return source_type
        except SyncdError as error:
            if error.code == "delta-log-not-found":
                return "log"
            if isinstance(error, TryLater) and error.code not in _SERVER_ERROR_CODES:
                raise
            if error.code not in _MISMATCH_CODES:
                errors.append(error)
    try:
        return _probe_document(settings, options, may_be_endpoint=bool(errors))
    except SyncdError as error:
        with suppress(SyncdError):
            if not probes:  # A log's name may end like that of a document.
                _connect_log(settings, options)
                return "log"
        if probes and error.code == "source-url-not-found":
            error.what = f"this is not a patch log or a SPARQL endpoint, and {error.what}"
            error.hint = "Check the URL. A patch log's URL is http://HOST:1066/LOG."
        raise (errors or [error])[0] from None


def _names_document(url: str) -> bool:
    from syncd.capture.download import get_url_suffix

    parameters = parse_qs(url.partition("?")[2], keep_blank_values=True)
    return bool(get_url_suffix(url) or _DOCUMENT_PARAMETERS & parameters.keys())


def _connect_log(settings: PipelineSettings, options: ConnectionOptions) -> None:
    from syncd.sources.delta.source import DeltaSource

    with closing(DeltaSource(settings.source.location, options)) as log:
        log.check_access()


def _connect_endpoint(settings: PipelineSettings, options: ConnectionOptions) -> None:
    from syncd.stores.remote import RemoteStore

    source = settings.source
    with closing(RemoteStore(source.location, options, query_url=source.query_url)) as store:
        store.connect()


def _probe_document(
    settings: PipelineSettings, options: ConnectionOptions, may_be_endpoint: bool
) -> SourceType:
    from syncd.capture.ldes.detection import is_event_stream
    from syncd.capture.url import check_document

    url, reader = settings.source.location, settings.build_document_reader()
    if is_event_stream(url, options, settings.source.allow_origins, reader):
        return "ldes"
    # An endpoint that fails or denies queries may still serve its description.
    check_document(url, options, refuses_service_description=may_be_endpoint)
    return "url"


_PROBES: dict[SourceType, Callable[[PipelineSettings, ConnectionOptions], None]] = {
    "log": _connect_log,
    "endpoint": _connect_endpoint,
}
