"""Compares rdf:XMLLiteral terms, which Virtuoso parses and serialises again."""

from syncd import terms

XML_SUFFIX = f"^^<{terms.RDF}XMLLiteral>"


def canonicalize_xml_literal(term: str) -> str:
    """Return `term` as Canonical XML with generated prefixes, or unchanged if it is malformed."""
    # Inside an element, the content cannot declare entities.
    from xml.etree.ElementTree import ParseError, canonicalize  # Slow to import.

    document = f"<root>{terms.parse_literal(term).lexical}</root>"
    try:
        canonical = canonicalize(document, with_comments=True, rewrite_prefixes=True)
    except (ParseError, ValueError):
        return term
    if "xmlns" not in document:  # Python gives even the empty namespace a prefix.
        canonical = canonicalize(document, with_comments=True)
    content = canonical[canonical.index(">") + 1 : canonical.rindex("<")]
    return terms.format_literal(content) + XML_SUFFIX
