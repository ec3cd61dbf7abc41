"""A store behind a SPARQL endpoint."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

from syncd.errors import ConfigError, OutcomeUnknown, Refused, RequestTooLargeError, Unavailable
from syncd.formats.sparql_results import parse_bindings
from syncd.http.client import ConnectionOptions, HttpClient, RedirectError, strip_url_secrets
from syncd.http.messages import Response, TextBody
from syncd.stores.base import JSON_RESULTS, ResultTruncatedError
from syncd.stores.blazegraph_collation import IDENTICAL_STRENGTH_PROPERTY, find_unnormalized_terms
from syncd.stores.dialects import DIALECTS, Dialect, detect_dialect
from syncd.stores.endpoint_discovery import Endpoints, get_login_endpoints, guess_endpoints
from syncd.stores.failures import (
    QueryTermError,
    classify_update_error,
    extract_cause,
    has_error_body,
    is_refusal,
)
from syncd.stores.update_templates import build_validation_request
from syncd.stores.virtuoso_updates import INLINE_DATA_PRAGMA, describe_cost_limit, is_masked_error

# Without the charset, RDF4J reads a body as Latin-1.
_QUERY_MEDIA_TYPE = "application/sparql-query; charset=UTF-8"
_UPDATE_MEDIA_TYPE = "application/sparql-update; charset=UTF-8"
_WRONG_ENDPOINT_STATUSES = (404, 405, 406, 415, 501)
_FUSEKI_WRONG_ENDPOINT = re.compile("(?:Error 400: )?No (?:operation|endpoint) for request")
_TIMEOUT_MESSAGE = re.compile("timed out|timeout", re.IGNORECASE)
_SOCKET_BUFFER_SIZE = 32_000
_MAX_COPIED_SIZE = 2**22


class RemoteStore:
    """A `Store` that uses the SPARQL protocol. It connects on first use."""

    is_exclusive = False

    def __init__(
        self,
        url: str,
        options: ConnectionOptions | None = None,
        *,
        query_url: str | None = None,
        dialect: str | None = None,
    ) -> None:
        self.name = strip_url_secrets(url)
        self._client = HttpClient(url, options or ConnectionOptions(), query_url)
        self._candidates = guess_endpoints(url, query_url)
        self._endpoints = self._candidates[0]
        self._has_updated = False
        if dialect and dialect not in DIALECTS:
            raise ConfigError(
                f"dialect {dialect!r} is not supported",
                code="unknown-dialect",
                hint=f"Use {', '.join(DIALECTS)}.",
            )
        self._configured_dialect = DIALECTS[dialect] if dialect else None
        self._dialect: Dialect | None = None

    @property
    def dialect(self) -> Dialect:
        """The server's dialect. The first access connects."""
        return self.connect()

    def connect(self) -> Dialect:
        """Discover the endpoints and the dialect, unless that is done, and return the dialect."""
        self._dialect = self._dialect or self._discover_endpoints()
        return self._dialect

    def exists(self) -> bool:
        """Return true: a missing dataset is an error on connection."""
        return True

    def select(self, query: str) -> list[dict[str, str]]:
        """Return all solutions of `query`."""
        self.connect()
        response = self._send_query(self._endpoints.query, query)
        self._check_query_response(response)
        return list(parse_bindings([response.content], self.name))

    def query(self, query: str, accept: str, *, inferred: bool = True) -> Iterator[bytes]:
        """Stream the result of `query` in the media type `accept`."""
        headers = {"Content-Type": _QUERY_MEDIA_TYPE, "Accept": accept}
        parameter, url = self.connect().inference_parameter, self._endpoints.query
        if parameter and not inferred:
            url = _set_parameter(url, parameter, "false")
        with self._client.stream("POST", url, query.encode(), headers) as response:
            self._check_query_response(response)
            yield from response.iter_bytes()

    def update(self, update: str) -> None:
        """Send `update`. The first call also discovers the update URL."""
        body = update.encode() if len(update) <= _MAX_COPIED_SIZE else TextBody(update)
        limit = self.connect().max_request_size
        if limit and len(body) > limit:
            raise RequestTooLargeError(
                f"{self.dialect.title} accepts at most {limit >> 20} MiB in one request"
            )
        if len(body) > _SOCKET_BUFFER_SIZE and len(self._endpoints.updates) > 1:
            # A wrong endpoint may disconnect before its response can be read.
            self.update(build_validation_request([]))
        first_response = None
        for url in self._endpoints.updates:
            response = self._send_update(url, body)
            if response.is_success:
                self._endpoints, self._has_updated = self._endpoints._replace(updates=[url]), True
                return
            if is_masked_error(response.text) and update.startswith(INLINE_DATA_PRAGMA):
                # Nothing was executed. Without the pragma, Virtuoso reports the actual error.
                # A size error there is due to the missing pragma, so the first error stands.
                with suppress(RequestTooLargeError):
                    self.update(update.removeprefix(INLINE_DATA_PRAGMA))
                    return
            if not _is_wrong_endpoint(response) or self._has_updated:
                raise classify_update_error(
                    response, update, self.dialect.name, self.name, self._describe_response
                )
            first_response = first_response or response
        assert first_response
        raise ConfigError(
            f"the endpoint rejects updates: {self._client.describe_response(first_response)}",
            code="update-endpoint-not-found",
            where=self.name,
            hint="Specify the update URL of a writable dataset, and query-url if it differs.",
        )

    def read_resource_lines(self, resource: str) -> Iterator[str]:
        """Stream, as CSV lines, a resource below the query URL, such as RDF4J's `contexts`."""
        self.connect()
        parts = urlsplit(self._endpoints.query)
        url = parts._replace(path=f"{parts.path.rstrip('/')}/{resource}").geturl()
        with self._client.stream("GET", url, headers={"Accept": "text/csv"}) as response:
            self._check_query_response(response)
            yield from response.iter_lines()

    def describes_union_default_graph(self) -> bool:
        """Return whether the service description has the feature `sd:UnionDefaultGraph`."""
        self.connect()
        url, headers = self._endpoints.query, {"Accept": "text/turtle"}
        with suppress(ConfigError), self._client.stream("GET", url, headers=headers) as response:
            return b"UnionDefaultGraph" in response.read_prefix(2**16)
        return False

    def release_lock(self) -> None:
        """Do nothing: a server has no lock to release."""

    def disconnect(self) -> None:
        """Close the pooled connections."""
        self._client.disconnect()

    def close(self) -> None:
        """Close the HTTP client."""
        self._client.close()

    def _send_query(self, url: str, query: str) -> Response:
        headers = {"Content-Type": _QUERY_MEDIA_TYPE, "Accept": JSON_RESULTS}
        return self._client.request("POST", url, query.encode(), headers)

    def _evaluate_expression(self, url: str, expression: str) -> Response:
        return self._send_query(url, f"SELECT ?syncd WHERE {{ BIND({expression} AS ?syncd) }}")

    def _discover_endpoints(self) -> Dialect:
        """Set `_endpoints` to the first candidate that responds, and return its dialect."""
        errors: list[ConfigError] = []
        for candidate in self._candidates:
            try:
                response = self._evaluate_expression(candidate.query, "1")
            except RedirectError as redirect:
                errors.append(redirect)
                continue
            if _is_result(response):
                path = urlsplit(candidate.query).path
                dialect = (
                    self._configured_dialect
                    or detect_dialect(response.headers, path)
                    or self._probe_dialect(candidate.query)
                )
                self._endpoints = (
                    self._select_virtuoso_endpoint(candidate)
                    if dialect.has_login_path
                    else candidate
                )
                if dialect.name == "blazegraph":
                    self._check_quads_mode(candidate.query)
                    if self._has_identical_collation(candidate.query):
                        return replace(dialect, find_merged_terms=find_unnormalized_terms)
                return dialect
            if response.status_code >= 500 and response.status_code not in _WRONG_ENDPOINT_STATUSES:
                raise Unavailable(
                    f"the store returned an error: {self._client.describe_response(response)}",
                    code="query-failed",
                    where=self.name,
                )
            description = (
                self._client.describe_response(response)
                if response.is_error
                else "not a SPARQL result"
            )
            errors.append(
                ConfigError(
                    f"the URL is not a SPARQL endpoint: {description}",
                    code="query-endpoint-not-found",
                    where=self.name,
                    hint="Check the URL and that the dataset exists, or set query-url.",
                )
            )
        raise errors[0]

    def _probe_dialect(self, url: str) -> Dialect:
        """Detect the dialect by server-specific functions, since a proxy may hide the headers."""
        for dialect in DIALECTS.values():
            if dialect.probe and re.search(
                dialect.probe[1], self._evaluate_expression(url, dialect.probe[0]).text
            ):
                return dialect
        return DIALECTS["generic"]

    def _check_quads_mode(self, url: str) -> None:
        response = self._send_query(url, "ASK { GRAPH <urn:syncd:probe> { ?s ?p ?o } }")
        if "QuadsOperationInTriplesModeException" in response.text:
            raise ConfigError(
                "this Blazegraph namespace is in triples mode, so it has no named graph for the "
                "cursor",
                code="named-graphs-unsupported",
                where=self.name,
                hint="Use a namespace created in quads mode "
                "(com.bigdata.rdf.store.AbstractTripleStore.quads=true).",
            )

    def _has_identical_collation(self, query_url: str) -> bool:
        url = re.sub(r"(/namespace/[^/?]+)/sparql", r"\1/properties", query_url)
        with suppress(ConfigError):  # A proxy may deny this resource.
            response = self._client.request("GET", url, headers={"Accept": "text/plain"})
            return IDENTICAL_STRENGTH_PROPERTY in response.text
        return False

    def _select_virtuoso_endpoint(self, endpoints: Endpoints) -> Endpoints:
        if self._client.has_login and (login_endpoints := get_login_endpoints(endpoints)):
            with suppress(ConfigError):  # The login may be for a proxy in front.
                if _is_result(self._evaluate_expression(login_endpoints.query, "1")):
                    return login_endpoints
        is_shared_url = endpoints.query in endpoints.updates
        return endpoints._replace(updates=[endpoints.query]) if is_shared_url else endpoints

    def _check_query_response(self, response: Response) -> None:
        if response.status_code == 400:
            raise Refused(
                f"the store refused the query: {self._describe_response(response)}",
                code="query-rejected",
                where=self.name,
            )
        if not response.is_success:
            status_and_cause = f"{response.status_code} {extract_cause(response).text.lstrip()}"
            is_term_error = is_refusal(self.dialect.name, status_and_cause)
            raise (QueryTermError if is_term_error else Unavailable)(
                f"the query failed: {self._describe_response(response)}",
                code="query-failed",
                where=self.name,
            )
        if "X-SPARQL-MaxRows" in response.headers or "X-SQL-State" in response.headers:
            raise ResultTruncatedError(self.name)

    def _describe_response(self, response: Response) -> str:
        if not response.is_error:
            return self._client.describe_response(response)
        return self._client.describe_response(extract_cause(response)) + describe_cost_limit(
            response.text
        )

    def _send_update(self, url: str, body: bytes | TextBody) -> Response:
        headers = {"Content-Type": _UPDATE_MEDIA_TYPE}
        if isinstance(body, TextBody):  # http.client would use chunked transfer encoding.
            headers["Content-Length"] = str(len(body))
        response = self._client.request(
            "POST", url, body, headers, writes=True, allowed_statuses=(429,)
        )
        # QLever reports a timeout as 429, and does not roll back.
        if response.status_code == 429 and _TIMEOUT_MESSAGE.search(response.text):
            message = f"the update timed out: {self._client.describe_response(response)}"
            raise OutcomeUnknown(message, code="response-timeout", where=self.name)
        self._client.check_status(response, url, writes=True)
        if response.is_success and has_error_body(response):
            return Response(500, response.text.encode())
        return response


def _set_parameter(url: str, name: str, value: str) -> str:
    parts = urlsplit(url)
    others = [text for text in parts.query.split("&") if text.partition("=")[0] not in ("", name)]
    return parts._replace(query="&".join([*others, f"{name}={value}"])).geturl()


def _is_wrong_endpoint(response: Response) -> bool:
    if response.status_code == 400:
        return bool(_FUSEKI_WRONG_ENDPOINT.match(response.text))
    return response.status_code in _WRONG_ENDPOINT_STATUSES


def _is_result(response: Response) -> bool:
    try:
        return response.is_success and bool(list(parse_bindings([response.content], "")))
    except Unavailable:
        return False
