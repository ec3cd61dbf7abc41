"""Install the test servers, or run one in the foreground."""

import argparse
import signal
import sys
import tempfile
from contextlib import suppress

from .base import Server, ServerError
from .blazegraph import Blazegraph
from .delta import Delta
from .fuseki import Fuseki, Fuseki6
from .kafka import Kafka
from .ldes_client import install_ldes_client
from .oxigraph import Oxigraph
from .rdf4j import Rdf4j
from .virtuoso import Virtuoso

SERVERS: dict[str, type[Server]] = {
    server_class.__name__.lower(): server_class
    for server_class in (Oxigraph, Fuseki, Fuseki6, Rdf4j, Blazegraph, Virtuoso, Delta, Kafka)
}


def install_servers() -> int:
    """Install every server that can be, and name those that cannot."""
    status = 0
    installers = {name: server_class.install for name, server_class in SERVERS.items()}
    for name, install in (installers | {"ldes-client": install_ldes_client}).items():
        try:
            install()
        except ServerError as error:
            print(f"{name}: {error}", file=sys.stderr)
            status = 1
        else:
            print(f"{name}: installed", flush=True)
    return status


def run_server(name: str, directory: str | None) -> int:
    """Run a server until it exits or this process is interrupted."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix=f"{name}-") as temporary,
        SERVERS[name](directory or temporary) as server,
    ):
        print(server.url, flush=True)
        return server.process.wait()
    return 0


def main() -> int:
    """Run the command line."""
    parser = argparse.ArgumentParser(prog="python -m tests.servers", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("install", help="fetch every server")
    runner = commands.add_parser("run", help="run one server and print its URL")
    runner.add_argument("name", choices=SERVERS)
    runner.add_argument("--directory", help="keep the data here; default: a temporary directory")
    arguments = parser.parse_args()
    try:
        if arguments.command == "install":
            return install_servers()
        return run_server(arguments.name, arguments.directory)
    except ServerError as error:
        print(error, file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
