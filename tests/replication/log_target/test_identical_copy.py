"""A copy of an RDF Delta log keeps its UUID, version numbers and patch ids."""

import pytest

from syncd import Replicator
from syncd.log_store.patch_log import PatchLog
from syncd.log_store.patches import NewPatch
from syncd.server.options import ServerOptions
from syncd.server.service import LogServer
from tests.replication.log_target.target_helpers import list_changes, read_transactions
from tests.servers.fake_delta import FakeDelta
from tests.support import build_patch, read_integer_objects, run_cli, run_remedy


@pytest.fixture
def delta():
    with FakeDelta() as server:
        server.source = server.create_log("ds")
        yield server


@pytest.fixture
def copy_directory(tmp_path):
    return tmp_path / "logs" / "ds"


def append_patches(delta, *notations):
    return [delta.append("ds", build_patch(notation)) for notation in notations]


def list_patch_ids(directory):
    return [transaction.headers["id"][6:-1] for transaction in read_transactions(directory)]


def test_replica_continues_from_the_copy(delta, copy_directory, store):
    arguments = ("sync", delta.source, "--to", f"log:{copy_directory}", "--batch-size", "1")
    assert run_cli(*arguments).code == 0
    patch_ids = append_patches(delta, "[A _:b P 1]", "[A S P 2] [A S P 3] [D S P 2]")
    Replicator(delta.source, store).sync()
    patch_ids += append_patches(delta, "TX / A S P 9 / TA", "[A S P]", "[A S P 4]")
    assert run_remedy(run_cli(*arguments), "skip").code == run_cli(*arguments).code == 0

    assert list_patch_ids(copy_directory) == patch_ids
    assert list_changes(read_transactions(copy_directory)) == ["A1", "A2 A3 D2", "A4"]
    with PatchLog(copy_directory) as patch_log:
        assert patch_log.metadata.id == delta.logs["ds"].id
    assert run_cli("verify", *arguments[1:]).code == 0
    Replicator(copy_directory, store).sync()
    assert read_integer_objects(store) == [1, 3, 4]


def test_transformed_log_gets_new_ids(delta, copy_directory):
    patch_ids = append_patches(delta, "[A S P 1]")
    Replicator(delta.source, f"log:{copy_directory}", graphs={"drop": "urn:g"}).sync()
    assert list_patch_ids(copy_directory) != patch_ids
    with PatchLog(copy_directory) as patch_log:
        assert patch_log.metadata.id != delta.logs["ds"].id


def test_copy_gets_new_ids_after_another_writer(delta, copy_directory):
    replicator = Replicator(delta.source, f"log:{copy_directory}")
    append_patches(delta, "[A S P 1]")
    replicator.sync()
    with PatchLog(copy_directory) as patch_log:
        patch_log.append([NewPatch()], None)
    later_ids = append_patches(delta, "[A S P 2]", "[A S P 3]")
    replicator.sync()
    assert list_changes(read_transactions(copy_directory)) == ["A1", "A2", "A3"]
    assert set(later_ids).isdisjoint(list_patch_ids(copy_directory))


def test_served_log_is_not_copied_into_itself(copy_directory):
    with PatchLog.open_or_create(copy_directory) as patch_log:
        patch_log.append([NewPatch()], None)
    with LogServer(ServerOptions(str(copy_directory.parent), port=0)) as server:
        result = run_cli("sync", f"{server.url.rstrip('/')}/ds", "--to", f"log:{copy_directory}")
    assert "[patch-already-in-target]" in result.err
