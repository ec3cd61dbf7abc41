"""Stored versions are never merged, duplicated or misordered by a replay or a repair."""

import sqlite3
from contextlib import closing

import pytest
from rdflib import DCTERMS, RDF, BNode, Dataset, Literal, URIRef

from syncd import RDFChangesApply, VersionObjectCreator, read_patch
from syncd.terms import XSD
from tests.servers.fuseki import Fuseki
from tests.servers.virtuoso import Virtuoso
from tests.support import build_patch
from tests.transforms.helpers import TYPED, Project, build_date

CREATE = f"[A S {TYPED} / A S <urn:date> {build_date(1)} / A S P 1 / A S <urn:q> _:b / A _:b P 1]"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, date_observed_property="<urn:date>")


def assert_halts_without_writing(project, code, *arguments):
    expected = project.read_quads()
    result = project.run_command(*arguments)
    assert result.code and f"[{code}]" in result.err, result.err
    assert project.read_quads() == expected


def rewrite_last_patch(project, notation):
    project.patch_count -= 1
    project.append_patches(notation)


@pytest.mark.slow
@pytest.mark.parametrize("subject", ["S", "_:b"])
@pytest.mark.parametrize("command", [("reset",), ("seek", "--at", "patch-2")])
def test_replay_of_a_rewritten_patch_halts(project, command, subject):
    project.sync(CREATE, f"[A {subject} <urn:r> 2]")
    rewrite_last_patch(project, f"[A {subject} <urn:r> 3]")
    assert project.run_command(*command).code == 0
    assert_halts_without_writing(project, "version-conflict", "sync")
    assert project.run_command("reset", "--clear", "default", "--yes").code == 0
    project.sync()
    assert len(project.list_versions()) == 2


def test_new_snapshot_after_reset_needs_a_new_version_graph(project, tmp_path):
    project.sync(CREATE, "[D S P 1 / A S P 2]", "[D S P 2 / A S P 1]")
    snapshot = tmp_path / "dump.ttl"
    snapshot.write_text(f"<urn:s> {TYPED} ; <urn:date> {build_date(1)} ; <urn:p> 1 .")
    project.run_command("reset")
    arguments = ("sync", "--snapshot", snapshot, "--start-at", "end")
    assert_halts_without_writing(project, "log-start-changed", *arguments)
    project.write_settings(date_observed_property="<urn:date>", version_graph="urn:new")
    assert project.run_command(*arguments).code == 0
    assert len(project.list_versions()) == 4


def test_second_pipeline_that_reuses_a_version_iri_halts(project):
    project.sync(f"[A S {TYPED} / A S <urn:date> {build_date(1)} / A S P 1]")
    project.write_settings({"name": "second"}, date_observed_property="<urn:date>")
    rewrite_last_patch(project, f"[A S {TYPED} / A S <urn:date> {build_date(1)} / A S P 2]")
    assert_halts_without_writing(project, "version-conflict", "sync")


def check_replay_accepts_normalised_terms(directory, target):
    settings = {"default-graph": "urn:d"}
    project = Project(directory, target, settings, date_observed_property="<urn:date>")
    lexical_forms = {"decimal": "1.50", "boolean": "1", "double": "1e0", "int": "+07"}
    objects = [f'"{text}"^^<{XSD}{name}>' for name, text in lexical_forms.items()]
    objects += ['"x"@EN-gb', f'"2024-01-01T01:00:00.500+00:00"^^<{XSD}dateTime>']
    rows = (f"A S <urn:p{index}> {term}" for index, term in enumerate(objects))
    project.sync(CREATE, f"[{' / '.join(rows)}]", "[A S <urn:r> 2]")
    expected = project.read_quads()
    project.run_command("reset")
    project.sync()
    assert project.read_quads() == expected
    rewrite_last_patch(project, "[A S <urn:r> 3]")
    project.run_command("reset")
    assert_halts_without_writing(project, "version-conflict", "sync")


def test_replay_accepts_terms_that_the_store_normalised(tmp_path):
    check_replay_accepts_normalised_terms(tmp_path, None)


@pytest.mark.interop
@pytest.mark.parametrize("server_class", [Fuseki, Virtuoso])
def test_replay_accepts_terms_that_a_server_normalised(server_class, tmp_path):
    with server_class(tmp_path / "server") as server:
        check_replay_accepts_normalised_terms(tmp_path, server.url)


def test_renamed_pipeline_does_not_duplicate_versions(tmp_path):
    project = Project(tmp_path, settings={"name": "old"})
    project.sync(f"[A S {TYPED}]")
    project.write_settings({"name": "new"})
    result = project.run_command("sync")
    assert (
        result.code == 78
        and "[pipeline-renamed]" in result.err
        and len(project.list_versions()) == 1
    )


def test_repair_after_a_change_of_the_date_path_is_refused(tmp_path):
    project = Project(tmp_path)
    project.sync(CREATE)
    project.write_settings(date_observed_property="<urn:date>")
    assert project.run_command("sync", "--accept-change").code == 0
    assert_halts_without_writing(project, "repair-would-duplicate-versions", "verify", "--repair")


def test_reset_keeps_the_cursor_if_the_index_has_a_newer_format(project):
    project.sync(CREATE)
    with closing(sqlite3.connect(project.find_state_file("index.sqlite"))) as connection:
        connection.execute("PRAGMA user_version = 99")
    arguments = ("reset", "--clear", "default", "--yes")
    assert_halts_without_writing(project, "version-index-newer-format", *arguments)
    project.find_state_file("index.sqlite").unlink()
    assert project.run_command("reset", "--json").json["had_cursor"]


@pytest.mark.parametrize(("old", "new"), [("<urn:a>", "<urn:b>"), ("<urn:b>", "<urn:a>")])
def test_member_that_moves_to_another_graph_still_exists(tmp_path, old, new):
    project = Project(tmp_path, version_graph="urn:versions")
    project.sync(f"[A S {TYPED} {old}]", f"[D S {TYPED} {old} / A S {TYPED} {new}]")
    assert TYPED in project.run_command("history", "urn:s", "--at", "2999-01-01").out


@pytest.mark.parametrize("version_graph", [None, "urn:versions"])
def test_keep_versions_deletes_existing_versions(version_graph):
    dataset, member, predicate, node = Dataset(), URIRef("urn:s"), URIRef("urn:p"), BNode()
    settings = {"keep_state": True, "version_graph": version_graph, "existing": dataset}
    for number, limit in enumerate([None, None, None, None, 2, 2]):
        sink = RDFChangesApply(dataset)
        with VersionObjectCreator(sink, "urn:T", keep_versions=limit, **settings) as changes:
            changes.add(None, member, RDF.type, URIRef("urn:T"))
            changes.add(None, member, predicate, node)
            changes.add(None, node, predicate, Literal(number))
    quads = list(dataset.quads())
    assert sum(p == DCTERMS.isVersionOf for _, p, _, _ in quads) == 2
    assert len({s for s, *_ in quads if isinstance(s, BNode)}) == 3
    assert [o for _, p, o, _ in quads if p.endswith("deletedVersions")] == [Literal(4)]


@pytest.mark.parametrize(("first", "second"), [("", " <urn:b>"), (" <urn:b>", "")])
def test_member_exists_until_its_last_graph_drops_the_type(tmp_path, first, second):
    project = Project(tmp_path, version_graph="urn:versions")
    project.sync(f"[A S {TYPED}{first}]", f"[A S {TYPED}{second} / A S P 2{second}]")
    project.sync(f"[D S {TYPED}{first}]")
    state = project.run_command("history", "urn:s", "--at", "2999-01-01").out
    assert TYPED in state and '"2"' in state
    project.sync(f"[D S {TYPED}{second}]")
    assert project.run_command("history", "urn:s", "--at", "2999-01-01").out == ""


@pytest.mark.slow
@pytest.mark.parametrize("limit", [1, 2])
def test_retention_halts_on_versions_that_a_seek_skipped(tmp_path, limit):
    project = Project(tmp_path, date_observed_property="<urn:date>", keep_versions=limit)
    project.sync(CREATE)
    project.append_patches("[A S P 2]", "[A S P 3]")
    assert project.run_command("seek", "--at", "end").code == 0
    project.append_patches("[A S P 4]")
    assert_halts_without_writing(project, "retained-version-missing", "sync")
    assert project.run_command("verify", "--repair").code == 0
    project.sync()
    assert len(project.list_versions()) == limit and project.run_command("verify").code == 0


def test_library_applies_a_timestamp_header_until_the_next_patch():
    dataset = Dataset()
    creator = VersionObjectCreator(RDFChangesApply(dataset), "urn:T")
    patch = f"H timestamp {build_date(1)} / [A S {TYPED}] [A S P 1] H id <urn:next> / [A S P 2]"
    read_patch(build_patch(patch).encode(), creator)
    versions = [s for s, p, _, _ in dataset.quads() if p == DCTERMS.isVersionOf]
    assert sorted("2024-01-01" in version for version in versions) == [False, True, True]
