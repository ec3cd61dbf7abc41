"""A change behind the cursor halts the pipeline and names the file."""

import gzip
import os
import shutil
from contextlib import closing

import pytest

from syncd.errors import DataError
from syncd.replication import manifest_pages
from syncd.replication.cursor import MANIFEST, StoreCursor
from syncd.sources.files import checksums, manifest
from syncd.sources.files.source import FileSource
from syncd.stores.registry import open_store
from tests.support import build_patch, read_integer_objects, run_cli, run_remedy


def append_values(path, *values):
    with path.open("a") as file:
        file.write("".join(build_patch(f"[A S P {value}]") for value in values))
    os.utime(path, (0, 0))


def replace_text(path, old, new):
    """Edit in place, preserving the size and the modification time."""
    status = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def read_pages(store):
    with closing(open_store(str(store), create=False)) as opened_store:
        terms = StoreCursor(opened_store, "log").read_notes(MANIFEST)
    return [manifest_pages.Page.from_literal(term) for term in terms]


def read_applied_names(store):
    return [file[1] for file in sorted(file for page in read_pages(store) for file in page.files)]


@pytest.fixture
def run_command(log, store):
    return lambda command, *flags: run_cli(command, log, "--to", store, *flags)


@pytest.fixture
def applied_log(log, run_command):
    for number in range(1, 8):
        append_values(log / f"patch-{number}", 10 * number)
    assert run_command("sync").code == 0
    return log


@pytest.mark.parametrize("is_state_lost", [False, True])
def test_edit_with_same_size_and_mtime_halts(applied_log, run_command, state_home, is_state_lost):
    assert run_command("sync").code == 0
    replace_text(applied_log / "patch-2", "20", "21")
    if is_state_lost:
        shutil.rmtree(state_home)
    for flags in ((), ("--dry-run",)):
        result = run_command("sync", *flags)
        assert (result.code, "patch-2 was modified" in result.err) == (65, True)
    replace_text(applied_log / "patch-2", "21", "20")
    assert run_command("sync").code == 0


def test_edit_in_middle_of_cursor_file_halts(log, run_command):
    append_values(log / "patch-1", *range(1000, 2000))
    assert run_command("sync").code == 0
    replace_text(log / "patch-1", "1500", "7500")
    result = run_command("sync")
    assert (result.code, "patch-1, which was applied" in result.err) == (65, True)


def test_append_five_files_back_halts_and_remedy_applies_it(applied_log, run_command, store):
    append_values(applied_log / "patch-2", 21)
    result = run_command("sync")
    assert (result.code, "patch-2 has grown" in result.err) == (65, True)
    assert run_remedy(result, "seek").code == run_command("sync").code == 0
    assert read_integer_objects(store) == [10, 20, 21, 30, 40, 50, 60, 70]


def test_late_file_halts_after_retention(log, run_command, store):
    for day in {*range(1, 22)} - {12}:
        append_values(log / f"2027-01-{day:02}", day)
    assert run_command("sync").code == 0
    for day in range(1, 6):
        (log / f"2027-01-{day:02}").unlink()
    append_values(log / "2027-01-12", 12)
    result = run_command("sync")
    assert (result.code, "2027-01-12 was added" in result.err) == (65, True)
    assert run_remedy(result, "seek").code == run_command("sync").code == 0
    assert read_integer_objects(store) == [*range(1, 22)]


def test_copytruncate_of_files_with_same_first_transaction(log, run_command, store):
    for value in (2, 3, 4):
        append_values(log / "log", 1)
        assert run_command("sync").code == 0
        append_values(log / "log", value)
        for number in (2, 1):
            if (log / f"log.{number}").exists():
                (log / f"log.{number}").rename(log / f"log.{number + 1}")
        shutil.copy2(log / "log", log / "log.1")
        (log / "log").write_text("")
    assert run_command("sync").code == 0
    assert read_integer_objects(store) == [1, 2, 3, 4]


def test_second_writer_checks_files_that_first_writer_applied(applied_log, run_command, tmp_path):
    append_values(applied_log / "patch-8", 80)
    assert run_command("sync", "--state-dir", tmp_path / "second").code == 0
    replace_text(applied_log / "patch-7", "70", "71")
    assert "patch-7 was modified" in run_command("sync").err


def test_compressing_moving_or_renaming_applied_files_does_not_halt(
    applied_log, run_command, store, tmp_path
):
    content = (applied_log / "patch-2").read_bytes()
    (applied_log / "patch-2.gz").write_bytes(gzip.compress(content))
    (applied_log / "patch-2").unlink()
    (applied_log / "patch-3").rename(applied_log / "patch-3.rdfp")
    assert run_command("sync").code == 0
    copy = shutil.copytree(applied_log, tmp_path / "copy" / "log")
    assert run_cli("sync", copy, "--to", store).code == 0


def test_entries_of_deleted_files_are_dropped(applied_log, run_command, store):
    for number in range(1, 5):
        (applied_log / f"patch-{number}").unlink()
    assert run_command("sync").code == 0
    assert read_applied_names(store) == ["patch-5", "patch-6"]


def test_seek_accepts_earlier_files_as_they_are_at_that_time(applied_log, run_command, store):
    replace_text(applied_log / "patch-2", "20", "21")
    assert run_command("seek", "--at", "patch-4").code == 0
    assert read_applied_names(store) == ["patch-1", "patch-2", "patch-3"]
    replace_text(applied_log / "patch-3", "30", "31")
    assert "patch-3 was modified" in run_command("sync").err


def test_files_before_start_at_are_in_manifest(log, run_command, store, tmp_path):
    for number in range(1, 5):
        append_values(log / f"patch-{number}", number)
    (log / "dump.nt").write_text('<urn:s> <urn:p> "0" .\n')
    flags = ("--snapshot", log / "dump.nt", "--start-at", "patch-3")
    assert run_command("sync", *flags).code == 0
    assert read_integer_objects(store) == [0, 3, 4]
    append_values(log / "patch-1", 9)
    assert "patch-1 has grown" in run_command("sync", *flags).err


def test_reset_deletes_manifest(applied_log, run_command, store):
    replace_text(applied_log / "patch-2", "20", "21")
    assert run_command("reset").code == 0
    assert read_pages(store) == []
    assert run_command("sync").code == 0


def test_seek_advances_past_corrupt_archive(applied_log, run_command):
    (applied_log / "patch-8.gz").write_text("not gzip")
    append_values(applied_log / "patch-9", 90)
    assert run_command("sync").code == 65
    assert run_command("seek", "--at", "patch-9").code == run_command("sync").code == 0


def test_page_count_and_commit_size_are_bounded(log, run_command, store, monkeypatch):
    page_sizes, create_page = [], manifest_pages.Page.from_files
    monkeypatch.setattr(manifest_pages, "MAX_PAGE_ENTRIES", 64)
    monkeypatch.setattr(
        manifest_pages.Page,
        "from_files",
        lambda epoch, files: page_sizes.append(len(files)) or create_page(epoch, files),
    )
    for number in range(300):
        append_values(log / f"patch-{number}", number)
    assert run_command("sync", "--batch-size", "5").code == 0
    assert len(page_sizes) == 60
    assert max(page_sizes) <= 64
    assert len(read_pages(store)) <= 10
    assert read_applied_names(store) == [f"patch-{number}" for number in range(299)]


def test_unchanged_files_are_not_read_again(log, run_command, monkeypatch):
    monkeypatch.setattr(checksums, "_TIMESTAMP_RESOLUTION_NS", -1)
    for number in range(5):
        append_values(log / f"patch-{number}", number)
    assert run_command("sync").code == 0
    monkeypatch.setattr(checksums, "open_file", lambda path: pytest.fail(f"{path} was read"))
    assert run_command("sync").code == 0


def test_periodic_check_finds_edit_without_file_event(log, monkeypatch):
    monkeypatch.setattr(manifest, "FULL_CHECK_INTERVAL_SECONDS", 0)
    for number in (1, 2, 3):
        append_values(log / f"patch-{number}", 10 * number)
    source = FileSource(str(log))
    position, files = source.create_baseline(source.locate_position("end"))
    source.manifest.replace_entries(files, position.key)
    assert list(source.read_entries(position)) == []
    replace_text(log / "patch-1", "10", "11")
    with pytest.raises(DataError, match="patch-1 was modified"):
        list(source.read_entries(position))


def test_differing_compressed_variant_behind_the_cursor_halts(applied_log, run_command):
    (applied_log / "patch-2.gz").write_bytes(gzip.compress(build_patch("[A S P 21]").encode()))
    assert "[conflicting-files]" in run_command("sync").err
    (applied_log / "patch-2.gz").write_bytes(gzip.compress((applied_log / "patch-2").read_bytes()))
    assert run_command("sync").code == 0


@pytest.mark.parametrize(
    ("name", "change"),
    [("2027-01-01", "was added"), ("2027-01-03", "was added"), ("2027-01-04", "has grown")],
)
def test_change_that_a_format_1_cursor_detects_halts_the_upgrade(log, name, change):
    for day in (2, 4, 5):
        append_values(log / f"2027-01-0{day}", day)
    position = FileSource(str(log)).locate_position("end")
    position.resume_state["behind"] = [["2027-01-04", 1], ["2027-01-02", 2]]
    position.resume_state["sizes"] = [(log / "2027-01-04").stat().st_size] * 2
    assert len(FileSource(str(log)).create_baseline(position)[1]) == 2
    append_values(log / name, 9)
    with pytest.raises(DataError, match=f"{name} {change}"):
        FileSource(str(log)).create_baseline(position)
