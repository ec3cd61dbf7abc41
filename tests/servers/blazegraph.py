"""Blazegraph, in the Jetty that its jar bundles."""

from . import maven
from .base import HOST, Store

_COORDINATES = "com.blazegraph:blazegraph-jar:2.1.5"
_NAMESPACE = "kb"
_RESOURCES = ("war/", "jetty.xml", "RWStore.properties")

# Applied to the jar's RWStore.properties. Quads mode supports no inference.
_MODE_PROPERTIES = """
com.bigdata.rdf.store.AbstractTripleStore.quads={quads}
com.bigdata.rdf.store.AbstractTripleStore.statementIdentifiers=false
com.bigdata.rdf.store.AbstractTripleStore.axiomsClass=com.bigdata.rdf.axioms.NoAxioms
com.bigdata.rdf.sail.truthMaintenance=false
"""


class Blazegraph(Store):
    """One namespace in quads mode, `kb`; `create_namespace` adds others."""

    @classmethod
    def install(cls) -> str:
        # `java -jar` fails on JDK 17, so the web application is served from a directory.
        maven.unpack_artifact(_COORDINATES, _RESOURCES)
        return str(maven.download_artifact(_COORDINATES))

    @property
    def url(self) -> str:
        return self._get_namespace_url(_NAMESPACE)

    def create_namespace(self, namespace: str, *, quads: bool = True, strength: str = "") -> str:
        """Create a namespace in quads or triples mode, and return its endpoint's URL."""
        properties = _MODE_PROPERTIES.format(quads=str(quads).lower())
        properties += f"com.bigdata.rdf.sail.namespace={namespace}\n"
        if strength:
            properties += f"com.bigdata.btree.keys.KeyBuilder.collator.strength={strength}\n"
        url = f"{self.origin}/blazegraph/namespace"
        self._send_checked_request(
            "POST", url, content=properties, headers={"Content-Type": "text/plain"}
        )
        return self._get_namespace_url(namespace)

    def _get_namespace_url(self, namespace: str) -> str:
        return f"{self.origin}/blazegraph/namespace/{namespace}/sparql"

    def _prepare_command(self) -> list[str]:
        classpath = self.install()
        resources = maven.unpack_artifact(_COORDINATES, _RESOURCES)
        stock_properties = (resources / "RWStore.properties").read_text()
        mode_properties = _MODE_PROPERTIES.format(quads="true")
        (self.directory / "quads.properties").write_text(stock_properties + mode_properties)
        properties = {
            "java.io.tmpdir": self.directory,
            "jetty.host": HOST,
            "jetty.home": resources / "war",
            "jetty.resourceBase": resources / "war",
            "jetty.overrideWebXml": resources / "war" / "WEB-INF" / "override-web.xml",
            "jettyXml": resources / "jetty.xml",
        }
        main = "com.bigdata.rdf.sail.webapp.NanoSparqlServer"
        arguments = (str(self.port), _NAMESPACE, "quads.properties")
        return maven.build_java_command(
            classpath, main, *arguments, heap="2g", properties=properties
        )

    def _is_ready(self) -> bool:
        return self._send_request("GET", self.query_url, params={"query": "ASK {}"}).is_success
