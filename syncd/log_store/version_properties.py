"""The patch header that names the version properties of a pipeline, if they are not the defaults.

Each patch has it, so it is unaffected by compaction and by later changes of the settings.
"""

from syncd import terms
from syncd.transforms.versioning.version_state import VersionProperties
from syncd.transforms.versioning.vocabulary import GENERATED_AT, VERSION_OF

GENERATED_AT_HEADER = "syncd-generated-at"
VERSION_OF_HEADER = "syncd-version-of"
DATE_OBSERVED_HEADER = "syncd-date-observed"
"""Names the `generatedAt-property` if that is also the `date-observed-property`."""
_PROPERTY_HEADERS = (GENERATED_AT_HEADER, VERSION_OF_HEADER, DATE_OBSERVED_HEADER)
DEFAULT_PROPERTIES = {
    GENERATED_AT_HEADER: terms.format_iri(GENERATED_AT),
    VERSION_OF_HEADER: terms.format_iri(VERSION_OF),
}


class DeclaredProperties:
    """The distinct values of each property header. A snapshot has those of several pipelines."""

    def __init__(self) -> None:
        self._terms_by_header: dict[str, dict[str, None]] = {name: {} for name in _PROPERTY_HEADERS}

    def add_header(self, name: str, term: str) -> None:
        """Record `term` if `name` is a property header, with or without a number."""
        if (header_terms := self._terms_by_header.get(name.rstrip("-0123456789"))) is not None:
            header_terms[term] = None

    def list_predicates(self, header: str) -> list[str]:
        """Return the values of `header`, and then its default."""
        default = [DEFAULT_PROPERTIES[header]] if header in DEFAULT_PROPERTIES else []
        return [*self._terms_by_header[header], *default]

    def build_headers(self) -> dict[str, str]:
        """Return the headers. Each value after the first has a numbered name."""
        return {
            f"{name}-{number}" if number > 1 else name: term
            for name, header_terms in self._terms_by_header.items()
            for number, term in enumerate(header_terms, 1)
        }


def build_property_headers(properties: VersionProperties) -> dict[str, str]:
    """Return the headers that declare `properties`."""
    headers = {
        GENERATED_AT_HEADER: properties.generated_at,
        VERSION_OF_HEADER: properties.version_of,
    }
    if properties.is_generated_at_observed:
        headers[DATE_OBSERVED_HEADER] = properties.generated_at
    return {name: term for name, term in headers.items() if term != DEFAULT_PROPERTIES.get(name)}
