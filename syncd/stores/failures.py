"""Classifies a store's error response by its text, and extracts the store's own cause."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from syncd.errors import (
    ConfigError,
    OutcomeUnknown,
    Refused,
    RequestTooLargeError,
    SyncdError,
    Unavailable,
)
from syncd.http.messages import Response
from syncd.lazy_patterns import compile_lazily
from syncd.stores.shacl_reports import Triple, parse_violations


class UnrecognisedFailure(OutcomeUnknown):
    """The store answered an update with an error that matches no known pattern."""

    code = "update-failed"


class StoreFailure(OutcomeUnknown):
    """The store reported a condition of its own, such as a full disk or a deadlock."""

    code = "store-failure"


class ConstraintViolation(Refused):
    """The data that the update would leave violates a SHACL shape or a consistency rule."""

    code = "constraint-violation"
    triples: frozenset[Triple] = frozenset()
    """The offending triples, where the store's report identifies them."""


class QueryTermError(Unavailable):
    """The store rejected a term of a query, with a status other than 400."""

    code = "query-failed"


class _Patterns(NamedTuple):
    """Each matches the start of "STATUS cause", because the request may be quoted after it."""

    refusal: str
    too_large: str = "(?!)"
    denial: str = "(?!)"
    constraint: str = "(?!)"
    transient: str = "(?!)"


_JAVA_CAUSES = r"(?:[\w.$]+: )*[\w.$]*"
_RDF4J = rf"500 (?:Handler dispatch failed[;:] (?:nested exception is )?)?{_JAVA_CAUSES}"
_VIRTUOSO = r"[45]00 Virtuoso \w{5} Error "
_VIRTUOSO_SYNTAX = rf"{_VIRTUOSO}SP030: SPARQL compiler, line \d+: "
_VIRTUOSO_UNPARSED_LITERAL = f"{_VIRTUOSO}SP031: SPARQL compiler: The query can be compiled and"
"""Under `sql:big-data-const 1`, Virtuoso reports this for a literal that it cannot parse."""
_OXIGRAPH_TOO_LARGE = "400 SPARQL body payloads are limited"
_JENA_SYNTAX = (
    r"400 (?:Parse error: )?(?:Encountered|Lexical error|\[?[Ll]ine:? -?\d|Illegal |Literals not)"
)

_PATTERNS = {
    "oxigraph": _Patterns(refusal="400|422", too_large=_OXIGRAPH_TOO_LARGE),
    # Running out of memory is a 400 too, and may begin with "Parse error: ".
    "fuseki": _Patterns(
        refusal=_JENA_SYNTAX, constraint=r"(?:400|422|500) .{0,80}ShaclValidationException"
    ),
    "rdf4j": _Patterns(
        refusal=f"400 MALFORMED |{_RDF4J}(?:RDFParseException|datatype rdf:langString requires"
        "|Built-in entities may not be used as regular data)",
        too_large=f"{_RDF4J}StackOverflowError",
        constraint=f"{_RDF4J}(?:Validation|Consistency)Exception",
        transient=f"{_RDF4J}SailConflictException",
    ),
    "blazegraph": _Patterns(
        refusal=r"400 [\w.]+\.(?:\w*ParseException|TokenMgrError|MalformedQueryException"
        r"|VisitorException)|[45]00 java\.lang\.(?:NumberFormatException"
        r"|IllegalArgumentException: (?:Not a legal|Not a valid|Invalid value))",
        too_large=r"[45]00 java\.lang\.StackOverflowError",
        denial="4\\d\\d Not writable",
    ),
    "virtuoso": _Patterns(
        # SQL states 22xxx with a code are data errors, except 22012, which is the guard's.
        refusal=rf"{_VIRTUOSO_SYNTAX}|{_VIRTUOSO}RDFGE|{_VIRTUOSO_UNPARSED_LITERAL}"
        r"|[45]00 Virtuoso 22(?!012)\w{3} Error \w{5}:",
        too_large=f"{_VIRTUOSO_SYNTAX}memory exhausted|{_VIRTUOSO}(?:SR578|SQ156|SQ199|SR325"
        "|SP031: SPARQL: Internal error: The length of generated SQL)",
        denial=f"{_VIRTUOSO}(?:SR186|SR619)",
        transient=r"[45]00 Virtuoso (?:22012|4000\d) ",
    ),
    # Status 400 alone proves nothing: Neptune also uses it for replicas, limits and conflicts.
    "generic": _Patterns(
        refusal=rf"{_JENA_SYNTAX}|4(?:00|22) (?i:[\w.$ -]{{0,60}}?"
        r"(?:malformed|syntax|parse ?(?:exception|error(?!: java))|error at \d|invalid sparql))",
        too_large=f"{_OXIGRAPH_TOO_LARGE}|400 QueryTooLargeException",
        transient=r"[45]00 (?:ConcurrentModification|ConstraintViolation|Throttling)Exception",
    ),
}
_READ_ONLY = compile_lazily(r"4\d\d ReadOnlyViolationException")
_STORAGE_ERROR = compile_lazily(
    "No space left on device|not enough space on the disk|Disk quota exceeded|File too large"
    "|Read-only file system|Input/output error|Insufficient disk space"
)
_CAUSED_BY = compile_lazily(r"^Caused by: (.*)", re.MULTILINE)
_EXCEPTION_LINE = compile_lazily(
    r"^(?:java|javax|org|com)\.[\w.$]+(?:Exception|Error)\b.*", re.MULTILINE
)
_ERROR_AFTER_SUCCESS = compile_lazily(r'\{[^{}]*"code"\s*:\s*"\w+Exception"')
_MATCHED_LENGTH = 400


def has_error_body(response: Response) -> bool:
    """Return whether a 2xx response to an update carries an error, as Neptune's can."""
    return bool(_ERROR_AFTER_SUCCESS.match(response.text.lstrip()[:20_000]))


def is_refusal(dialect_name: str, status_and_cause: str) -> bool:
    """Return whether "STATUS cause" is a recognised rejection of the request's terms."""
    return bool(re.match(_get_patterns(dialect_name).refusal, status_and_cause))


def extract_cause(response: Response) -> Response:
    """Return `response` with its body reduced to the cause, where the store wraps the cause."""
    text = response.text
    if text.startswith(("SPARQL-UPDATE: ", "SPARQL-QUERY: ")):
        # Blazegraph echoes the request, and then prints a stack trace.
        cause = (_CAUSED_BY.findall(text) or _EXCEPTION_LINE.findall(text) or [""])[-1]
    else:
        cause = _extract_json_cause(response)
    return Response(response.status_code, cause.encode(errors="replace")) if cause else response


def classify_update_error(
    response: Response,
    update: str,
    dialect_name: str,
    store_name: str,
    describe_response: Callable[[Response], str],
) -> SyncdError:
    """Return the error for the `response` to `update`.

    `describe_response` returns the status and the body of a response, truncated and redacted.
    """
    if "shacl-validation-report" in response.headers.get("Content-Type", ""):
        return _describe_shacl_report(response, describe_response)
    response, patterns = extract_cause(response), _get_patterns(dialect_name)
    status_and_cause = f"{response.status_code} {response.text[:_MATCHED_LENGTH].lstrip()}"
    cause = describe_response(response)
    if re.match(_VIRTUOSO_UNPARSED_LITERAL, status_and_cause):
        cause = f"it cannot parse a literal, such as a geometry, XML or a duration ({cause})"
    if _READ_ONLY.match(status_and_cause):
        return ConfigError(
            f"the store denies write access: {cause}",
            code="store-read-only",
            where=store_name,
            hint="It is a read-only replica; use the writer's URL.",
        )
    if re.match(patterns.denial, status_and_cause):
        return ConfigError(
            f"the store denies write access: {cause}",
            code="access-denied",
            where=store_name,
            hint="Check the user and password, and that the user has update permission.",
        )
    # A phrase that the request contains may only be quoted from it.
    is_storage_error = any(phrase not in update for phrase in _STORAGE_ERROR.findall(cause))
    failure_type: type[OutcomeUnknown] = UnrecognisedFailure
    if is_storage_error or re.match(patterns.transient, status_and_cause):
        failure_type = StoreFailure
    elif response.status_code == 413 or re.match(patterns.too_large, status_and_cause):
        return RequestTooLargeError(f"the request is too large for the store: {cause}")
    elif re.match(patterns.constraint, status_and_cause):
        return ConstraintViolation(f"the store refused the update: {cause}")
    elif re.match(patterns.refusal, status_and_cause):
        return Refused(f"the store refused the update: {cause}", code="update-rejected")
    hint = "See the store's log, then try again."
    return failure_type(f"the update failed: {cause}", where=store_name, hint=hint)


def _get_patterns(dialect_name: str) -> _Patterns:
    return _PATTERNS.get(dialect_name, _PATTERNS["generic"])


def _extract_json_cause(response: Response) -> str:
    """Return the error of Neptune (code, detailedMessage), Stardog (message) or QLever."""
    with suppress(ValueError, AttributeError, RecursionError):
        fields = response.parse_json()
        parts = map(fields.get, ("code", "detailedMessage", "message", "exception"))
        return ": ".join(str(part) for part in parts if part)
    return ""


def _describe_shacl_report(
    response: Response, describe_response: Callable[[Response], str]
) -> ConstraintViolation:
    violations = parse_violations(response.text)
    if violations:
        summary = "; ".join(sorted(violation.description for violation in violations))
        response = Response(response.status_code, f"SHACL validation failed: {summary}".encode())
    error = ConstraintViolation(f"the store refused the update: {describe_response(response)}")
    error.triples = frozenset(filter(None, (violation.triple for violation in violations)))
    return error
