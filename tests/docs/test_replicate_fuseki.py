"""The commands and configuration of docs/guides/replicate-fuseki.md work as shown."""

import pytest

from tests.support import read_quads


@pytest.mark.interop
def test_replica_equals_fuseki_primary(guide, fuseki_program):
    guide.run_page("guides/replicate-fuseki.md")
    replica_quads = read_quads(guide.replace_ports("http://localhost:7878"))
    assert replica_quads == read_quads(guide.replace_ports("http://localhost:3030/ds"))
    assert len(replica_quads) == 2
