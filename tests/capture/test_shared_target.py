"""Source graphs that share a target graph, and mirrors that share a store."""

import pytest

from tests.capture.mirror_helpers import Mirror, format_numbers
from tests.support import run_cli


@pytest.mark.parametrize(
    ("settings", "graph"),
    [({"graphs": {"rename": {"urn:g": "urn:h"}}}, "<urn:g>"), ({"default-graph": "urn:h"}, "")],
)
def test_triple_of_merged_graphs_stays_until_both_drop_it(mirror, settings, graph):
    mirror.settings |= settings
    mirror.sync_text(format_numbers([1, 2, 3], graph) + format_numbers([1, 2, 3], "<urn:h>"))
    mirror.sync_text(format_numbers([1], graph) + format_numbers([2], "<urn:h>"))
    assert mirror.read_numbers() == [1, 2]
    assert {quad[3] for quad in mirror.read_quads()} == {"<urn:h>"}


@pytest.mark.parametrize("is_log", [False, True])
def test_mirrors_do_not_share_blank_nodes(tmp_path, store, is_log):
    log = tmp_path / "log"
    first, second = (
        Mirror(tmp_path / name, f"log:{log}" if is_log else store) for name in ("a.ttl", "b.ttl")
    )
    first.sync_text("[] <urn:p> 1 .")
    second.sync_text("[] <urn:p> 1 .")
    first.sync_text("[] <urn:p> 2 .")
    if is_log:
        run_cli("sync", log, "--to", store)
    assert Mirror(log, store).read_numbers() == [1, 2]


def test_urls_without_a_cursor_do_not_share_blank_nodes(dump_server, store):
    dump_server.body = b"[] <urn:p> 1 ."
    for directory in "aba":
        mirror = Mirror(f"{dump_server.origin}/{directory}/dump.ttl", store)
        mirror.run_sync("--no-cursor")
    assert mirror.read_numbers() == [1, 1]


def test_graph_that_is_selected_again_receives_its_deletes(mirror):
    mirror.sync_text(format_numbers([1]) + format_numbers([2, 3], "<urn:g>"))
    mirror.settings["graphs"] = {"drop": "urn:g"}
    mirror.sync_text(format_numbers([1]) + format_numbers([2], "<urn:g>"), "--accept-change")
    del mirror.settings["graphs"]
    mirror.run_sync("--accept-change")
    assert mirror.read_numbers() == [1, 2]


def test_endpoint_is_not_mirrored_into_itself(oxigraph):
    assert Mirror(oxigraph.url, oxigraph.url).get_error_code() == "invalid-setting"
