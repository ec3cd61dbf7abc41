"""Reads RDF documents from files, with a base IRI and local JSON-LD contexts."""

import os
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from io import BufferedIOBase
from pathlib import Path
from urllib.parse import quote, unquote, urljoin

from syncd.errors import ConfigError, truncate_text
from syncd.filesystem.compression import COMPRESSION_SUFFIXES
from syncd.formats.patch_events import Event
from syncd.formats.rdf.blocks import Block, ParseOptions, RdfSyntaxError, reject_context
from syncd.formats.rdf.file_types import SYNTAXES, get_content_name
from syncd.formats.rdf.reader import read_blocks, read_document_events

MAX_CONTEXT_SIZE = 2**24
SUFFIX_HINT = (
    f"End its name in one of {' '.join(SYNTAXES)}, "
    f"and if compressed, {' '.join(COMPRESSION_SUFFIXES)}."
)


@dataclass(frozen=True)
class DocumentReader:
    """The `base` and `context` settings. `contexts` maps a context's URL to a file's path."""

    base: str | None = None
    contexts: Mapping[str, str] = field(default_factory=dict)

    def read_events(self, stream: BufferedIOBase, path: str) -> Iterator[Event]:
        """Yield ROWS and BAD events for the file `path`, which `open_file` opened as `stream`."""
        return read_document_events(stream, get_content_name(path), self.get_parse_options(path))

    def read_blocks(self, stream: BufferedIOBase, path: str) -> Iterator[Block]:
        """Yield the same statements as blocks. Raises `RdfSyntaxError`."""
        return read_blocks(stream, get_content_name(path), self.get_parse_options(path))

    def get_parse_options(self, path: str | None = None) -> ParseOptions:
        """Return the options for the file `path`, or for a document that is not a file."""
        # Since Python 3.14, `Path.as_uri` imports urllib.request, which is slow.
        document_url = f"file://{quote(os.fsencode(os.path.abspath(path)))}" if path else ""
        return ParseOptions(self.base, partial(self._load_context, document_url), document_url)

    def describe_settings(self) -> dict[str, str | None]:
        """Return the settings as a cursor records them: each context by its content's hash."""
        return {"base": self.base} | {
            f"context {url}": sha256(_read_context_file(path)).hexdigest()[:16]
            for url, path in self.contexts.items()
        }

    def _load_context(self, document_url: str, url: str) -> bytes:
        for reference, path in self.contexts.items():
            if urljoin(document_url, reference) == url:
                return _read_context_file(path)
        if not (document_url and url.startswith("file:")):
            return reject_context(url)
        # A document may not make syncd read a file outside the document's own directory.
        directory = Path(unquote(urljoin(document_url, ".").removeprefix("file://")))
        context_path = Path(os.path.normpath(unquote(url.removeprefix("file://"))))
        if context_path.is_relative_to(directory) and os.path.isfile(context_path):
            return _read_context_file(str(context_path))
        raise RdfSyntaxError(
            1,
            f"the @context {truncate_text(url, 200)} is not a file in the document's directory; "
            f"specify it with --context {shlex.quote(f'{url}=FILE')}",
        )


DEFAULT_READER = DocumentReader()


def _read_context_file(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_CONTEXT_SIZE + 1)
    except OSError as error:
        message = f"cannot read the JSON-LD context: {error.strerror}"
        raise ConfigError(
            message,
            code="context-unreadable",
            where=path,
            hint="Check the path in the context setting.",
        ) from None
    if len(content) > MAX_CONTEXT_SIZE:
        message = f"the JSON-LD context is larger than the limit of {MAX_CONTEXT_SIZE >> 20} MiB"
        raise ConfigError(message, code="context-unreadable", where=path)
    return content
