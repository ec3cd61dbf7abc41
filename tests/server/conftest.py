from contextlib import ExitStack

import pytest

from syncd.server.options import ServerOptions
from syncd.server.service import LogServer
from tests.server.server_helpers import ServerClient


@pytest.fixture
def logs_directory(tmp_path):
    return tmp_path / "logs"


@pytest.fixture
def start_server(logs_directory):
    """Starts a server in this process, on loopback, and returns a client for it."""
    with ExitStack() as stack:

        def start(verify=False, **options):
            server = LogServer(ServerOptions(str(logs_directory), port=0, **options))
            stack.enter_context(server)
            return stack.enter_context(ServerClient(base_url=server.url, verify=verify))

        yield start


@pytest.fixture
def client(start_server):
    """A client of a server that has the empty log `ds`."""
    client = start_server()
    client.log_id = client.call("create_datasource", name="ds", uri="urn:ds")["id"]
    return client
