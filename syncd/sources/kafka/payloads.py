"""Reads a record's value by its Content-Type, as jena-fuseki-kafka does."""

from collections.abc import Iterator
from io import BytesIO

from confluent_kafka import Message

from syncd.errors import truncate_text
from syncd.formats.patch_events import Event, ParseFailure
from syncd.formats.rdf.blocks import ParseOptions
from syncd.formats.rdf.reader import read_document_events
from syncd.formats.registry import read_events

_PATCH_TYPES = ("application/rdf-patch", "application/rdf-patch+thrift")
_SUFFIXES = {
    "application/n-quads": ".nq",
    "text/n-quads": ".nq",
    "application/n-triples": ".nt",
    "text/turtle": ".ttl",
    "application/turtle": ".ttl",
    "application/x-turtle": ".ttl",
    "text/n3": ".ttl",
    "application/trig": ".trig",
    "text/trig": ".trig",
    "application/rdf+xml": ".rdf",
    "application/ld+json": ".jsonld",
}


def read_payload(record: Message, options: ParseOptions) -> tuple[Iterator[Event], bool]:
    """Return the events of `record`, and whether it is an RDF document. A tombstone has none."""
    value, media_type = record.value() or b"", _get_media_type(record)
    if media_type in _PATCH_TYPES or not value:
        return read_events([value], assemble=True), False
    if suffix := _SUFFIXES.get(media_type):
        return read_document_events(BytesIO(value), f"record{suffix}", options), True
    return _read_untyped_payload(value, media_type), True


def _get_media_type(record: Message) -> str:
    content_type = b""
    for name, value in record.headers() or ():  # type: ignore[str-unpack]
        if name.lower() == "content-type" and isinstance(value, bytes):
            content_type = value
    return content_type.decode(errors="replace").partition(";")[0].strip().lower()


def _read_untyped_payload(value: bytes, media_type: str) -> Iterator[Event]:
    """Parse `value` as N-Quads. An invalid first row invalidates the whole record."""
    events = read_document_events(BytesIO(value), "record.nq")
    for kind, payload, line, end in events:
        if kind == "BAD":
            header = f"the unknown Content-Type {truncate_text(media_type)}" if media_type else ""
            cause = f"the record has {header or 'no Content-Type'}, and is not valid N-Quads"
            payload = ParseFailure(payload.line, f"{cause}: {payload.cause}", payload.text)
        yield kind, payload, line, end
        yield from events
