"""The commands and configuration of docs/guides/replicate-to-other-hosts.md work as shown."""

import pytest

from tests.support import format_integer, read_quads


@pytest.mark.interop
def test_replica_follows_primary_through_served_log(guide, fuseki_primary):
    guide.run_page("guides/replicate-to-other-hosts.md")
    objects = {p: o for _, p, o, _ in read_quads(guide.replace_ports("http://localhost:7878"))}
    assert objects.keys() == {"<urn:offer>", "<urn:price>"}
    assert objects["<urn:price>"] == format_integer(49)
