"""examples/ldes-feed, and the reference client."""

import os
import re
import shutil
import subprocess
import time

import pytest

from syncd.server.ldes import pages as pagination
from tests.server.ldes.feed_helpers import (
    append_versions,
    fetch_feed,
    list_members,
    replay_feed,
    sync_versions,
)
from tests.server.server_helpers import ServerClient, read_server_url, run_process
from tests.servers.ldes_client import install_ldes_client
from tests.support import EXAMPLES, SYNCD, wait_until


def test_example_publishes_a_patch_log(tmp_path):
    for name in ("ldes-feed", "versioning"):
        ignore = shutil.ignore_patterns("logs", "state", "store")
        shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=ignore)
    config_file = tmp_path / "ldes-feed" / "syncd.yaml"
    config_file.write_text(config_file.read_text().replace("serve:", 'serve:\n  listen: "0"'))
    with (
        run_process(SYNCD, "run", "--config", config_file) as daemon,
        ServerClient(base_url=read_server_url(daemon), verify=False) as client,
    ):
        wait_until(lambda: client.get("/products/ldes").is_success)
        wait_until(lambda: len(list_members(fetch_feed(client, "/products/ldes"))) == 4)
        ((entity, triples),) = replay_feed(fetch_feed(client, "/products/ldes")).items()
    assert entity == "https://shop.example/product/kettle"
    assert [o[:7] for _, p, o in triples if p == "<https://schema.org/price>"] == ['"54.95"']


def test_nightly_dump_becomes_a_feed(start_server, logs_directory, tmp_path):
    client, dump_file = start_server(), tmp_path / "dump.ttl"
    unchanged = "<urn:a> a <urn:Type> ; <urn:part> [ <urn:value> 1 ] ."
    for changed in ("<urn:b> a <urn:Type> .", "<urn:c> a <urn:Type> ."):
        dump_file.write_text(f"{unchanged} {changed}")
        os.utime(dump_file, (0, time.time() - 60))  # A recent file may still be being written.
        sync_versions(logs_directory, source="dump.ttl")
    pages = fetch_feed(client)
    assert len(list_members(pages)) == 4
    assert replay_feed(pages).keys() == {"urn:a", "urn:c"}


@pytest.mark.interop
@pytest.mark.parametrize("order", ["none", "ascending"])
def test_reference_client_reads_every_version(start_server, logs_directory, monkeypatch, order):
    monkeypatch.setattr(pagination, "PAGE_SIZE", 2**14)
    append_versions(logs_directory / "ds", range(100), *([n] for n in range(100, 200)))
    type_row = "<urn:a> <http://www.w3.org/1999/02/22-rdf-syntax-ns#type> <urn:Type> <urn:g> ."
    blank_rows = 'A <urn:a> <urn:part> _:x <urn:g> .\nA _:x <urn:value> "nested" <urn:g> .'
    sync_versions(logs_directory, f"A {type_row}\n{blank_rows}", f"D {type_row}")
    pages = fetch_feed(start_server())
    command = [*install_ldes_client(), str(pages[0].response.url), "--ordered", order]
    output = subprocess.run(command, capture_output=True, check=True, text=True, timeout=120).stdout
    # The client prints one quad a line, in a mixture of N-Quads and Turtle.
    members = re.findall("<(.*)> <urn:syncd:logSequence>", output)
    expected = list_members(pages)
    assert len(expected) == 202
    assert sorted(members) == sorted(expected)
    values = re.findall('<urn:value> "(.*)"', output)
    assert sorted(values) == sorted(["nested", *map(str, range(200))])
