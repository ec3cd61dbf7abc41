"""The members of a feed whose log a versioning pipeline has written."""

import random
from itertools import pairwise

import pytest

from syncd import terms
from syncd.log_store.patch_log import PatchLog
from syncd.log_store.patches import NewPatch
from syncd.transforms.versioning.vocabulary import (
    DATE_TIME,
    GENERATED_AT,
    TOMBSTONE,
    TYPE,
    VERSION_OF,
)
from tests.server.ldes.feed_helpers import (
    TREE,
    build_version_rows,
    fetch_feed,
    list_members,
    replay_feed,
    sync_versions,
)
from tests.support import run_cli

ENTITY = "<http://example.org/a>"
TYPE_TRIPLE = (ENTITY, TYPE, "<urn:Type>")


def format_rows(op, triples, graph=""):
    return "".join(f"{op} {' '.join(triple)} {graph} .\n" for triple in triples)


def build_state(year, value):
    date = f'"{year}-01-01T00:00:00Z"^^{DATE_TIME}'
    return {TYPE_TRIPLE, (ENTITY, "<urn:date>", date), (ENTITY, "<urn:value>", f'"{value}"')}


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"keep-state": True, "keep-versions": 1, "version-graph": "urn:versions"},
        {"generatedAt-property": "urn:date", "versionOf-property": "urn:of", "delimiter": "#"},
    ],
)
def test_latest_state_is_selected_with_equal_or_decreasing_dates(
    start_server, logs_directory, config
):
    client, previous = start_server(), set()
    states = [build_state(2024, 1), build_state(2024, 2), set(), build_state(2020, 3)]
    for version_count, state in enumerate(states, 1):
        rows = format_rows("D", previous - state) + format_rows("A", state - previous)
        sync_versions(logs_directory, rows, **config)
        pages, previous = fetch_feed(client), state
        assert replay_feed(pages) == ({ENTITY[1:-1]: state} if state else {})
        assert len(set(list_members(pages))) == version_count


@pytest.mark.parametrize("graphs", [("<urn:g1>", "<urn:g2>"), ("<urn:g2>", "<urn:g1>")])
def test_member_that_moves_to_another_graph_remains(start_server, logs_directory, graphs):
    state = build_state(2024, 1)
    move = format_rows("D", state, graphs[0]) + format_rows("A", state, graphs[1])
    sync_versions(logs_directory, format_rows("A", state, graphs[0]), move)
    pages = fetch_feed(start_server())
    assert replay_feed(pages) == {ENTITY[1:-1]: state}
    graph = pages[-1].objects[list_members(pages)[-1], "urn:syncd:graph"]
    assert graph == [graphs[1][1:-1]]


def test_repaired_version_is_not_published_again(start_server, logs_directory, tmp_path):
    old, new = build_state(2024, 1), build_state(2025, 2)
    change = format_rows("D", old - new) + format_rows("A", new - old)
    sync_versions(logs_directory, format_rows("A", old), change)
    version = f"{ENTITY[:-1]}/2024-01-01T00:00:00Z>"
    rows = [
        ("D", version, f"<{VERSION_OF}>", ENTITY, ""),
        ("D", version, f"<{GENERATED_AT}>", f'"2024-01-01T00:00:00Z"^^{DATE_TIME}', ""),
    ]
    with PatchLog(logs_directory / "ds") as log:
        head = log.append([NewPatch(rows)], None)
        result = run_cli("verify", "--repair", "--config", tmp_path / "syncd.yaml")
        assert log.get_head().version > head.version, result.err
    assert replay_feed(fetch_feed(start_server())) == {ENTITY[1:-1]: new}


def test_state_is_never_read_as_metadata(start_server, logs_directory):
    state = {
        TYPE_TRIPLE,
        (ENTITY, TYPE, TOMBSTONE),
        (ENTITY, f"<{VERSION_OF}>", "<http://example.org/>"),
        (ENTITY, f"<{GENERATED_AT}>", f'"1999-01-01T00:00:00Z"^^{DATE_TIME}'),
        (ENTITY, f"<{TREE}node>", "<urn:page>"),
        (ENTITY, "<urn:text>", terms.format_literal('" . }\n<> <_:b> \\u0020 \x01 é')),
    }
    rows = format_rows("A", [*state, (ENTITY, "<urn:link>", "<urn:a\\u0020b>")])
    sync_versions(logs_directory, rows, **{"keep-state": True})
    expected = state | {(ENTITY, "<urn:link>", "<urn:a%20b>")}
    assert replay_feed(fetch_feed(start_server())) == {ENTITY[1:-1]: expected}


def test_rows_in_any_order_with_shared_and_cyclic_blank_nodes(start_server, logs_directory):
    rows = [("A", "<_:x>", "<urn:next>", "<_:y>", ""), ("A", "<_:y>", "<urn:next>", "<_:x>", "")]
    for number in (1, 2):
        rows += build_version_rows(number)
        rows.append(("A", rows[-1][1], "<urn:part>", "<_:x>", ""))
    rows += [("A", "<_:x>", "<urn:other>", '"in another graph"', "<urn:g>")]
    random.Random(1).shuffle(rows)
    with PatchLog.open_or_create(logs_directory / "ds") as log:
        log.append([NewPatch(rows)], None)
    first, second = replay_feed(fetch_feed(start_server())).values()
    assert len(first) == len(second) == 4
    assert len({s for s, _, _ in first | second if s.startswith("_:")}) == 4


@pytest.mark.parametrize("is_served", [False, True])
def test_restored_version_is_not_published_again(start_server, logs_directory, is_served):
    states = [set(), *(build_state(year, year) for year in (2023, 2024, 2025))]
    changes = [format_rows("D", a - b) + format_rows("A", b - a) for a, b in pairwise(states)]
    sync_versions(logs_directory, *changes, **{"keep-versions": 2})
    client = start_server()
    log = client.source if is_served else logs_directory / "ds"
    result = run_cli("log", "restore", log, "--at", "2", "--yes", "--force")
    assert "appended version 4" in result.out, result.err
    assert replay_feed(fetch_feed(client)) == {ENTITY[1:-1]: states[-1]}
