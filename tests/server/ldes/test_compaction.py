"""The feed of a compacted log has the latest version of each entity."""

import random
import re
import subprocess

import pytest

from syncd.errors import DataError
from syncd.log_store import compaction, version_members
from syncd.log_store.compaction import compact_log
from syncd.log_store.copy import copy_log
from syncd.log_store.patch_log import PatchLog
from syncd.log_store.patches import REPAIR_HEADER, NewPatch
from syncd.log_store.version_properties import VERSION_OF_HEADER
from syncd.server.ldes import pages as pagination
from syncd.server.ldes import publisher
from syncd.terms import XSD
from syncd.transforms.versioning.vocabulary import TYPE, VERSION_OF
from tests.server.ldes.feed_helpers import (
    LDES,
    append_versions,
    build_version_rows,
    fetch_feed,
    format_version_iri,
    list_members,
    replay_feed,
    sync_versions,
)
from tests.servers.ldes_client import install_ldes_client
from tests.support import read_quads, run_cli, wait_until


def compact_all(logs_directory, **options):
    with PatchLog(logs_directory / "ds") as log:
        compact_log(log, log.get_head().version, **options)


def format_entity(operation, name, value, graph=""):
    pairs = (f"{TYPE} <urn:Type>", f'<urn:value> "{value}"')
    return "".join(f"{operation} <urn:{name}> {pair} {graph} .\n" for pair in pairs)


def read_values(store):
    return {(s, o, g) for s, p, o, g in read_quads(store) if p == "<urn:value>"}


def describe_members(pages):
    return {
        member: (page.graphs[member], {k: v for k, v in page.objects.items() if k[0] == member})
        for page in pages
        for member in list_members([page])
    }


def test_new_and_returning_consumers_get_the_current_state(start_server, logs_directory, tmp_path):
    feed_url = f"{start_server().source}/ldes"

    def sync_replica(name, *options):
        store = str(tmp_path / name)
        result = run_cli("sync", feed_url, "--to", store, *options)
        assert result.code == 0, result.err
        assert "ldes_state_partial" not in result.err
        return read_values(store)

    names = ("unchanged", "changed", "deleted", "moved")
    sync_versions(logs_directory, *(format_entity("A", name, 1) for name in names))
    sync_replica("returning")
    sync_replica("accepting")
    sync_versions(
        logs_directory,
        format_entity("D", "changed", 1) + format_entity("A", "changed", 2),
        format_entity("D", "deleted", 1),
        format_entity("D", "moved", 1) + format_entity("A", "moved", 1, "<urn:g>"),
    )
    assert run_cli("log", "compact", logs_directory / "ds", "--keep", "0s").code == 0
    sync_versions(logs_directory, format_entity("A", "new", 1))
    expected = {
        ("<urn:unchanged>", '"1"', ""),
        ("<urn:changed>", '"2"', ""),
        ("<urn:moved>", '"1"', "<urn:g>"),
        ("<urn:new>", '"1"', ""),
    }
    assert sync_replica("new") == expected
    assert sync_replica("returning") == expected
    compact_all(logs_directory)
    assert sync_replica("accepting", "--accept-change") == expected
    assert sync_replica("returning") == expected


def test_retained_members_are_those_that_were_published(start_server, logs_directory, monkeypatch):
    monkeypatch.setattr(pagination, "PAGE_SIZE", 3000)
    rng, client, values = random.Random(1), start_server(), {}
    config = {"versionOf-property": "urn:of", "keep-versions": 2}
    for _ in range(3):
        transactions = []
        for name in rng.choices(range(10), k=12):
            rows = format_entity("D", name, values.pop(name)) if name in values else ""
            if not rows or rng.random() < 0.6:
                values[name] = rng.random()
                rows += format_entity("A", name, values[name])
                rows += f'A <urn:{name}> <urn:part> _:{name} .\nA _:{name} <urn:label> "é" .'
            transactions.append(rows)
        sync_versions(logs_directory, *transactions, **config)
        before = fetch_feed(client)
        with PatchLog(logs_directory / "ds") as log:
            compact_log(log, log.get_head().version - 3)
        assert replay_feed(fetch_feed(client)) == replay_feed(before)
        compact_all(logs_directory)
        after, published = fetch_feed(client), describe_members(before)
        assert replay_feed(after).keys() == {f"urn:{name}" for name in values}
        latest = {f[1][m, VERSION_OF][0]: m for m, f in published.items()}
        assert describe_members(after) == {member: published[member] for member in latest.values()}
    assert len(after) > 4
    assert after[0].list_objects(f"{LDES}versionAmount") == ["1"]
    assert len(list((logs_directory / "ds").glob("*latest-versions*"))) == 1


def test_compacted_page_leads_only_to_members_that_are_not_before_it(start_server, logs_directory):
    for number in range(3):
        append_versions(logs_directory / "ds", [number], hour=number)
    client = start_server()
    root, _, second_page, _ = fetch_feed(client)
    compact_all(logs_directory)
    pages = fetch_feed(client, second_page.response.url)
    assert list_members(pages) == [format_version_iri(1), format_version_iri(2)]
    append_versions(logs_directory / "ds", [3], hour=3)
    compact_all(logs_directory)
    assert len(list_members(fetch_feed(client, pages[0].response.url))) == 3
    link = "https://w3id.org/tree#node"
    assert fetch_feed(client)[0].list_objects(link) == root.list_objects(link)


@pytest.mark.parametrize("function_name", ["find_page_range", "format_latest_versions"])
def test_compaction_during_a_request_loses_no_member(
    start_server, logs_directory, monkeypatch, function_name
):
    append_versions(logs_directory / "ds", [1])
    compact_all(logs_directory)
    append_versions(logs_directory / "ds", [2], [3])
    read_page = getattr(publisher, function_name)

    def compact_and_read(*arguments):
        compact_all(logs_directory)
        return read_page(*arguments)

    monkeypatch.setattr(publisher, function_name, compact_and_read)
    assert list_members(fetch_feed(start_server())) == [*map(format_version_iri, (1, 2, 3))]


def test_repair_is_not_retained_and_a_copy_has_the_versions(start_server, logs_directory):
    append_versions(logs_directory / "ds", [1])
    rows = [("D", *row[1:]) for row in build_version_rows(1)] + build_version_rows(2)
    with PatchLog(logs_directory / "ds") as log:
        log.append([NewPatch(rows, headers={REPAIR_HEADER: '"true"'})], None)
        compact_log(log, 2)
        copy_log(log, str(logs_directory / "copy"), None)
    assert list_members(fetch_feed(start_server(), "/copy/ldes")) == [format_version_iri(1)]


@pytest.mark.parametrize(
    "content", [None, b"", b"invalid" * 1000], ids=["missing", "empty", "text"]
)
def test_corrupt_file_is_an_error_and_not_an_empty_feed(start_server, logs_directory, content):
    append_versions(logs_directory / "ds", [1])
    compact_all(logs_directory)
    append_versions(logs_directory / "ds", [2])
    client = start_server()
    page_url = fetch_feed(client)[1].response.url
    path = next((logs_directory / "ds").glob("latest-versions-*"))
    path.unlink()
    if content is not None:
        path.write_bytes(content)
    assert client.get(page_url).json()["error"] == "log-corrupt"
    with pytest.raises(DataError, match="corrupt"):
        compact_all(logs_directory)


def test_feed_without_retained_versions_declares_its_start(start_server, logs_directory):
    append_versions(logs_directory / "ds", [1])
    compact_all(logs_directory, has_feed=False)
    append_versions(logs_directory / "ds", [2])
    compact_all(logs_directory)
    root, _ = fetch_feed(start_server())
    assert root.list_objects(f"{LDES}startingFrom")
    assert not root.list_objects(f"{LDES}versionAmount")


@pytest.mark.parametrize("config", [{}, {"versionOf-property": "urn:of"}])
def test_copy_of_a_divided_snapshot_publishes_only_whole_versions(
    start_server, logs_directory, monkeypatch, config
):
    monkeypatch.setattr(compaction, "SNAPSHOT_PART_SIZE", 300)
    sync_versions(
        logs_directory,
        *(format_entity("A", name, 1) for name in range(4)),
        format_entity("D", 0, 1),
        'A <urn:1> <urn:part> _:x .\nA _:x <urn:value> "nested" .',
        **config,
    )
    compact_all(logs_directory)
    client, copy = start_server(), logs_directory / "copy"
    assert run_cli("sync", logs_directory / "ds", "--to", f"log:{copy}").code == 0
    with PatchLog(copy) as log:
        assert compact_log(log, 3).patch_count == 0
    with pytest.raises(Exception, match="409"):
        fetch_feed(client, "/copy/ldes")
    assert run_cli("log", "compact", copy, "--keep", "0s").code == 0
    states = replay_feed(fetch_feed(client, "/copy/ldes"))
    assert {entity: len(triples) for entity, triples in states.items()} == {
        "urn:1": 4,
        "urn:2": 2,
        "urn:3": 2,
    }


@pytest.mark.parametrize("date_property", ["<urn:date>", "<urn:other>"])
def test_copy_of_a_snapshot_retains_a_time_triple_that_the_entity_states(
    start_server, logs_directory, tmp_path, date_property
):
    time = f'"2024-01-01T00:00:00Z"^^<{XSD}dateTime>'
    dates = {"dated": time, "day": f'"2024-01-01"^^<{XSD}date>'}
    sync_versions(
        logs_directory,
        format_entity("A", "undated", 1),
        *(
            format_entity("A", name, 1)
            + f"A <urn:{name}> <urn:date> {date} .\nA <urn:{name}> <urn:other> {date} ."
            for name, date in dates.items()
        ),
        **{"generatedAt-property": "urn:date", "date-observed-property": date_property},
    )
    compact_all(logs_directory)
    copy = logs_directory / "copy"
    assert run_cli("sync", logs_directory / "ds", "--to", f"log:{copy}").code == 0
    store, feed_url = str(tmp_path / "replica"), f"{start_server().source[:-3]}/copy/ldes"
    assert run_cli("sync", feed_url, "--to", store).code == 0
    stored_dates = {(s, o) for s, p, o, _ in read_quads(store) if p == "<urn:date>"}
    assert stored_dates == {(f"<urn:{name}>", date) for name, date in dates.items()}


def test_copy_of_a_snapshot_has_the_versions_of_each_pipeline(start_server, logs_directory):
    for number in range(3):
        link = f"<urn:of{number}>"
        rows = [
            (op, s, link if p == f"<{VERSION_OF}>" else p, o, g)
            for op, s, p, o, g in build_version_rows(number)
        ]
        with PatchLog.open_or_create(logs_directory / "ds") as log:
            log.append([NewPatch(rows, headers={VERSION_OF_HEADER: link})], None)
        compact_all(logs_directory)
    copy = logs_directory / "copy"
    assert run_cli("sync", logs_directory / "ds", "--to", f"log:{copy}").code == 0
    members = list_members(fetch_feed(start_server(), "/copy/ldes"))
    assert members == [*map(format_version_iri, range(3))]


def test_version_link_is_found_across_chunks():
    text = f"A <urn:v> <{VERSION_OF}> <urn:e> .".encode()
    for size in range(1, len(text)):
        chunks = [text[start : start + size] for start in range(0, len(text), size)]
        assert version_members._may_have_versions(chunks)


@pytest.mark.interop
@pytest.mark.parametrize("order", ["none", "ascending"])
def test_reference_client_gets_the_latest_versions(
    start_server, logs_directory, monkeypatch, tmp_path, order
):
    monkeypatch.setattr(pagination, "PAGE_SIZE", 2**13)
    client = start_server()
    command = [*install_ldes_client(), f"{client.source}/ldes", "--ordered", order]

    save_options = ("--save", str(tmp_path / "client-state"))

    def parse_members(output):
        return set(re.findall("<(.*)> <urn:syncd:logSequence>", output))

    def read_members(*options):
        return parse_members(subprocess.check_output([*command, *options], text=True, timeout=120))

    sync_versions(logs_directory, *(format_entity("A", name, 1) for name in range(40)))
    first_members = read_members(*save_options)
    sync_versions(logs_directory, *(format_entity("D", name, 1) for name in range(0, 40, 2)))
    compact_all(logs_directory)
    sync_versions(logs_directory, format_entity("A", "new", 1))
    expected = set(list_members(fetch_feed(client)))
    assert len(expected) == 41
    assert read_members() == expected
    # This release of the client resumes at its mutable pages only with --follow.
    output_path = tmp_path / "output"
    with (
        output_path.open("w") as output,
        subprocess.Popen([*command, *save_options, "--follow"], stdout=output) as process,
    ):
        try:
            wait_until(lambda: parse_members(output_path.read_text()) >= expected - first_members)
        finally:
            process.kill()
