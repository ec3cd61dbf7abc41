"""Oxigraph's server, from the `oxigraph` Python package."""

import sys
from pathlib import Path

from .base import HOST, Store, find_program


class Oxigraph(Store):
    """Oxigraph on disk: in memory it detects write conflicts that it misses on disk."""

    def __init__(self, directory: str | Path, *, union_default_graph: bool = False) -> None:
        super().__init__(directory)
        self._options = ["--union-default-graph"] * union_default_graph

    @classmethod
    def install(cls) -> str:
        return find_program("oxigraph", Path(sys.executable).parent)

    @property
    def url(self) -> str:
        return self.origin

    @property
    def query_url(self) -> str:
        return f"{self.origin}/query"

    @property
    def update_url(self) -> str:
        return f"{self.origin}/update"

    def _prepare_command(self) -> list[str]:
        arguments = ("--location", "data", "--bind", f"{HOST}:{self.port}")
        return [self.install(), "serve", *arguments, *self._options]

    def _is_ready(self) -> bool:
        return self._send_request("GET", self.query_url, params={"query": "ASK {}"}).is_success
