"""Selects the syntax of an RDF document from its file name."""

import os
from contextlib import suppress

from syncd.errors import SyncdError
from syncd.filesystem.compression import read_archived_name, strip_compression_suffix

SYNTAXES = {
    ".nq": "nq",
    ".nquads": "nq",
    ".nt": "nt",
    ".ntriples": "nt",
    ".ttl": "ttl",
    ".n3": "ttl",
    ".trig": "trig",
    ".rdf": "rdf",
    ".rdfs": "rdf",
    ".owl": "rdf",
    ".xml": "rdf",
    ".jsonld": "jsonld",
    ".json": "json",
}


def get_syntax(name: str) -> str | None:
    """Return the syntax for the suffix of `name`, which has no compression suffix."""
    return SYNTAXES.get(os.path.splitext(name)[1].lower())


def get_content_name(path: str) -> str:
    """Return the name whose suffix gives the syntax: in `dump.zip`, that of the archived file."""
    name = strip_compression_suffix(path)
    if path.endswith(".zip") and not get_syntax(name):
        with suppress(SyncdError):  # `open_file` reports the error.
            return read_archived_name(path)
    return name


def is_rdf_document(path: str) -> bool:
    """Return whether the file `path`, compressed or not, has the suffix of an RDF syntax."""
    return get_syntax(get_content_name(path)) is not None
