"""A file with no end marker is read only when its writer has finished."""

import os
import sys
import time

import pytest

from syncd.errors import Waiting
from syncd.filesystem import completion
from syncd.sources.files import file_reader
from syncd.sources.files.source import FileSource
from tests.support import build_patch, read_integer_objects, run_cli

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs read leases")
UNMARKED_FILES = [("data.ttl", "<urn:s> <urn:p> 12"), ("patch-1", "A <urn:s> <urn:p> 12")]


@linux_only
@pytest.mark.parametrize(("name", "prefix"), UNMARKED_FILES)
def test_sync_waits_while_file_is_open_for_writing(log, store, name, prefix):
    with (log / name).open("w") as file:
        print(prefix, end=".", file=file, flush=True)
        result = run_cli("sync", log / "*", "--to", store)
        assert (result.code, "open for writing" in result.err) == (75, True)
        assert read_integer_objects(store) == []
        file.seek(len(prefix))
        file.write("95 .\n")
    assert run_cli("sync", log / "*", "--to", store).code == 0
    assert read_integer_objects(store) == [1295]


@pytest.mark.parametrize(("name", "prefix"), UNMARKED_FILES)
def test_sync_sleeps_for_settle_and_applies_whole_file(log, store, name, prefix, monkeypatch):
    def finish_file(seconds):
        assert 50 < seconds <= 60
        (log / name).write_text(f"{prefix}95 .\n")
        os.utime(log / name, (0, 0))

    (log / name).write_text(f"{prefix}.")
    monkeypatch.setattr(time, "sleep", finish_file)
    monkeypatch.setattr(completion, "DEFAULT_SETTLE_SECONDS", 60)
    assert run_cli("sync", log / "*", "--to", store).code == 0
    assert read_integer_objects(store) == [1295]


@linux_only
@pytest.mark.parametrize("initial_content", ["", "[A S P 20]", "TX / A S P 20"])
def test_later_files_wait_for_file_that_is_being_copied(log, store, initial_content):
    for number in (1, 3, 4):
        (log / f"patch-{number}").write_text(build_patch(f"[A S P {number}]"))
    with (log / "patch-2").open("w") as file:
        print(build_patch(initial_content), end="", file=file, flush=True)
        assert run_cli("sync", log, "--to", store).code == 75
        file.seek(0)
        file.write(build_patch("[A S P 20] [A S P 21]"))
    assert run_cli("sync", log, "--to", store).code == 0
    assert read_integer_objects(store) == [1, 3, 4, 20, 21]


@linux_only
def test_snapshot_waits_while_it_is_exported(log, store, tmp_path):
    command = ("sync", log, "--to", store, "--snapshot", tmp_path / "dump.nt")
    with (tmp_path / "dump.nt").open("w") as file:
        print('<urn:s> <urn:p> "1" .', file=file, flush=True)
        assert run_cli(*command).code == 75
        print('<urn:s> <urn:p> "2" .', file=file)
    assert run_cli(*command).code == 0
    assert read_integer_objects(store) == [1, 2]


def test_close_events_are_used_where_no_lease_is_granted(log, monkeypatch):
    monkeypatch.setattr(completion, "_probe_lease", lambda descriptor: None)
    (log / "patch-1").write_text(build_patch("A S P 1"))
    source = FileSource(str(log))
    source.file_index.unclosed_paths.add(str(log / "patch-1"))
    with pytest.raises(Waiting, match="open for writing"):
        list(source.read_entries(None))
    source.file_index.unclosed_paths.clear()
    assert len(list(source.read_entries(None))) == 1


def test_growing_transaction_is_not_parsed_again_at_each_poll(log, monkeypatch):
    chunk_sizes, read_chunks = [], file_reader.read_chunks

    def count_chunks(stream, path):
        for chunk in read_chunks(stream, path):
            chunk_sizes.append(len(chunk))
            yield chunk

    monkeypatch.setattr(file_reader, "read_chunks", count_chunks)
    source = FileSource(str(log), settle=60)
    with (log / "patch-1").open("w", buffering=1) as file:
        file.write("TX .\n")
        for _ in range(20):
            file.write(f'A <urn:s> <urn:p> "{"x" * 1000}" .\n' * 100)
            with pytest.raises(Waiting):
                list(source.read_entries(None))
        file.write("TC .\n")
        assert [len(entry.transaction.rows) for entry in source.read_entries(None)] == [2000]
    assert sum(chunk_sizes) < 1.5 * (log / "patch-1").stat().st_size
