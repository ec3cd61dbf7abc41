"""Implementations that apply one log to one server, each timed."""

import http.client
from contextlib import closing
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import syncd
from benchmarks.measure import SYNCD, Measurement, measure_command, measure_seconds
from syncd.config.loader import validate_settings
from syncd.config.pipeline_factory import BuildOptions, build_pipelines
from syncd.config.settings import Settings
from syncd.replication.retry import catch_up
from tests.servers import maven
from tests.servers.base import Store

UPDATE_MEDIA_TYPE = "application/sparql-update; charset=UTF-8"


@cache
def _build_jena_classpath() -> str:
    return maven.compile_java(
        Path(__file__).with_name("JenaUpdates.java"), maven.get_rdf_patch_classpath()
    )


def run_jena(*arguments: object) -> Measurement:
    command = maven.build_java_command(
        _build_jena_classpath(), "JenaUpdates", *map(str, arguments), heap="4g"
    )
    command[1:1] = ["-Dslf4j.internal.verbosity=ERROR"]
    measurement = measure_command(*command)
    return measurement._replace(seconds=float(measurement.stdout))


def run_syncd(log: Path, url: str, *options: object) -> Measurement:
    """Measure a `sync`, minus the time of a second one that applies nothing."""
    first_run, idle_run = (
        measure_command(SYNCD, "sync", log, "--to", url, *options) for _ in range(2)
    )
    assert "nothing new" in idle_run.stdout
    return Measurement(
        first_run.seconds - idle_run.seconds,
        first_run.cpu_seconds - idle_run.cpu_seconds,
        *first_run[2:],
    )


def run_sink(log: Path, url: str) -> float:
    """Return the seconds that `RDFChangesSparql` takes to commit each transaction of `log`."""
    read_patch, sink = syncd.read_patch, syncd.RDFChangesSparql(url)
    return measure_seconds(lambda: read_patch(log, sink))


def record_requests(log: Path, server: Store) -> list[bytes]:
    """Apply `log` to `server`, and return each update request."""
    settings = validate_settings(
        Settings, {"pipelines": [{"source": str(log), "target": server.url}]}
    )
    (pipeline,) = build_pipelines(settings, settings.pipelines[0], BuildOptions())
    requests, send = [], pipeline.store.update

    def record_update(update):
        requests.append(update.encode())
        send(update)

    pipeline.store.update = record_update
    with closing(pipeline):
        catch_up(pipeline)
    return requests


def post_requests(url: str, bodies: list[bytes], content_type: str = UPDATE_MEDIA_TYPE) -> float:
    parts = urlsplit(url)

    def send_requests() -> None:
        with closing(http.client.HTTPConnection(parts.netloc)) as connection:
            for body in bodies:
                connection.request("POST", parts.path, body, {"Content-Type": content_type})
                response = connection.getresponse()
                text = response.read()
                assert response.status < 300, text

    return measure_seconds(send_requests)


def build_patch_requests(log: Path, rows: int = 10_000) -> list[bytes]:
    """Split `log` at transaction boundaries into requests for Fuseki's own patch endpoint."""
    bodies, lines, count = [], [], 0
    with log.open("rb") as file:
        for line in file:
            lines.append(line)
            count += line[:2] in (b"A ", b"D ")
            if count >= rows and line.startswith(b"TC"):
                bodies.append(b"".join(lines))
                lines, count = [], 0
    return [*bodies, b"".join(lines)] if lines else bodies


def compute_digest(server: Store) -> tuple[str, ...]:
    """Return the quad count and a checksum, computed by `server`."""
    quad = 'MD5(CONCAT(STR(?g), " ", STR(?s), " ", STR(?p), " ", STR(?o)))'
    number = (
        f'<http://www.w3.org/2001/XMLSchema#integer>(SUBSTR(REPLACE({quad}, "[a-f]", ""), 1, 8))'
    )
    (row,) = server.select(
        f"SELECT (COUNT(*) AS ?count) (SUM(COALESCE({number}, 0)) AS ?sum) "
        "{ GRAPH ?g { ?s ?p ?o } FILTER(?g != <urn:syncd:state>) }"
    )
    return row["count"]["value"], row["sum"]["value"]
