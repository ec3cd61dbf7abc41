"""Validates a lenient JSON-LD parse. A strict one silently drops each malformed statement."""

from collections.abc import Iterable

import pyoxigraph
from pyoxigraph import Literal, Quad, RdfFormat

from syncd import terms
from syncd.errors import truncate_text


class JsonLdValidator:
    """Serializes the statements of a lenient parse as a strict parse would yield them."""

    def __init__(self) -> None:
        self.has_unmapped_keys = False
        """If true, the output is unusable: a strict parse omits all that such a key contains."""

    def serialize_quads(self, quads: Iterable[Quad]) -> bytes:
        """Return `quads` as N-Quads. Raises `TermError` for a relative or malformed term."""
        batch = list(quads)
        try:
            return _serialize_valid_quads(batch)
        except terms.TermError:
            _serialize_valid_quads(
                [quad for quad in batch if terms.is_absolute_iri(quad.predicate.value)]
            )
            self.has_unmapped_keys = True
            return b"\n"


def serialize_quads(quads: Iterable[Quad]) -> bytes:
    """Return `quads` as N-Quads."""
    return pyoxigraph.serialize(quads, format=RdfFormat.N_QUADS) or b""


def _serialize_valid_quads(quads: list[Quad]) -> bytes:
    content = serialize_quads(quads)
    try:
        parsed_quads = list(pyoxigraph.parse(content, RdfFormat.N_QUADS))
    except SyntaxError as error:
        statement = content.split(b"\n")[(error.lineno or 1) - 1].decode()
        raise terms.TermError(f"{error.args[0]}: {truncate_text(statement, 200)}") from None
    if parsed_quads == quads:
        return content
    # The serializer escapes nothing in an IRI or a tag, so a malformed one can end its term.
    for quad, parsed_quad in zip(quads, parsed_quads, strict=False):
        if quad != parsed_quad and not _is_equal_except_tag_case(quad, parsed_quad):
            raise terms.TermError(f"a term is malformed: {truncate_text(str(quad), 200)}")
    return serialize_quads(parsed_quads)


def _is_equal_except_tag_case(quad: Quad, parsed_quad: Quad) -> bool:
    subject, predicate, value, graph = quad
    parsed_value = parsed_quad.object
    return (
        isinstance(value, Literal)
        and isinstance(parsed_value, Literal)
        and value.language is not None
        and (value.value, value.language.lower()) == (parsed_value.value, parsed_value.language)
        and Quad(subject, predicate, parsed_value, graph) == parsed_quad
    )
