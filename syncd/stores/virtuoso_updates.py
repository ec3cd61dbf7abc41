"""Serialises rows as updates that Virtuoso accepts, also with its cost estimate enabled."""

import re
from collections.abc import Sequence

from syncd import terms
from syncd.formats.sparql_update import NetChanges, build_data_operations, protect_backslashes
from syncd.stores.virtuoso_literals import split_repeated_geometries
from syncd.terms import Row

INLINE_DATA_PRAGMA = "DEFINE sql:big-data-const 1\n"
"""Restores the default compilation of DATA blocks.

With MaxQueryCostEstimationTime set, as in the stock virtuoso.ini, the endpoint prepends the
value 0. Each triple then compiles to SQL text, which is slow and fails at about 1,400 rows.
"""

_MASKED_ERROR = re.compile(
    r"Virtuoso 37000 Error SP031: SPARQL compiler: The query can be compiled and executed but not"
)
_COST_LIMIT_ERROR = re.compile(
    r"Virtuoso 42000 Error .{0,10}The estimated execution time|Virtuoso \w{5} Error "
    r"(?:SQ199|SP031: SPARQL: Internal error).*"
    r"\s+SPARQL query:\n(?:.*\n)?define sql:big-data-const 0"
)
_DATA_BLOCK_ROWS = 2000
_TEMPLATE_ROWS = 100


def is_masked_error(error_text: str) -> bool:
    """Return whether the cost estimate masked a compile error, as under `INLINE_DATA_PRAGMA`."""
    return bool(_MASKED_ERROR.match(error_text))


def describe_cost_limit(error_text: str) -> str:
    """Return a sentence that names MaxQueryCostEstimationTime if it caused the error, else ""."""
    if not _COST_LIMIT_ERROR.match(error_text):
        return ""
    return " (remove MaxQueryCostEstimationTime from [SPARQL] in virtuoso.ini to lift this limit)"


def serialise_operations(verb: str, rows: Sequence[Row]) -> list[str]:
    """Return the operations that delete or insert `rows`; `verb` is DELETE or INSERT."""
    operations = _serialise_data(verb, rows)
    # Searching the text is far faster than searching the rows.
    if not any("\\u00" in operation for operation in operations):
        return operations
    escaped_rows = [row for row in rows if any(map(_is_escaped_iri, row))]
    other_rows = [row for row in rows if not any(map(_is_escaped_iri, row))]
    return _serialise_data(verb, other_rows) + [
        _serialise_template(verb, escaped_rows[start : start + _TEMPLATE_ROWS])
        for start in range(0, len(escaped_rows), _TEMPLATE_ROWS)
    ]


def _serialise_data(verb: str, rows: Sequence[Row]) -> list[str]:
    if verb == "DELETE":
        return build_data_operations(NetChanges(rows, []), _DATA_BLOCK_ROWS)
    return [
        operation
        for group in split_repeated_geometries(rows)
        for operation in build_data_operations(NetChanges([], group), _DATA_BLOCK_ROWS)
    ]


def _is_escaped_iri(term: str) -> bool:
    """Return whether `term` is an IRI with a character, such as `|`, that IRIREF excludes."""
    return "\\" in term and terms.is_iri(term)


def _serialise_template(verb: str, rows: Sequence[Row]) -> str:
    quads = ("\nGRAPH {3} {{ {0} {1} {2} }}".format(*map(_serialise_term, row[1:])) for row in rows)
    return protect_backslashes(f"{verb} {{{''.join(quads)}\n}} WHERE {{ }}")


def _serialise_term(term: str) -> str:
    if _is_escaped_iri(term):
        return f"`IRI({terms.format_literal(terms.parse_iri(term))})`"
    if terms.is_literal(term) and term.endswith(">"):
        # A template would make the constant "5"^^xsd:int an xsd:integer.
        lexical_form, _, datatype = term.rpartition("^^")
        return f"`STRDT({lexical_form}, {datatype})`"
    return term
