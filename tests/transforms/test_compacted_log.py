"""Versioning from a log whose earlier patches have been compacted."""

import shutil
from datetime import UTC, datetime

import pytest

from syncd.formats.registry import read_events
from syncd.log_store.compaction import compact_log
from syncd.log_store.patch_log import PatchLog
from syncd.log_store.patches import NewPatch
from tests.support import build_patch
from tests.transforms.helpers import TYPED, Project, build_date

PATCHES = [
    f"[A S {TYPED} / A S <urn:date> {build_date(2)} / A S P <_:b> / A <_:b> P 1]",
    "[D <_:b> P 1 / A <_:b> P 2]",
    f"[A S <urn:q> 3 / A <urn:other> {TYPED}]",
    "[A <urn:unversioned> P 4]",
    "[A S <urn:q> 5]",
    "[A S <urn:q> 6]",
    "[A S <urn:q> 7 / A <urn:other> P 7]",
]


def append_patches(project, first, last):
    with PatchLog.open_or_create(project.log) as log:
        for index in range(first, last):
            events = read_events([build_patch(PATCHES[index]).encode()])
            rows = [row for kind, value, _, _ in events if kind == "ROWS" for row in value]
            timestamp = datetime(2025, 1, index + 1, tzinfo=UTC)
            log.append([NewPatch(rows, timestamp=timestamp)], index)


def compact_project(project, version):
    with PatchLog(project.log) as log:
        compact_log(log, version)


@pytest.mark.parametrize(
    "config", [{}, {"date_observed_property": "urn:date"}, {"keep_versions": 2}], ids=str
)
def test_rebuilt_index_produces_the_same_versions_as_a_full_replay(tmp_path_factory, config):
    whole, compacted = (Project(tmp_path_factory.mktemp("project"), **config) for _ in range(2))
    append_patches(whole, 0, 7)
    whole.sync()
    append_patches(compacted, 0, 5)
    compacted.sync()
    compact_project(compacted, 4)
    shutil.rmtree(compacted.state)
    append_patches(compacted, 5, 7)
    compacted.sync()
    assert compacted.read_quads() == whole.read_quads()
    assert compacted.run_command("verify").code == 0


def test_new_replica_gets_one_version_of_each_member_in_the_snapshot(tmp_path):
    project = Project(tmp_path)
    append_patches(project, 0, 5)
    compact_project(project, 4)
    project.sync()
    expected = ["urn:other/2025-01-04", "urn:s/2025-01-04", "urn:s/2025-01-05"]
    assert [version.partition("T")[0] for version in project.list_versions()] == expected
    assert project.run_command("verify").code == 0


@pytest.mark.slow
@pytest.mark.parametrize("loses_index", [False, True])
def test_reset_adds_no_duplicate_versions(tmp_path, loses_index):
    project = Project(tmp_path)
    append_patches(project, 0, 5)
    project.sync()
    compact_project(project, 4)
    if loses_index:
        shutil.rmtree(project.state)
    append_patches(project, 5, 6)
    project.sync()
    expected, version_count = project.read_quads(), len(project.list_versions())
    assert project.run_command("reset", "--yes").code == 0
    result = project.run_command("sync")
    assert project.read_quads() == expected
    assert "[log-start-changed]" in result.err
    assert "syncd seek" in result.err
    assert project.run_command("seek", "--at", "6").code == 0
    append_patches(project, 6, 7)
    project.sync()
    assert len(project.list_versions()) == version_count + 2
    assert project.run_command("verify").code == 0
