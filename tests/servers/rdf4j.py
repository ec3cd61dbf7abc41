"""RDF4J Server: its war, in Tomcat 9."""

import os
import shutil
from pathlib import Path

from . import maven
from .base import HOST, Store

_TOMCAT_VERSION = "9.0.98"
_REPOSITORY_ID = "ds"

_SERVER_XML = """\
<Server port="-1">
  <Service name="Catalina">
    <Connector address="{host}" port="{port}"/>
    <Engine name="Catalina" defaultHost="localhost">
      <Host name="localhost" autoDeploy="false">
        <Context path="/rdf4j-server" docBase="{war_directory}">
          <JarScanner><JarScanFilter tldSkip="*" pluggabilitySkip="*"/></JarScanner>
        </Context>
      </Host>
    </Engine>
  </Service>
</Server>
"""
_REPOSITORY_CONFIGURATION = """\
@prefix repository: <http://www.openrdf.org/config/repository#> .
@prefix sail: <http://www.openrdf.org/config/sail#> .

[] a repository:Repository ;
    repository:repositoryID "{repository_id}" ;
    repository:repositoryImpl [
        repository:repositoryType "openrdf:SailRepository" ;
        <http://www.openrdf.org/config/repository/sail#sailImpl> [ {sail} ]
    ] .
"""
NATIVE_SAIL = (
    'sail:sailType "openrdf:NativeStore" ; '
    '<http://www.openrdf.org/config/sail/native#tripleIndexes> "spoc,posc"'
)
SHACL_SAIL = f'sail:sailType "rdf4j:ShaclSail" ; sail:delegate [ {NATIVE_SAIL} ]'


class Rdf4j(Store):
    """One native repository, `ds`; `create_repository` adds others."""

    @classmethod
    def install(cls) -> str:
        return os.pathsep.join(map(str, cls._install_tomcat_and_war()))

    @property
    def url(self) -> str:
        return self._get_repository_url(_REPOSITORY_ID)

    @property
    def update_url(self) -> str:
        return f"{self.url}/statements"

    def create_repository(self, repository_id: str, sail: str = NATIVE_SAIL) -> str:
        """Create a repository whose sail has the Turtle properties `sail`, and return its URL."""
        url = self._get_repository_url(repository_id)
        configuration = _REPOSITORY_CONFIGURATION.format(repository_id=repository_id, sail=sail)
        self._send_checked_request(
            "PUT", url, content=configuration, headers={"Content-Type": "text/turtle"}
        )
        return url

    def _get_repository_url(self, repository_id: str) -> str:
        return f"{self.origin}/rdf4j-server/repositories/{repository_id}"

    @staticmethod
    def _install_tomcat_and_war() -> tuple[Path, Path]:
        tomcat = maven.unpack_artifact(f"org.apache.tomcat:tomcat:{_TOMCAT_VERSION}:tar.gz")
        war_directory = maven.unpack_artifact("org.eclipse.rdf4j:rdf4j-http-server:4.1.3:war")
        return tomcat / f"apache-tomcat-{_TOMCAT_VERSION}", war_directory

    def _prepare_command(self) -> list[str]:
        tomcat_home, war_directory = self._install_tomcat_and_war()
        shutil.copytree(tomcat_home / "conf", self.directory / "conf", dirs_exist_ok=True)
        server_xml = _SERVER_XML.format(host=HOST, port=self.port, war_directory=war_directory)
        (self.directory / "conf" / "server.xml").write_text(server_xml)
        (self.directory / "temp").mkdir(exist_ok=True)
        properties = {
            "catalina.home": tomcat_home,
            "catalina.base": self.directory,
            "java.io.tmpdir": self.directory / "temp",
            "org.eclipse.rdf4j.appdata.basedir": self.directory / "data",
        }
        classpath = f"{tomcat_home / 'bin'}/*"
        main = "org.apache.catalina.startup.Bootstrap"
        return maven.build_java_command(classpath, main, "start", heap="2g", properties=properties)

    def _is_ready(self) -> bool:
        response = self._send_request("GET", self.query_url, params={"query": "ASK {}"})
        if "Unknown repository" in response.text:
            self.create_repository(_REPOSITORY_ID)
        return response.is_success
