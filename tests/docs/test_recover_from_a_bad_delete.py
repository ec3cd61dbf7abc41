"""The commands of docs/guides/recover-from-a-bad-delete.md restore the primary and its replicas."""

import httpx
import pytest

from tests.support import read_quads

PAGE = "guides/recover-from-a-bad-delete.md"


def read_labelled_quads(dataset_url):
    """Return the primary's N-Quads lines, in which Jena encodes each blank node's label."""
    response = httpx.get(dataset_url, headers={"Accept": "application/n-quads"})
    return sorted(response.raise_for_status().text.splitlines())


@pytest.mark.interop
def test_restore_returns_same_blank_nodes_to_primary_and_replicas(guide, fuseki_primary):
    guide.run_page(PAGE, "Reproduce the accident")
    search_url = guide.replace_ports("http://localhost:7878")
    assert read_labelled_quads(fuseki_primary) == []
    assert read_quads(search_url) == set()
    guide.run_page(PAGE, "Find the transaction", "Restore the primary", "Check the replicas")
    guide.stop_commands("syncd run")
    assert len(read_labelled_quads(fuseki_primary)) == 4
    assert len(read_quads(search_url)) == 4
    assert read_quads(str(guide.directory / "reports")) == read_quads(search_url)
    # The primary logs the restored quads with their original labels.
    exported = guide.run_command("syncd log export patches --literal-equality value")
    assert exported == (guide.directory / "before.nq").read_text()
    assert exported.count("_:") == 5
