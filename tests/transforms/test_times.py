"""Versions depend on the log and the target alone."""

import json
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest
from rdflib import RDF, BNode, Dataset, Literal, URIRef

from syncd import RDFChangesApply, VersionObjectCreator
from syncd.cli.pipeline_selection import PipelineSelection
from syncd.config.pipeline_factory import BuildOptions
from syncd.errors import ConfigError
from syncd.replication.provenance.time_records import TERM_PREDICATE
from syncd.replication.retry import catch_up
from syncd.replication.target import CursorUpdate
from syncd.sources.files.source import FileSource
from syncd.stores.registry import open_store
from syncd.terms import XSD
from tests.support import build_patch, wait_until
from tests.transforms.helpers import TYPED, VERSION_OF, Project, build_date

CREATE, CHANGE = f"[A S {TYPED} / A S P <_:b> / A <_:b> P 1]", "[D <_:b> P 1 / A <_:b> P 2]"
SKEWED_MAIN = """
import sys, time
real_time, skew = time.time, float(sys.argv.pop(1))
time.time = lambda: real_time() + skew
from syncd.cli import main
main()
"""


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, date_observed_property="<urn:date>")


def select_all_quads(target):
    with closing(open_store(target)) as store:
        query = "SELECT * { { ?s ?p ?o } UNION { GRAPH ?g { ?s ?p ?o } } }"
        return {tuple(sorted(row.items())) for row in store.select(query)}


def assert_repair_writes_nothing(project):
    shutil.rmtree(project.state, ignore_errors=True)
    before = select_all_quads(project.target)
    report = project.run_command("verify", "--repair", "--json").json
    assert report["equal"] and not report["notes"]
    assert select_all_quads(project.target) == before


def test_time_is_the_date_then_the_header_then_a_recorded_time(project):
    project.sync(
        f"H timestamp {build_date(5)} / [A S {TYPED} / A S <urn:date> {build_date(1)}]",
        f"H timestamp {build_date(6)} / [D S <urn:date> {build_date(1)}]",
        'H timestamp "soon" / [A S P 1]',
    )
    dated, from_header, recorded = project.list_versions()
    assert (dated, from_header) == ("urn:s/2024-01-01T00:00:00Z", "urn:s/2024-01-06T00:00:00Z")
    assert not recorded.startswith("urn:s/2024") and not list(project.state.glob("*/clock*"))
    assert not any("<urn:syncd:" in p for _, p, _, _ in project.read_quads())
    assert_repair_writes_nothing(project)


@pytest.mark.parametrize(("zone", "expected"), [("", "Z"), ("+02:00", "+02:00")])
def test_xsd_date_is_read_as_midnight(project, zone, expected):
    project.sync(f'[A S {TYPED} / A S <urn:date> "2024-01-01{zone}"^^<{XSD}date>]')
    assert project.list_versions() == [f"urn:s/2024-01-01T00:00:00{expected}"]


def test_ldio_class_name_underscore_keys_and_date_on_a_blank_child(project):
    document = json.loads(project.config_path.read_text())
    document["pipelines"][0]["transformers"][0] = {
        "name": "be.vlaanderen.informatievlaanderen.ldes.ldi.VersionObjectCreator",
        "config": {"member_type": "urn:T", "date_observed_property": "<urn:date>"},
    }
    project.config_path.write_text(json.dumps(document))
    project.sync(f"[A S {TYPED} / A S P <_:b> / A <_:b> <urn:date> {build_date(2)}]")
    assert project.list_versions() == ["urn:s/2024-01-02T00:00:00Z"]


@pytest.mark.parametrize("header", ["syncd-loading", "syncd-settling", "syncd-whole-state"])
def test_input_headers_do_not_control_the_transformer(project, header):
    project.sync(f'H {header} "1" / {CREATE}', f'H {header} "1" / [A S {TYPED} / A S <urn:q> 1]')
    assert [version["deleted"] for version in project.read_history()] == [[], []]


@pytest.mark.slow
@pytest.mark.parametrize(
    "commands",
    [
        [("reset",)],
        [("seek", "--at", "start")],
        [("reset",), ("seek", "--at", "end")],
    ],
)
@pytest.mark.parametrize("first_file", ["patch-1", "patch-2"])
def test_trimmed_log_halts_after_reset_or_seek(project, commands, first_file):
    project.sync(CREATE, CHANGE)
    (project.log / "patch-1").unlink()
    (project.log / "patch-2").rename(project.log / first_file)
    project.patch_count = int(first_file[-1])
    shutil.rmtree(project.state)
    for command in commands:
        assert project.run_command(*command).code == 0
    before = project.read_quads()
    project.append_patches("[A S <urn:q> 3]")
    result = project.run_command("sync")
    assert result.code == 65
    assert "snapshot" in result.err and project.read_quads() == before


def test_new_log_after_reset_needs_a_new_version_graph_and_accept_change(project):
    project.sync(CREATE)
    project.run_command("reset")
    (project.log / "patch-1").write_text(build_patch(f"[A S {TYPED} / A S P 7]"))
    assert "--accept-change" in project.run_command("sync").err
    assert project.run_command("sync", "--accept-change").code == 65
    project.write_settings(version_graph="urn:new")
    assert project.run_command("sync", "--accept-change").code == 0
    project.sync("[A S P 8]")
    assert len(project.list_versions()) == 3


def test_keep_versions_deletes_older_versions_and_never_reuses_a_name(tmp_path):
    project = Project(tmp_path, date_observed_property="<urn:date>", keep_versions=2)
    project.sync(f"[A S <urn:date> {build_date(1)}]", CREATE, CHANGE, "[A S <urn:q> 3]")
    shutil.rmtree(project.state)
    project.sync("[A S <urn:q> 4]")
    assert project.list_versions() == [f"urn:s/2024-01-01T00:00:00Z_{number}" for number in (3, 4)]
    assert len({s for s, *_ in project.read_quads()}) == 4  # Each has one blank node.
    assert_repair_writes_nothing(project)
    before = project.read_quads()
    project.run_command("reset")
    project.sync()
    assert project.read_quads() == before


def test_enabling_keep_versions_later_and_repairing_deletes_older_versions(tmp_path):
    project = Project(tmp_path)
    project.sync(CREATE, CHANGE, "[A S <urn:q> 3]")
    latest = project.read_history()[-1]["version"]
    project.write_settings(keep_versions=1)
    assert project.run_command("sync", "--accept-change").code == 0
    assert project.run_command("verify", "--repair").code == 0
    assert project.list_versions() == [latest]


@pytest.mark.parametrize("keep_state", [False, True])
@pytest.mark.filterwarnings("ignore:Dataset.default_context")  # rdflib itself reads it.
def test_second_creator_continues_from_existing(keep_state):
    dataset, member, predicate = Dataset(), URIRef("urn:s"), URIRef("urn:p")
    for number in range(3):
        with VersionObjectCreator(
            RDFChangesApply(dataset), "urn:T", keep_state=keep_state, existing=dataset
        ) as changes:
            changes.header_text("timestamp", build_date(1))
            changes.add(None, member, predicate, Literal(number))
            if number == 0:
                changes.add(None, member, RDF.type, URIRef("urn:T"))
    latest = URIRef("urn:s/2024-01-01T00:00:00Z_3")
    assert set(dataset.objects(latest, predicate)) == set(map(Literal, range(3)))
    assert dataset.value(latest, URIRef("urn:syncd:sequence")) == Literal(3)
    assert ((member, None, None) in dataset) == keep_state


def test_existing_versions_with_blank_nodes_need_the_source_state():
    dataset, member = Dataset(), URIRef("urn:s")
    with VersionObjectCreator(RDFChangesApply(dataset), "urn:T") as changes:
        changes.add(None, member, RDF.type, URIRef("urn:T"))
        changes.add(None, member, URIRef("urn:p"), BNode())
    with pytest.raises(ConfigError, match="only versions of <urn:s>"):
        VersionObjectCreator(RDFChangesApply(dataset), "urn:T", existing=dataset)


def test_writer_that_merges_records_reads_the_other_writers_times(tmp_path, oxigraph):
    project = Project(tmp_path, oxigraph.url)
    project.append_patches(CREATE)
    selection = PipelineSelection(None, None, str(project.config_path), None, {})
    with selection.activate_single_pipeline().open_pipelines(BuildOptions()) as (daemon,):
        catch_up(daemon)
        project.sync(CHANGE)
        (record,) = daemon.cursor.read_records()
        daemon.target.write_cursor(CursorUpdate(record, record.copy_with_new_token(), []))
        project.append_patches("[A S <urn:q> 3]")
        catch_up(daemon)
        terms = [json.loads(json.loads(text)) for text in daemon.cursor.read_notes(TERM_PREDICATE)]
    assert [each["term"] for each in terms] == [3]
    assert_repair_writes_nothing(project)


@pytest.mark.slow
def test_two_daemons_with_skewed_clocks_write_one_version_for_each_change(tmp_path, oxigraph):
    change_count = 300
    project = Project(tmp_path, oxigraph.url, {"batch-size": 40, "poll": "50ms"})
    with ExitStack() as stack:
        logs = []
        for skew in (-3600, 3600):
            arguments = [
                "run",
                "--config",
                project.config_path,
                "--state-dir",
                tmp_path / str(skew),
            ]
            logs.append(log_path := tmp_path / f"{skew}.log")
            daemon = subprocess.Popen(
                [sys.executable, "-c", SKEWED_MAIN, str(skew), *arguments],
                stderr=stack.enter_context(log_path.open("w")),
            )
            stack.callback(daemon.wait)
            stack.callback(daemon.kill)
        wait_until(lambda: all("daemon_started" in path.read_text() for path in logs))
        changes = (
            f"[A <urn:m{n % 50}> {TYPED} / A <urn:m{n % 50}> P {n}]" for n in range(change_count)
        )
        (tmp_path / "draft").write_text(build_patch(" ".join(changes)))
        (tmp_path / "draft").rename(project.log / "patch-1")
        wait_until(lambda: sum(quad[1] == VERSION_OF for quad in project.read_quads()) > 0)
        project.sync()  # A third writer, with the real clock.
    project.sync()
    assert len(project.list_versions()) == change_count
    assert_repair_writes_nothing(project)


@pytest.mark.parametrize("is_resumed", [False, True])
def test_timestamp_header_covers_every_transaction_of_its_patch(tmp_path, is_resumed):
    project, first_part = Project(tmp_path), f"H timestamp {build_date(1)} / [A S {TYPED}]"
    if is_resumed:
        project.sync(first_part)
        project.patch_count = 0
    project.sync(f"{first_part} [A S P 1] [A S P 2] H id <urn:next> / [A S P 3]", "[A S P 4]")
    name = "urn:s/2024-01-01T00:00:00Z"
    dated_versions = [version for version in project.list_versions() if version.startswith(name)]
    assert dated_versions == [name, f"{name}_2", f"{name}_3"]
    assert len(project.list_versions()) == 5 and project.run_command("verify").code == 0


def test_timestamp_header_is_read_again_for_a_position_of_format_1(tmp_path):
    path = tmp_path / "log.rdfp"
    path.write_text(build_patch(f"H timestamp {build_date(1)} / [A S P 1] [A S P 2]"))
    with closing(FileSource(str(path))) as source:
        position = next(source.read_entries(None)).position
        del position.resume_state["timestamp"]
        (entry,) = source.read_entries(position)
    assert entry.transaction.headers == {"timestamp": build_date(1)}
