import errno
import gzip
import os
import subprocess
import sys
from datetime import datetime
from itertools import pairwise

import pytest

from syncd import (
    ConfigError,
    DataError,
    OutcomeUnknown,
    RDFChangesManagedOutput,
    Unavailable,
    Waiting,
)
from syncd.log_store import rotation
from syncd.sources.files.source import FileSource
from tests.patches import Generator, apply_events, record_events, replay_events, serialize_events
from tests.support import P, S, build_patch, format_integer, read_integer_objects, run_cli

POLICIES = ["fixed", "date", "timestamp", "index", "shift"]


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    class Clock(datetime):
        time = datetime(2027, 1, 5, 10)

        @classmethod
        def now(cls):
            return cls.time

    monkeypatch.setattr(rotation, "datetime", Clock)
    return Clock


def commit_values(out, *values):
    for value in values:
        out.txn_begin()
        out.rows([("A", S, P, format_integer(value), "")])
        out.txn_commit()


def write_log(path, policy, *values):
    with RDFChangesManagedOutput(path, policy) as out:
        commit_values(out, *values)


def list_visible_files(log):
    return sorted(name for name in os.listdir(log) if name[0] != ".")


def read_logged_values(log):
    """Return the log's integers in order, asserting that its transactions are valid and chained."""
    read = [entry.transaction for entry in FileSource(str(log)).read_entries(None)]
    assert not any(
        transaction.structural_error or transaction.bad_rows or transaction.aborted
        for transaction in read
    )
    assert all(new.headers.get("prev") == old.headers.get("id") for old, new in pairwise(read))
    return [int(row[3].split('"')[1]) for transaction in read for row in transaction.rows]


@pytest.mark.parametrize(
    ("policy", "names"),
    [
        ("fixed", "log"),
        ("date", "log-2027-01-05 log-2027-01-06"),
        ("timestamp", "log-2027-01-05_10-00-00 log-2027-01-05_10-00-01 log-2027-01-06_00-00-00"),
        ("index", "log.0001 log.0002 log.0003 log.0004 log.0005"),
        ("shift", "log log.001 log.002"),
    ],
)
def test_sync_follows_each_policy_across_restarts(log, store, clock, policy, names):
    write_log(log / "log", policy, 1, 2)
    with RDFChangesManagedOutput(log / "log", policy) as out:
        commit_values(out, 3)
        assert run_cli("sync", log, "--to", store).code == 0
        clock.time = datetime(2027, 1, 6)
        out.rotate()
        commit_values(out, 4, 5)
    assert run_cli("sync", log / "log", "--to", store).code == 0
    assert list_visible_files(log) == names.split()
    assert read_logged_values(log) == read_integer_objects(store) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("policy", ["date", "timestamp"])
def test_file_names_never_decrease_with_the_clock(log, clock, policy):
    write_log(log / "log", policy, 1)
    clock.time = datetime(2020, 1, 1)
    write_log(log / "log", policy, 2)
    assert read_logged_values(log) == [1, 2]


@pytest.mark.parametrize("policy", POLICIES[1:])
def test_compressed_files_keep_their_order(log, policy):
    write_log(log / "log", policy, 1)
    write_log(log / "log", policy, 2)
    for name in set(list_visible_files(log)) - {"log"}:
        (log / f"{name}.gz").write_bytes(gzip.compress((log / name).read_bytes()))
        (log / name).unlink()
    write_log(log / "log", policy, 3)
    assert read_logged_values(log) == [1, 2, 3]


def test_interrupted_shift_is_completed(log):
    for value in (1, 2, 3):
        write_log(log / "log", "shift", value)
    (log / "log.002").rename(log / "log.003")
    write_log(log / "log", "shift", 4)
    assert (read_logged_values(log), len(list_visible_files(log))) == ([1, 2, 3, 4], 4)


def test_shifting_stops_at_the_maximum_suffix(log, monkeypatch, caplog):
    monkeypatch.setattr(rotation, "_MAX_SHIFT", 2)
    for value in range(5):
        write_log(log / "log", "shift", value)
    assert (read_logged_values(log), list_visible_files(log)) == (
        [0, 1, 2, 3, 4],
        ["log", "log.001", "log.002"],
    )
    assert "log_not_rotated" in caplog.text


def test_logrotate_may_move_the_file_between_transactions(log):
    with RDFChangesManagedOutput(log / "log") as out:
        commit_values(out, 1)
        (log / "log").rename(log / "log.1")
        commit_values(out, 2)
    assert read_logged_values(log) == [1, 2]


@pytest.mark.parametrize(
    ("last", "following"),
    [
        ("patch-9.rdfp", "patch-10.rdfp patch-11.rdfp"),
        ("patch-0099", "patch-0100 patch-0101"),
        ("log.9999", "log.10000 log.10001"),
        ("7.trp", "8.rdfp 9.rdfp"),
        ("first.rdfp", "first-patch-000001.rdfp first-patch-000002.rdfp"),
        ("2027-01-31.rdfp", "2027-01-31-patch-000001.rdfp 2027-01-31-patch-000002.rdfp"),
    ],
)
def test_directory_numbering_continues_from_its_last_file(log, last, following):
    events = [("H", "id", "<uuid:1>"), ("A", S, P, format_integer(1), "")]
    (log / last).write_bytes(serialize_events(events, "binary" if "trp" in last else "text"))
    (log / "README.md").write_text("Patches")
    write_log(log, None, 2)
    write_log(log, None, 3)
    assert set(list_visible_files(log)) == {last, "README.md", *following.split()}
    assert read_logged_values(log) == [1, 2, 3]


def test_a_trailing_slash_makes_a_directory(tmp_path):
    write_log(f"{tmp_path}/a/b/", None, 1)
    assert os.listdir(tmp_path / "a/b") == ["patch-000001.rdfp"]


def test_only_committed_transactions_are_written(log, monkeypatch):
    monkeypatch.setattr("syncd.log_store.managed_output._SPOOL_SIZE", 500)
    events = Generator(1).generate_events(20)
    with RDFChangesManagedOutput(log / "log") as out:
        replay_events(events, out)
    written_events = record_events(log / "log")
    assert apply_events(written_events) == apply_events(events)
    assert {event[0] for event in written_events} == {"H", "TX", "PA", "PD", "A", "D", "TC", "Z"}
    assert {event[1] for event in written_events if event[0] == "H"} == {"id", "prev", "a", "b c"}
    assert ("H", "id", "<uuid:0>") not in written_events


def test_log_recovers_from_truncation_at_any_offset(log, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    write_log(log / "log", None, 1)
    first = (log / "log").stat().st_size
    write_log(log / "log", None, 2)
    data = (log / "log").read_bytes()
    for length in [*range(60), *range(first - 8, len(data))]:
        (log / "log").write_bytes(data[:length])
        write_log(log / "log", None, 3)
        complete_values = [1] * (length >= first - 1) + [2] * (length == len(data) - 1)
        assert read_logged_values(log) == [*complete_values, 3]


@pytest.mark.parametrize("policy", ["fixed", "date", "timestamp", "shift"])
@pytest.mark.parametrize("tail", [b'TX .\nA <urn:s> <urn:p> "ha', b"\0" * 50], ids=["row", "zeros"])
def test_torn_tail_is_quarantined_and_sync_resumes(log, store, policy, tail):
    write_log(log / "log", policy, 1)
    with open(log / list_visible_files(log)[0], "ab") as file:
        file.write(tail)
    assert run_cli("sync", log, "--to", store).code == 75
    write_log(log / "log", policy, 2)
    assert run_cli("sync", log, "--to", store).code == 0
    assert read_integer_objects(store) == [1, 2]
    assert [path.read_bytes().strip() for path in log.glob(".*torn*")] == [tail]


def test_append_starts_a_new_line_after_unterminated_comment(log):
    (log / "log").write_text(build_patch("[A S P 1]") + "# so far")
    write_log(log / "log", None, 2, 3)
    assert read_logged_values(log) == [1, 2, 3]
    assert (log / "log").read_text().count("\nH id") == 2


@pytest.mark.parametrize(
    ("name", "content", "path", "policy", "error"),
    [
        ("1.rdfp", b"TX .\n", "", None, Waiting),
        ("log", b"Dear diary", "log", None, ConfigError),
        ("log", b"e\0\0e\2\0", "log", None, ConfigError),
        ("log", b"TX .\nA rubbish .\nA <urn:s> <urn:p> 1 .\n", "log", None, DataError),
        ("log", b"TX .\nTC .\n", "log", "index", ConfigError),
        ("log.0001", b"TX .\nTC .\n", "log", "shift", ConfigError),
        ("log.001", b"TX .\nTC .\n", "", None, ConfigError),
        ("file", b"", "file/log", None, ConfigError),
        ("file", b"", "log.gz", None, ConfigError),
        ("file", b"", "log", "weekly", ConfigError),
        ("file", b"", "", "date", ConfigError),
    ],
)
def test_incompatible_log_is_not_modified(log, name, content, path, policy, error):
    (log / name).write_bytes(content)
    with pytest.raises(error):
        write_log(log / path, policy, 1)
    assert (list_visible_files(log), (log / name).read_bytes()) == ([name], content)


def test_a_second_writer_is_refused_until_the_first_has_finished(log):
    with RDFChangesManagedOutput(log / "log", "index") as out:
        for path in (log / "log", log):
            with pytest.raises(Unavailable, match="log-locked"):
                write_log(path, "index", 9)
        RDFChangesManagedOutput(log / "other").__enter__().finish()
        commit_values(out, 1)
    write_log(log, None, 2)
    commit_values(out, 3)
    out.finish()
    assert read_logged_values(log) == [1, 2, 3]


def test_write_without_lock_is_detected(log):
    with RDFChangesManagedOutput(log / "log") as out:
        commit_values(out, 1)
        with open(log / "log", "a") as file:
            file.write("TX .\n")
        with pytest.raises(DataError, match="log-concurrent-write"):
            commit_values(out, 2)
    assert (log / "log").read_text().endswith("TC .\nTX .\n")


def test_killed_writer_releases_lock_and_keeps_commits(log):
    script = (
        "import os, sys, syncd\n"
        "out = syncd.RDFChangesManagedOutput(sys.argv[1])\n"
        f"out.txn_begin(); out.rows([{('A', S, P, format_integer(1), '')}]); out.txn_commit()\n"
        f"out.txn_begin(); out.rows([{('A', S, P, format_integer(2), '')}])\n"
        "os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, log / "log"]).returncode == -9
    write_log(log / "log", None, 3)
    assert read_logged_values(log) == [1, 3]


@pytest.mark.parametrize(("policy", "error"), [("fixed", OutcomeUnknown), ("index", Unavailable)])
def test_a_full_disk_loses_only_that_transaction(log, monkeypatch, policy, error):
    def fail_with_enospc(source, out):
        out.write(source.read(9))
        raise OSError(errno.ENOSPC, "No space left on device")

    with RDFChangesManagedOutput(log / "log", policy) as out:
        commit_values(out, 1)
        with monkeypatch.context() as patched, pytest.raises(error, match="No space"):
            patched.setattr("shutil.copyfileobj", fail_with_enospc)
            commit_values(out, 2)
        commit_values(out, 3)
    assert read_logged_values(log) == [1, 3]


def test_a_transaction_that_lost_a_row_cannot_commit(log, monkeypatch):
    monkeypatch.setattr("syncd.formats.patch_writer.MAX_ROW_SIZE", 10)
    with RDFChangesManagedOutput(log / "log") as out:
        with pytest.raises(DataError):
            commit_values(out, 1)
        with pytest.raises(Unavailable, match="log-write-failed"):
            out.txn_commit()
    assert list_visible_files(log) == []
