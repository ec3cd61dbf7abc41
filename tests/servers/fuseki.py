"""Apache Jena Fuseki with a TDB2 dataset."""

import time
from pathlib import Path

from syncd.stores.update_templates import build_jena_clear_update

from . import maven
from .base import START_SECONDS, ServerError, Store

_CONFIGURATION = """\
PREFIX fuseki: <http://jena.apache.org/fuseki#>
PREFIX tdb2: <http://jena.apache.org/2016/tdb#>

[] a fuseki:Service ;
    fuseki:name "ds" ;
    fuseki:endpoint
        [ fuseki:operation fuseki:query ],
        [ fuseki:operation fuseki:query ; fuseki:name "query" ],
        [ fuseki:operation fuseki:query ; fuseki:name "sparql" ],
        [ fuseki:operation fuseki:update ],
        [ fuseki:operation fuseki:update ; fuseki:name "update" ],
        [ fuseki:operation fuseki:patch ],
        [ fuseki:operation fuseki:patch ; fuseki:name "patch" ],
        [ fuseki:operation fuseki:gsp-rw ],
        [ fuseki:operation fuseki:gsp-rw ; fuseki:name "data" ] ;
    fuseki:dataset <#dataset> .

[] a fuseki:Service ;
    fuseki:name "read-only" ;
    fuseki:endpoint
        [ fuseki:operation fuseki:query ],
        [ fuseki:operation fuseki:query ; fuseki:name "query" ] ;
    fuseki:dataset <#dataset> .

<#dataset> a tdb2:DatasetTDB2 ;
    tdb2:location "data" ;
    tdb2:unionDefaultGraph %s .
"""


class Fuseki(Store):
    """The dataset is /ds; /read-only serves the same data for queries alone."""

    version = maven.JENA_VERSION
    min_java_version = 17

    def __init__(self, directory: str | Path, *, union_default_graph: bool = False) -> None:
        super().__init__(directory)
        self.union_default_graph = union_default_graph

    @classmethod
    def install(cls) -> str:
        maven.install_java(cls.min_java_version)
        return maven.resolve_classpath(
            "fuseki", f"org.apache.jena:jena-fuseki-server:{cls.version}"
        )

    @property
    def url(self) -> str:
        return f"{self.origin}/ds"

    @property
    def query_url(self) -> str:
        return f"{self.url}/query"

    @property
    def update_url(self) -> str:
        return f"{self.url}/update"

    @property
    def patch_url(self) -> str:
        """Where Jena itself applies an RDF Patch."""
        return f"{self.url}/patch"

    @property
    def read_only_url(self) -> str:
        """A dataset URL that does not accept updates."""
        return f"{self.origin}/read-only"

    def clear(self) -> None:
        """DROP ALL leaves decimals such as 1.50 in the default graph."""
        self.update(f"DROP ALL ; {build_jena_clear_update('')}")

    def create_backup(self) -> Path:
        """Have Fuseki take a backup, and return its .nq.gz file."""
        task_id = self._send_checked_request("POST", f"{self.origin}/$/backup/ds").json()["taskId"]
        deadline = time.monotonic() + START_SECONDS
        task = {}
        while "finished" not in task and time.monotonic() < deadline:
            time.sleep(0.05)
            task = self._send_checked_request("GET", f"{self.origin}/$/tasks/{task_id}").json()
        if not task.get("success"):
            raise ServerError(f"the backup failed: {task}")
        backups = (self.directory / "run" / "backups").glob("*.nq.gz")
        return max(backups, key=lambda path: path.stat().st_mtime_ns)

    def _prepare_command(self) -> list[str]:
        union = "true" if self.union_default_graph else "false"
        (self.directory / "fuseki.ttl").write_text(_CONFIGURATION % union)
        main = "org.apache.jena.fuseki.main.cmds.FusekiServerCmd"
        arguments = ("--localhost", f"--port={self.port}", "--config=fuseki.ttl")
        return maven.build_java_command(
            self.install(), main, *arguments, heap="2g", min_version=self.min_java_version
        )

    def _is_ready(self) -> bool:
        return self._send_request("GET", self.query_url, params={"query": "ASK {}"}).is_success


class Fuseki6(Fuseki):
    """The same configuration on Jena 6."""

    version = "6.2.0"
    min_java_version = 21

    @classmethod
    def install(cls) -> str:
        maven.install_java(cls.min_java_version)
        return str(maven.download_artifact(f"org.apache.jena:jena-fuseki-server:{cls.version}"))
