"""Derives candidate query and update URLs from a store's URL."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit


class Endpoints(NamedTuple):
    """A query URL and the update URLs that may belong to it."""

    query: str
    updates: list[str]
    """In order of decreasing probability."""


def guess_endpoints(url: str, query_url: str | None = None) -> list[Endpoints]:
    """Return candidates, most probable first. All but `query_url` have the origin of `url`."""
    parts = urlsplit(url)
    path = parts.path.rstrip("/")
    if match := re.match(r"/?dataset(/[^/]+)", parts.fragment):
        path += match[1]  # Fuseki's web interface.
    path = re.sub(r"/rdf4j-workbench(/repositories/[^/]+).*", r"/rdf4j-server\1", path)

    def build_url(path: str) -> str:
        return parts._replace(path=path or "/", fragment="").geturl()

    candidates = [
        Endpoints(build_url(query), [*map(build_url, updates)])
        for query, updates in _list_candidate_paths(path)
    ]
    if query_url:
        return [Endpoints(query_url, list(dict.fromkeys([url, *candidates[0].updates])))]
    if parts.path.endswith("/") and path:
        # Some servers redirect to the trailing slash, which is then the only URL that responds.
        candidates.insert(1, Endpoints(url, [url]))
    return candidates


def get_login_endpoints(endpoints: Endpoints) -> Endpoints | None:
    """Return the /sparql-auth endpoints for /sparql, where Virtuoso ignores credentials."""
    parts = urlsplit(endpoints.query)
    if not parts.path.endswith("/sparql") or endpoints.query not in endpoints.updates:
        return None
    url = parts._replace(path=f"{parts.path}-auth").geturl()
    return Endpoints(url, [url])


def _list_candidate_paths(path: str) -> list[tuple[str, list[str]]]:
    base, _, last_segment = path.rpartition("/")
    if repository := re.fullmatch(r"(.*/repositories/[^/]+)(?:/statements)?", path):
        return [(repository[1], [f"{repository[1]}/statements"])]
    if last_segment in ("update", "statements"):
        return [(query, [path]) for query in (f"{base}/query", f"{base}/sparql", base, path)]
    if last_segment in ("query", "sparql"):
        return [(path, [path, f"{base}/update", base, f"{path}/statements"])]
    if not path:
        return [
            ("/query", ["/update"]),
            ("/sparql", ["/sparql", "/update"]),
            ("", ["", "/update", "/statements"]),
        ]
    candidates = [
        (path, [path, f"{path}/update", f"{path}/statements"]),
        (f"{path}/query", [f"{path}/update", path]),
        (f"{path}/sparql", [f"{path}/sparql", f"{path}/update", path]),
    ]
    if last_segment == "store" or (base and last_segment in ("data", "get", "patch")):
        candidates += [(f"{base}/{name}", [f"{base}/update", base]) for name in ("query", "sparql")]
    return candidates
