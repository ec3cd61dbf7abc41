"""The settings that determine how RDF documents are parsed."""

from dataclasses import field
from typing import Annotated, Any

from syncd.config.field_types import FilePath, Iri
from syncd.config.sections import Section, run_after, run_before
from syncd.sources.documents import DocumentReader


def _validate_base(base: str) -> str:
    import pyoxigraph  # Slow to import.

    try:
        pyoxigraph.NamedNode(base)
    except ValueError as error:
        raise ValueError(f"is not a valid IRI: {error}") from None
    return base


def _parse_context_flags(value: Any) -> Any:
    if not isinstance(value, str | list):
        return value
    pairs = [
        str(entry).rpartition("=") for entry in (value if isinstance(value, list) else [value])
    ]
    if not all(url and path for url, _, path in pairs):
        raise ValueError("must be URL=FILE, such as https://schema.org=schema.jsonld")
    return {url: path for url, _, path in pairs}


class DocumentSettings(Section):
    """The `base` and `context` keys of a pipeline, and the flags of `convert` and `diff`."""

    base: Annotated[Iri, run_after(_validate_base)] | None = None
    context: Annotated[dict[str, FilePath], run_before(_parse_context_flags)] = field(
        default_factory=dict
    )

    def build_document_reader(self) -> DocumentReader:
        """Return the reader that applies these settings."""
        return DocumentReader(self.base, self.context)
