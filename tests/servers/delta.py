"""A stand-in for the RDF Delta patch log server.

It has Delta's routes, statuses and file layout, and Jena parses and rewrites each patch, as in
Delta. It has no locks, no fetch by patch id, and no copying or renaming of logs.
"""

import re
import uuid
from pathlib import Path

from . import maven
from .base import HOST, Server

_HAS_ID = re.compile(r"^H\s+id\s", re.MULTILINE)


class Delta(Server):
    """Patch logs, each kept as files under `data/NAME`."""

    @classmethod
    def install(cls) -> str:
        source = Path(__file__).with_name("DeltaStandIn.java")
        return maven.compile_java(source, maven.get_rdf_patch_classpath())

    @property
    def url(self) -> str:
        """The server's URL, to which a user adds `/LOG`."""
        return self.origin

    def create_log(self, name: str) -> str:
        """Create an empty log and return its URL."""
        # Delta fails on a log with no URI.
        self.call_rpc("create_datasource", name=name, uri=f"delta:{name}")
        return f"{self.url}/{name}"

    def remove_log(self, name: str) -> None:
        """Remove a log, so that its name is free for a different one."""
        self.call_rpc("remove_datasource", datasource=self._find_log_id(name))

    def append(self, name: str, text: str) -> int:
        """Append a patch and return its version. Text with no `H id` gets an id and a prev."""
        if not _HAS_ID.search(text):
            head = self.call_rpc("describe_log", datasource=self._find_log_id(name))["latest"]
            prev = f"H prev <uuid:{head.removeprefix('id:')}> .\n" if head else ""
            text = f"H id <uuid:{uuid.uuid4()}> .\n{prev}{text}"
        headers = {"Content-Type": "application/rdf-patch"}
        response = self._send_checked_request(
            "POST", f"{self.url}/{name}", content=text.encode(), headers=headers
        )
        return response.json()["version"]

    def call_rpc(self, operation: str, **argument: str) -> dict:
        """Call one of Delta's operations."""
        request = {"operation": operation, "opid": "", "arg": argument}
        return self._send_checked_request("POST", f"{self.url}/$/rpc", json=request).json()

    def _find_log_id(self, name: str) -> str:
        return self.call_rpc("describe_datasource", name=name)["id"]

    def _prepare_command(self) -> list[str]:
        return maven.build_java_command(
            self.install(), "DeltaStandIn", HOST, str(self.port), heap="512m"
        )

    def _is_ready(self) -> bool:
        return self._send_request("GET", f"{self.url}/$/ping").is_success
