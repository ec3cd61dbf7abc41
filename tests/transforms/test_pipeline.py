"""Versioning through the command: recovery of its index and recorded times."""

import re
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from syncd.cli.pipeline_selection import PipelineSelection
from syncd.config.pipeline_factory import BuildOptions
from syncd.errors import InvalidTransactionError
from syncd.formats.rdf.blocks import BLOCK_SIZE
from syncd.replication.retry import catch_up
from tests.support import EXAMPLES, format_integer, run_cli
from tests.transforms.helpers import TYPED, Project, build_date

FIRST = f"[A S {TYPED} / A S P <_:b> / A <_:b> P 1]"
SECOND, THIRD = "[D <_:b> P 1 / A <_:b> P 2]", "[A S <urn:q> 3]"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def read_latest_state(project):
    return project.run_command("history", "urn:s", "--at", "2999-01-01").out


def open_pipelines(project):
    """Return pipelines that stay open between steps, as in the daemon."""
    selection = PipelineSelection(None, None, str(project.config_path), None, {})
    return selection.activate_single_pipeline().open_pipelines(BuildOptions(creates_store=True))


@pytest.fixture
def example(tmp_path):
    """Return the arguments that select a synced copy of the example."""
    ignored = shutil.ignore_patterns("store", "state")
    copy = shutil.copytree(EXAMPLES / "versioning", tmp_path / "example", ignore=ignored)
    assert run_cli("sync", "--config", copy / "syncd.yaml").code == 0
    return ("--config", copy / "syncd.yaml")


def test_example_gives_the_documented_versions(example):
    prices = run_cli("query", *example, (EXAMPLES / "versioning" / "prices.rq").read_text())
    assert [line.split(",")[2] for line in prices.out.split()[1:]] == ["59.95", "54.95", "19.95"]
    listing = run_cli("history", *example, "https://shop.example/product/kettle").out
    assert '  + schema:offers [ schema:price "54.95"^^xsd:decimal ; ' in listing


def test_members_in_one_transaction_get_separate_dates(tmp_path):
    project = Project(tmp_path, date_observed_property="<urn:at>/<urn:date>")
    rows = [
        f"A <urn:m{n}> {TYPED} / A <urn:m{n}> <urn:at> <_:b{n}> / "
        f"A <_:b{n}> <urn:date> {build_date(n)}"
        for n in (1, 2)
    ]
    project.sync(f"[{' / '.join(rows)}]")
    assert project.list_versions() == [f"urn:m{n}/2024-01-0{n}T00:00:00Z" for n in (1, 2)]
    for n in (1, 2):
        assert (
            f"<urn:at> [ <urn:date> {build_date(n)} ]"
            in project.read_history(f"urn:m{n}")[0]["added"]
        )


@pytest.mark.parametrize(("position", "versions"), [("end", 3), ("patch-3", 4)])
def test_seek_in_a_trimmed_log_keeps_the_members(project, position, versions):
    project.sync(FIRST, SECOND)
    project.append_patches("[A <urn:other> P 1]" if position == "end" else THIRD)
    (project.log / "patch-1").unlink()
    assert project.run_command("seek", "--at", position).code == 0
    project.sync("[A S <urn:q> 4]")
    assert len(project.list_versions()) == versions


def test_replay_in_another_time_zone_adds_nothing(project, monkeypatch):
    project.sync(FIRST, SECOND)
    before = project.read_quads()
    project.run_command("seek", "--at", "start")
    with monkeypatch.context() as patched:
        patched.setenv("TZ", "JST-9")
        time.tzset()
        project.sync()
    time.tzset()
    project.run_command("reset")
    project.sync()
    assert project.read_quads() == before and len(project.list_versions()) == 2


def overwrite_file(path):
    path.write_bytes(b"corrupt" * 500)


def overwrite_data_pages(path):
    path.write_bytes(path.read_bytes()[:4096] + b"\xff" * 8192)


def set_invalid_format(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = -1")


def replace_with_foreign_index(path):
    (directory := path.parents[2] / "other").mkdir()
    other = Project(directory)
    other.sync(f"[A S {TYPED} / A S P 9]")
    shutil.copy(other.find_state_file("index.sqlite"), path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "corrupt_index",
    [
        lambda path: path.unlink(),
        lambda path: shutil.rmtree(path.parent),
        overwrite_file,
        overwrite_data_pages,
        set_invalid_format,
        replace_with_foreign_index,
    ],
)
def test_missing_corrupt_or_foreign_index_is_rebuilt(project, corrupt_index):
    project.sync(FIRST, SECOND)
    before = project.read_quads()
    corrupt_index(project.find_state_file("index.sqlite"))
    project.sync(THIRD)
    assert before < project.read_quads() and len(project.list_versions()) == 3
    assert project.read_history()[2]["added"] == [f"<urn:q> {format_integer(3)}"]
    assert project.read_history()[2]["deleted"] == []


def test_trimmed_log_needs_the_index_and_halts_without_it(project):
    project.sync(FIRST, SECOND)
    (project.log / "patch-1").unlink()
    project.sync(THIRD)
    assert format_integer(2) in read_latest_state(project)
    before = project.read_quads()
    project.find_state_file("index.sqlite").unlink()
    project.append_patches("[A S P 4]")
    result = project.run_command("sync")
    assert result.code == 65 and "the version index must be rebuilt" in result.err
    assert project.read_quads() == before


@pytest.mark.parametrize("command", [("seek", "--at", "start"), ("reset",)])
def test_replay_after_losing_the_state_directory_adds_no_version(project, command):
    project.sync(FIRST, SECOND, THIRD)
    before = project.read_quads()
    shutil.rmtree(project.state)
    assert project.run_command(*command).code == 0
    project.sync()
    assert project.read_quads() == before and len(project.list_versions()) == 3


def test_read_only_commands_do_not_modify_the_state_directory(project):
    project.append_patches(FIRST)
    assert "isVersionOf" in project.run_command("sync", "--dry-run").out
    project.run_command("status")
    assert not project.state.exists()
    project.sync()
    project.append_patches(SECOND)
    files = {path: path.read_bytes() for path in project.state.glob("*/*")}
    assert "<urn:T>" in project.run_command("sync", "--dry-run").out
    assert project.run_command("verify").code == 0
    assert {path: path.read_bytes() for path in project.state.glob("*/*")} == files


def test_transaction_skipped_by_another_process_is_removed_from_the_index(tmp_path, oxigraph):
    project = Project(tmp_path, oxigraph.url)
    project.append_patches(FIRST, "[A S <urn:bad> <http://e.org/%zz>]", THIRD)
    with open_pipelines(project) as (daemon,):
        with pytest.raises(InvalidTransactionError, match="refused"):
            catch_up(daemon)
        assert project.run_command("skip", "--at", daemon.position.display_name).code == 0
        project.append_patches(SECOND)
        catch_up(daemon)
    assert [version["change"] for version in project.read_history()] == [
        "created",
        "changed",
        "changed",
    ]
    assert "urn:bad" not in read_latest_state(project)


def test_commands_run_concurrently_with_a_daemon(tmp_path, oxigraph):
    project = Project(tmp_path, oxigraph.url)
    project.append_patches(FIRST)
    with open_pipelines(project) as (daemon,):
        catch_up(daemon)
        project.sync(SECOND)
        project.append_patches(THIRD)
        catch_up(daemon)
        before = project.read_quads()
        assert project.run_command("reset").code == 0
        catch_up(daemon)
    assert project.read_quads() == before and len(project.list_versions()) == 3
    assert format_integer(2) in read_latest_state(project)


def test_rdf_documents_replace_the_full_state(project):
    project.write_settings({"source": "log/*.ttl"}, keep_state=True)
    for number, price in enumerate([1, 1, 2]):
        (project.log / f"{number}.ttl").write_text(
            f"<urn:s> a <urn:T>; <urn:p> [ <urn:p> {price} ]."
        )
    project.sync()
    assert [version["deleted"] for version in project.read_history()] == [
        [],
        [f"<urn:p> [ <urn:p> {format_integer(1)} ]"],
    ]
    assert len([quad for quad in project.read_quads() if "<urn:syncd:" not in quad[1]]) == 3 + 2 * 5


def test_missing_dates_are_logged_once_per_batch(tmp_path):
    project = Project(tmp_path, date_observed_property="<urn:date>")
    (line,) = project.sync(FIRST, SECOND).err.splitlines()
    assert '"event": "date_fallback"' in line and '"count": 2' in line


@pytest.mark.filterwarnings("ignore:Dataset.default_context")  # rdflib itself reads it.
def test_documented_queries_and_python_examples_run(example):
    manual = (EXAMPLES.parent / "docs/guides/versioning.md").read_text()
    queries = re.findall(r"```sparql\n(.*?)```", manual, re.S)
    versions, past_state, added = (run_cli("query", *example, query).out for query in queries)
    assert len(versions.splitlines()) == 3
    assert "2024-01-08" in past_state and "2024-03-01" not in past_state
    assert "dateModified,2024-03-01" in added and "Gooseneck" not in added
    exec(re.search(r"```python\n(.*?)```", manual, re.S)[1], {})


def test_member_split_across_snapshot_parts_gets_one_version(project):
    filler = f'<urn:f> <urn:p> "{"x" * 1000}" .\n' * (BLOCK_SIZE // 400)
    dump = f'<urn:s> <urn:p> _:b .\n<urn:s> {TYPED} .\n{filler}_:b <urn:p> "1" .\n'
    (project.log.parent / "dump.nt").write_text(dump)
    project.write_settings(
        {"snapshot": {"files": "dump.nt", "labels": "plain"}, "start-at": "start"}
    )
    project.sync('[D <_:b> P "1" / A <_:b> P "2"]')
    assert [version["added"][-1] for version in project.read_history()] == [
        f'<urn:p> [ <urn:p> "{n}" ]' for n in (1, 2)
    ]


def test_rebuild_that_reads_a_rejected_row_names_ignore_bad_tuples(project):
    project.append_patches(FIRST, "[A S P / A S P 7]")
    assert project.run_command("sync", "--ignore-bad-tuples").code == 0
    project.find_state_file("index.sqlite").unlink()
    project.append_patches(THIRD)
    assert "set ignore-bad-tuples: true" in project.run_command("sync").err
    assert project.run_command("sync", "--ignore-bad-tuples").code == 0


def test_seek_back_in_a_trimmed_log_halts(project):
    project.sync(FIRST, SECOND, THIRD)
    (project.log / "patch-1").unlink()
    project.run_command("seek", "--at", "patch-3")
    assert "no longer contains all" in project.run_command("sync").err
