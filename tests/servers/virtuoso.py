"""Virtuoso Open Source, from conda-forge or else as installed from Debian."""

import shutil
from collections.abc import Mapping
from configparser import ConfigParser
from pathlib import Path

from .base import (
    HOST,
    ServerError,
    Store,
    create_cache_entry,
    find_program,
    install_conda_package,
    run,
)

Settings = Mapping[str, Mapping[str, str]]

DEBIAN_LIMITS: Settings = {
    "SPARQL": {
        "ResultSetMaxRows": "10000",
        "MaxQueryCostEstimationTime": "400",
        "MaxQueryExecutionTime": "60",
    }
}
"""What Debian's virtuoso.ini sets, and conda-forge's does not."""

_FILE_KEYS = ("DatabaseFile", "ErrorLogFile", "LockFile", "TransactionFile", "xa_persistent_file")
_ALLOW_ANONYMOUS_UPDATES = (
    "GRANT SPARQL_UPDATE TO \"SPARQL\"; DB.DBA.RDF_DEFAULT_USER_PERMS_SET('nobody', 7); checkpoint;"
)
_ADMINISTRATOR = ("dba", "dba")
_OWN_GRAPHS = {
    "http://www.openlinksw.com/schemas/virtrdf#",
    "http://www.w3.org/ns/ldp#",
    "urn:activitystreams-owl:map",
    "urn:core:services:sparql",
}


class Virtuoso(Store):
    """The package's own virtuoso.ini, with other ports and paths, and then `settings`.

    Anyone may update /sparql. With `digest`, the URLs are /sparql-auth instead.
    """

    def __init__(
        self, directory: str | Path, *, digest: bool = False, settings: Settings | None = None
    ) -> None:
        super().__init__(directory)
        self.auth = _ADMINISTRATOR if digest else None
        self.settings = settings or {}

    @classmethod
    def install(cls) -> str:
        return _install_program_and_configuration()[0]

    @property
    def url(self) -> str:
        return f"{self.origin}/sparql-auth" if self.auth else f"{self.origin}/sparql"

    def execute_sql(self, statements: str) -> str:
        """Run SQL as the administrator."""
        directory = Path(self.install()).parent
        # Debian renames the client, because unixODBC has an isql too.
        client = shutil.which("isql-vt", path=directory) or find_program("isql", directory)
        output = run(client, f"{HOST}:{self.control_port}", *_ADMINISTRATOR, f"exec={statements}")
        if "*** Error" in output:  # isql exits with 0 all the same.
            raise ServerError(output)
        return output

    def clear(self) -> None:
        """Remove all graphs but Virtuoso's own, which describe the server."""
        rows = self.select("SELECT DISTINCT ?g { GRAPH ?g { ?s ?p ?o } }")
        for graph in {row["g"]["value"] for row in rows} - _OWN_GRAPHS:
            self.update(f"DROP SILENT GRAPH <{graph}>")

    def _prepare_command(self) -> list[str]:
        configuration = ConfigParser(
            strict=False, interpolation=None, inline_comment_prefixes=(";",)
        )
        configuration.optionxform = str
        stock_lines = _install_program_and_configuration()[1].read_text().splitlines()
        configuration.read_file(map(str.strip, stock_lines))
        for section in (configuration["Database"], configuration["TempDatabase"]):
            section.update({key: Path(section[key]).name for key in _FILE_KEYS if key in section})
        configuration["Parameters"]["ServerPort"] = f"{HOST}:{self.control_port}"
        configuration["HTTPServer"]["ServerPort"] = f"{HOST}:{self.port}"
        # This section would announce the server by multicast DNS, beyond loopback.
        configuration.remove_section("Zero Config")
        configuration.read_dict(self.settings)
        with (self.directory / "virtuoso.ini").open("w") as file:
            configuration.write(file)
        # Left behind by kill -9.
        (self.directory / "virtuoso.lck").unlink(missing_ok=True)
        return [self.install(), "+foreground", "+configfile", "virtuoso.ini"]

    def _is_ready(self) -> bool:
        return self._send_request(
            "GET", f"{self.origin}/sparql", params={"query": "ASK {}"}
        ).is_success

    def _wait_until_ready(self) -> None:
        super()._wait_until_ready()
        # Granting a role twice is an error.
        granted = self.directory / "granted"
        if not granted.exists():
            self.execute_sql(_ALLOW_ANONYMOUS_UPDATES)
            granted.touch()


def _install_program_and_configuration() -> tuple[str, Path]:
    if prefix := install_conda_package("virtuoso", "virtuoso-opensource=7.2"):
        return str(prefix / "bin" / "virtuoso-t"), prefix / "var/lib/virtuoso/db/virtuoso.ini"
    program = shutil.which("virtuoso-t")
    if program is None:
        raise ServerError("install micromamba, or Debian's virtuoso-opensource-7-bin")
    # Installing the package that has virtuoso.ini would start a system service.
    with create_cache_entry("virtuoso-debian") as directory:
        configuration_file = directory / "usr/share/virtuoso-opensource-7/virtuoso.ini"
        if not configuration_file.exists():
            run("apt-get", "download", "virtuoso-opensource-7", cwd=directory)
            run("dpkg-deb", "--extract", next(directory.glob("*.deb")), directory)
    return program, configuration_file
