"""A real Fuseki backup with its log, and `start-at` on each kind of server."""

import gzip

import httpx
import pytest

from tests.servers.fuseki import Fuseki
from tests.servers.rdf4j import Rdf4j
from tests.servers.virtuoso import Virtuoso
from tests.support import G, P, S, build_patch, read_integer_objects, read_quads, run_cli

pytestmark = pytest.mark.interop

LABELS = ["ab-12", "-5e:1X2D:-7f", "XX", "0f" * 16, "é", "ł", "あ", "中", "a_.b", "😀"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Fuseki(tmp_path_factory.mktemp("fuseki")) as fuseki:
        yield fuseki


def post_content(url, media_type, content):
    httpx.post(url, content=content, headers={"Content-Type": media_type}).raise_for_status()


@pytest.fixture
def backup(server, log):
    """Jena applies two patches, with a backup between. Each node ends with the value 2."""
    server.clear()

    def apply_patch(name, rows):
        text = build_patch(
            f"[{' / '.join(row.format(f'<_:{n}>') for n in LABELS for row in rows)}]"
        )
        (log / name).write_text(text)
        post_content(server.patch_url, "application/rdf-patch", text.encode())

    apply_patch("patch-1", ["A {} P 1 G", "A {} P 2"])
    backup_path = server.create_backup()
    apply_patch("patch-2", ["D {} P 1 G"])
    (log / "patch-1").unlink()
    assert read_integer_objects(server.url) == [2] * len(LABELS)
    assert b"_:BabX2D12 " in gzip.decompress(backup_path.read_bytes())
    return backup_path


def test_backup_labels_match_those_of_its_log(backup, log, store):
    arguments = ("--snapshot", backup, "--labels", "jena", "--start-at", "patch-2")
    result = run_cli("sync", log, "--to", store, *arguments)
    assert result.code == 0, result.err
    assert [s for s, _, _, g in read_quads(store) if g] == []
    assert read_integer_objects(store) == [2] * len(LABELS)


@pytest.mark.parametrize("load_method", ["snapshot", "convert"])
def test_backup_keeps_real_blank_nodes_on_fuseki(load_method, backup, server, log):
    server.clear()
    arguments = ["--snapshot", backup, "--labels", "jena"]
    if load_method == "convert":
        mode = ("--labels", "jena", "--blank-nodes", "native")
        text = run_cli("convert", backup, "--format", "nquads", *mode).out
        post_content(f"{server.url}/data", "application/n-quads", text.encode())
        arguments = ["--start-at", "patch-2"]
    result = run_cli("sync", log, "--to", server.url, "--blank-nodes", "native", *arguments)
    assert result.code == 0, result.err
    assert read_integer_objects(server.url) == [2] * len(LABELS)
    assert all(s.startswith("<_:") for s, *_ in read_quads(server.url))


@pytest.mark.parametrize("mode", ["skolem", "native"])
def test_backup_that_jena_loaded_itself_is_refused(mode, backup, server, log):
    server.clear()
    post_content(f"{server.url}/data", "application/n-quads", gzip.decompress(backup.read_bytes()))
    result = run_cli(
        "sync", log, "--to", server.url, "--blank-nodes", mode, "--start-at", "patch-2"
    )
    assert result.code == 78 and "could not address" in result.err


def test_dataset_that_wrote_the_log_is_accepted(backup, server, log):
    arguments = ("--blank-nodes", "native", "--start-at", "end")
    assert run_cli("sync", log, "--to", server.url, *arguments).code == 0
    (log / "patch-3").write_text(build_patch(f"[D <_:{LABELS[0]}> P 2]"))
    assert run_cli("sync", log, "--to", server.url, *arguments).code == 0
    assert read_integer_objects(server.url) == [2] * (len(LABELS) - 1)


@pytest.mark.parametrize("server_class", [Rdf4j, Virtuoso])
def test_start_at_ignores_system_graphs(server_class, tmp_path, log):
    (log / "patch-1").write_text(build_patch("[A S P 1 G]"))
    (tmp_path / "server").mkdir()
    with server_class(tmp_path / "server") as server:

        def sync_from_end(name):
            return run_cli("sync", log, "--to", server.url, "--start-at", "end", "--name", name)

        assert "store is empty" in sync_from_end("a").err
        server.update(f"INSERT DATA {{ GRAPH {G} {{ {S} {P} 1 }} }}")
        assert sync_from_end("b").code == 0
        server.update(f"INSERT {{ GRAPH {G} {{ [] {P} 1 }} }} WHERE {{ GRAPH {G} {{ ?s ?p ?o }} }}")
        assert "could not address" in sync_from_end("c").err
