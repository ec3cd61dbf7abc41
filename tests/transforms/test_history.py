"""The `history` command, and the manual's equivalent SPARQL queries."""

import re
from contextlib import closing
from pathlib import Path

import pytest

from syncd.cli.pipeline_selection import PipelineSelection
from syncd.config.store_factory import open_target
from syncd.stores.embedded import EmbeddedStore
from syncd.terms import XSD
from tests.servers.fuseki import Fuseki
from tests.servers.rdf4j import Rdf4j
from tests.servers.virtuoso import Virtuoso
from tests.support import run_cli
from tests.transforms.helpers import GENERATED_AT, TYPE, TYPED, VERSION_OF, Project, build_date

CUSTOM = {"generatedAt_property": "urn:at", "versionOf_property": "urn:of", "delimiter": "#"}


def check_history(directory, target, settings=(), graph="", **config):
    project = Project(directory, target, settings, date_observed_property="<urn:date>", **config)
    transactions = [
        [
            f"A S {TYPED}",
            f"A S <urn:date> {build_date(1)}",
            "A S P _:a",
            "A _:a P _:b",
            'A _:b P "x"',
        ],
        ['D _:b P "x"', 'A _:b P "y"', f"A <urn:s:longer> {TYPED}"],
        [f"D S <urn:date> {build_date(1)}", f"A S <urn:date> {build_date(5)}"],
        [f"D S {TYPED}"],
    ]
    project.sync(*(f"[{' / '.join(f'{row} {graph}' for row in rows)}]" for rows in transactions))
    history = run_cli("history", project.target, "urn:s", "--json").json["versions"]
    x, y = (f'<urn:p> [ <urn:p> [ <urn:p> "{text}" ] ]' for text in "xy")
    assert [(version["change"], version["deleted"], version["added"]) for version in history] == [
        ("created", [], [f"{TYPE} <urn:T>", f"<urn:date> {build_date(1)}", x]),
        ("changed", [x], [y]),
        ("changed", [f"<urn:date> {build_date(1)}"], [f"<urn:date> {build_date(5)}"]),
        ("deleted", [f"{TYPE} <urn:T>", f"<urn:date> {build_date(5)}", y], []),
    ]
    past_state = run_cli("history", project.target, "urn:s", "--at", "2024-01-04").out
    assert (
        len(past_state.splitlines()) == 5
        and '"y"' in past_state
        and f"<urn:s> <urn:date> {build_date(1)}" in past_state
    )
    return project


def check_log_order(directory, target=None):
    """The dates tie, go back and advance. The value of <urn:p> is the position in the log."""
    project = Project(directory, target, date_observed_property="<urn:date>")
    days = [5, 5, 2, 3, *[5] * 8, 9]
    project.sync(*(create_state_patch(days, index) for index in range(len(days))))
    versions = project.read_history()
    assert [version["added"][-1] for version in versions] == [f'<urn:p> "{n}"' for n in range(13)]
    assert [version["shares_timestamp"] for version in versions] == [n == 5 for n in days]
    assert project.run_command("history", "urn:s", "--at", "2024-01-04").out == ""
    result = project.run_command("history", "urn:s", "--at", "2024-01-08")
    assert '"11"' in result.out and "shared with another version" in result.err

    manual = (Path(__file__).parents[2] / "docs/guides/versioning.md").read_text()
    manual = manual.replace("https://shop.example/product/kettle", "urn:s")
    manual = manual.partition("## History")[2].replace("2024-02-01T", "2024-01-08T")
    queries = re.findall(r"```sparql\n(.*?)```", manual, re.DOTALL)
    with closing(
        open_target(PipelineSelection(None, project.target, None, None, {}).activate_store().target)
    ) as store:
        listing, state = store.select(queries[0]), store.select(queries[1])
    assert [row["version"][1:-1] for row in listing] == [entry["version"] for entry in versions]
    assert [row["o"] for row in state if row["p"] == "<urn:p>"] == ['"11"']
    return project


def create_state_patch(days, index):
    rows = [f"A S {TYPED} G", f"A S <urn:date> {build_date(days[index])} G", f'A S P "{index}" G']
    if index:
        rows[:0] = [f"D S <urn:date> {build_date(days[index - 1])} G", f'D S P "{index - 1}" G']
    return f"[{' / '.join(rows)}]"


def test_history_and_the_manuals_queries_follow_log_order(tmp_path):
    listing = check_log_order(tmp_path).run_command("history", "urn:s").out
    assert listing.count("shares its timestamp") == 10 and listing.count("effective from") == 2


def test_recreated_member_with_an_old_date_exists(tmp_path):
    project = Project(tmp_path, date_observed_property="<urn:date>")
    project.sync(
        f"[A S {TYPED} / A S <urn:date> {build_date(1)}]",
        f"[D S {TYPED} / D S <urn:date> {build_date(1)}]",
        f"[A S {TYPED} / A S <urn:date> {build_date(6)}]",
    )
    assert [step["change"] for step in project.read_history()] == ["created", "deleted", "created"]
    assert build_date(6) in project.run_command("history", "urn:s", "--at", "2999-01-01").out


def test_at_and_since_without_an_iri_cover_all_members(tmp_path):
    project = Project(tmp_path, date_observed_property="<urn:date>")
    members = [f"<urn:m:{number}>" for number in range(120)]
    rows = [f"A {member} {TYPED} / A {member} <urn:date> {build_date(1)}" for member in members]
    project.sync(
        f"[{' / '.join(rows)} / A <urn:m:10> {VERSION_OF} <urn:m:1>]",
        f"[D <urn:m:1> <urn:date> {build_date(1)} / A <urn:m:1> <urn:date> {build_date(3)}]",
        f"[D <urn:m:2> {TYPED}]",
    )
    expected = {f"{m} {pair} ." for m in members for pair in (TYPED, f"<urn:date> {build_date(1)}")}
    expected.add(f"<urn:m:10> {VERSION_OF} <urn:m:1> .")
    lines = run_cli("history", project.target, "--at", "2024-01-02").out.splitlines()
    assert sorted(lines) == sorted(expected)
    states = project.run_command("history", "--at", "2999-01-01", "--json").json["versions"]
    assert {f"<{state['member']}>" for state in states} == set(members) - {"<urn:m:2>"}
    steps = run_cli("history", project.target, "*", "--since", "2024-01-03", "--json").json
    assert [(step["member"], step["change"], step["added"]) for step in steps["versions"]] == [
        ("urn:m:1", "changed", [f"<urn:date> {build_date(3)}"]),
        ("urn:m:2", "deleted", []),
    ]
    assert len(project.read_history("urn:m:1")) == 2
    assert project.run_command("history", "--since", "2999-01-01", "--json").json["versions"] == []
    for arguments in [], ["--at", "2024-01-01", "--since", "2024-01-01"], ["--since", "x"]:
        assert project.run_command("history", *arguments).code == 2


def test_at_before_the_oldest_retained_version_is_an_error(tmp_path):
    project = Project(tmp_path, date_observed_property="<urn:date>", keep_versions=2)
    project.sync(*(create_state_patch([1, 3, 5], index) for index in range(3)))
    assert [step["change"] for step in project.read_history()] == ["retained", "changed"]
    for member in ["urn:s"], []:
        result = project.run_command("history", *member, "--at", "2024-01-02")
        assert (result.code, result.out) == (2, "")
        (earliest_time,) = re.findall(r"Use --at (\S+)", result.err)
        assert '<urn:p> "1"' in project.run_command("history", *member, "--at", earliest_time).out


def test_history_reports_absent_members_and_invalid_arguments(tmp_path):
    project = check_history(tmp_path, None)
    for time, expected_note in [
        ("2023-12-31", "did not exist yet"),
        ("2999-01-01", "was deleted at"),
    ]:
        result = project.run_command("history", "urn:s", "--at", time)
        assert (result.code, result.out) == (0, "") and expected_note in result.err
    early_state = project.run_command(
        "history", "urn:s", "--at", "2024-01-05T00:30:00+01:00", "--json"
    ).json
    assert [version["version"] for version in early_state["versions"]] == [
        "urn:s/2024-01-01T00:00:00Z_2"
    ]
    for arguments, message in [
        (["urn:nothing"], "contains no version of <urn:nothing>"),
        (["kettle"], "relative IRI"),
        (["urn:s> ?p ?o"], "an IRI cannot contain"),
        (["urn:s", "--at", "yesterday"], "is not an ISO 8601"),
    ]:
        result = project.run_command("history", *arguments)
        assert result.code == 2 and message in result.err


def test_custom_properties_come_from_the_cursor_or_from_options(tmp_path, oxigraph):
    project = check_history(tmp_path, oxigraph.url, graph="G", keep_state=True, **CUSTOM)
    listing = run_cli("history", oxigraph.url, "urn:s").out
    project.run_command("reset")
    assert run_cli("history", oxigraph.url, "urn:s").code == 2
    options = ["--generated-at-property", "urn:at", "--version-of-property", "urn:of"]
    assert run_cli("history", oxigraph.url, "urn:s", *options).out == listing


def test_query_count_is_independent_of_the_graph_count(tmp_path, monkeypatch):
    project, graphs = Project(tmp_path), ["", *(f"<urn:g{n}>" for n in range(30))]
    rows = (f'A S {TYPED} {g} / A S P _:a {g} / A _:a P "{n}" {g}' for n, g in enumerate(graphs))
    project.sync(f"[{' / '.join(rows)}]")
    queries, select = [], EmbeddedStore.select
    monkeypatch.setattr(
        EmbeddedStore, "select", lambda store, query: queries.append(query) or select(store, query)
    )
    assert {version["graph"]: version["added"][-1] for version in project.read_history()} == {
        g[1:-1] or None: f'<urn:p> [ <urn:p> "{n}" ]' for n, g in enumerate(graphs)
    }
    assert len(queries) < 10


@pytest.mark.interop
@pytest.mark.parametrize("server_class", [Fuseki, Rdf4j, Virtuoso])
def test_history_is_correct_on_each_server(server_class, tmp_path_factory):
    cases = [
        {"settings": {"default-graph": "urn:d"} if server_class is Virtuoso else {}},
        {"graph": "G", "keep_state": True, "version_graph": "urn:v", **CUSTOM},
        *([{"settings": {"blank-nodes": "native"}}] if server_class is Fuseki else []),
    ]
    with server_class(tmp_path_factory.mktemp("server")) as server:
        for case in cases:
            server.clear()
            check_history(tmp_path_factory.mktemp("project"), server.url, **case)
        server.clear()
        check_log_order(tmp_path_factory.mktemp("order"), server.url)
        server.clear()
        settings = {"default-graph": "urn:d", "split-transactions": True}
        project = Project(tmp_path_factory.mktemp("large"), server.url, settings)
        project.sync(f"[A S {TYPED} / {' / '.join(f'A S P <urn:{n}>' for n in range(10_500))}]")
        assert len(project.read_history()[0]["added"]) == 10_501
        project.sync(f"[{' / '.join(f'A <urn:m:{n}> {TYPED}' for n in range(10_100))}]")
        lines = project.run_command("history", "--at", "2999-01-01").out.splitlines()
        assert len(lines) == len(set(lines)) == 10_501 + 10_100


def test_versions_restored_after_raising_keep_versions_are_readable(tmp_path):
    project = Project(tmp_path, date_observed_property="<urn:date>", keep_versions=1)
    project.sync(*(create_state_patch([1, 3, 5, 7], index) for index in range(4)))
    project.write_settings(date_observed_property="<urn:date>", keep_versions=3)
    assert project.run_command("sync", "--accept-change").code == 0
    assert project.run_command("verify", "--repair").code == 0
    assert [step["change"] for step in project.read_history()] == ["retained", "changed", "changed"]
    assert '<urn:p> "1"' in project.run_command("history", "urn:s", "--at", "2024-01-04").out


@pytest.mark.parametrize("date", [build_date(1), f'"2024-01-01"^^<{XSD}date>'])
def test_state_includes_a_date_that_is_also_the_generated_at_property(tmp_path, date):
    project = Project(tmp_path, date_observed_property="prov:generatedAtTime")
    project.sync(f"[A S {TYPED} / A S {GENERATED_AT} {date}]", f"[D S {TYPED}]")
    state = project.run_command("history", "urn:s", "--at", "2024-01-02").out
    assert set(state.splitlines()) == {f"<urn:s> {TYPED} .", f"<urn:s> {GENERATED_AT} {date} ."}
    assert [version["change"] for version in project.read_history()] == ["created", "deleted"]
