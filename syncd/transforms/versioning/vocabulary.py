"""The terms that versions use, and the prefixes that are allowed in settings."""

import re

from syncd import terms
from syncd.terms import RDF, XSD, TermError

PREFIXES = {
    "as": "https://www.w3.org/ns/activitystreams#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "dcat": "http://www.w3.org/ns/dcat#",
    "dct": "http://purl.org/dc/terms/",
    "dcterms": "http://purl.org/dc/terms/",
    "foaf": "http://xmlns.com/foaf/0.1/",
    "org": "http://www.w3.org/ns/org#",
    "owl": "http://www.w3.org/2002/07/owl#",
    "prov": "http://www.w3.org/ns/prov#",
    "rdf": RDF,
    "rdfs": "http://www.w3.org/2000/01/rdf-schema#",
    "schema": "https://schema.org/",
    "skos": "http://www.w3.org/2004/02/skos/core#",
    "sosa": "http://www.w3.org/ns/sosa/",
    "time": "http://www.w3.org/2006/time#",
    "xsd": XSD,
}

TYPE = f"<{RDF}type>"
DATE_TIME = f"<{XSD}dateTime>"
TOMBSTONE = f"<{PREFIXES['as']}Delete>"
INTEGER = f"<{XSD}integer>"
EFFECTIVE_TIME = "<urn:syncd:effectiveTime>"
SEQUENCE = "<urn:syncd:sequence>"
DELETED_VERSIONS = "<urn:syncd:deletedVersions>"
TIME_OWNER = "<urn:syncd:timeOwner>"
BOOKKEEPING = frozenset((EFFECTIVE_TIME, SEQUENCE, DELETED_VERSIONS, TIME_OWNER))
"""Predicates of a version that are not part of the member's state."""
GENERATED_AT = f"{PREFIXES['prov']}generatedAtTime"
VERSION_OF = f"{PREFIXES['dcterms']}isVersionOf"

FULL_IRI = re.compile(rf"(?:{terms.SCHEME}://|urn:|tag:|did:)[^<>\s]*")
_PREFIX_BY_NAMESPACE = {namespace: prefix for prefix, namespace in PREFIXES.items()}
_STRING_OR_NAME = re.compile(r'"(?:[^"\\]++|\\.)*+"|<([^<>\s]*[/#])(\w+)>')


def expand_iri(name: str) -> str:
    """Return the term for `name`: a full IRI, with optional angle brackets, or a prefixed name."""
    name = str(name).strip()
    prefix, colon, local = name.partition(":")
    if name.startswith("<") and name.endswith(">"):
        name = name[1:-1]
    elif colon and prefix in PREFIXES:
        name = PREFIXES[prefix] + local
    elif colon and not local.startswith("//") and not FULL_IRI.match(name):
        # It would be a valid IRI, but one that matches no data.
        raise build_unknown_prefix_error(prefix)
    term = terms.format_iri(name)
    if "\\" in term:
        raise TermError(f"{name[:80]!r} contains a character that is invalid in an IRI")
    return term


def build_unknown_prefix_error(prefix: str) -> TermError:
    """Return the error for a `prefix` that is not in `PREFIXES`."""
    return TermError(f"the prefix {prefix[:80]}: is not known; write the full IRI, as <…>")


def abbreviate_iri(text: str) -> str:
    """Replace each IRI in `text` by a prefixed name, if its namespace is in `PREFIXES`."""
    return _STRING_OR_NAME.sub(
        lambda match: (
            f"{_PREFIX_BY_NAMESPACE[match[1]]}:{match[2]}"
            if match[1] in _PREFIX_BY_NAMESPACE
            else match[0]
        ),
        text,
    )
