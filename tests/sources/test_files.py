import bz2
import gzip
import lzma
import os
import shutil
from contextlib import suppress

import pytest

from syncd.errors import ConfigError, DataError, UsageError, Waiting
from syncd.position import get_position_key
from syncd.sources.files.source import FileSource, get_completed_files
from tests.support import build_patch


class SourceReader:
    """Reads `source` like a pipeline. With `restarts`, each read uses a new `FileSource`."""

    def __init__(self, source, restarts, **options):
        self.source, self.restarts, self.options = source, restarts, options
        self.log = self.position = None
        self.values = []
        self.applied_files = []

    def read_values(self, limit=None):
        if self.restarts or not self.log:
            self.log = FileSource(str(self.source), **self.options)
        self.log.manifest.replace_entries(self.applied_files, get_position_key(self.position))
        initial_count = len(self.values)
        for entry in self.log.read_entries(self.position):
            if failure := entry.transaction.structural_error:
                raise DataError(failure.cause)
            assert not self.position or entry.position.sort_key > self.position.sort_key
            self.position = entry.position
            self.applied_files += get_completed_files(entry.position)
            self.values += [int(row[3].split('"')[1]) for row in entry.transaction.rows]
            if len(self.values) - initial_count == limit:
                break
        return self.values[initial_count:]


@pytest.fixture(params=[False, True], ids=["running", "restarted"])
def create_reader(request):
    return lambda source, **options: SourceReader(source, request.param, **options)


def append_values(path, *numbers):
    with path.open("a") as file:
        file.write("".join(build_patch(f"[A S P {number}]") for number in numbers))


def compress_file(path):
    path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


def rotate_files(live_path, width=1):
    for number in range(9, -1, -1):
        name = f"{live_path.name}.{number:0{width}}" if number else live_path.name
        for suffix in ("", ".gz"):
            if (path := live_path.with_name(name + suffix)).exists():
                path.rename(live_path.with_name(f"{live_path.name}.{number + 1:0{width}}{suffix}"))


@pytest.mark.parametrize(
    "names",
    [
        ["patch-9", "patch-10", "patch-11"],
        ["patch.rdfp", "patch-1.rdfp", "patch-2.rdfp"],
        ["log.9999", "log.10000", "log.10001"],
        ["log-2026-12-31", "log-2027-01-03", "log-2027-02-01"],
        ["log-2027-01-05_09-00-00", "log-2027-01-05_09-00-07", "log-2027-01-05_13-00-00"],
        ["log.002", "log.001", "log"],
        ["log.10", "log.9", "log.8"],
        ["a.rdfp-20270101", "a.rdfp-20270105", "a.rdfp"],
        ["log.2027-01-04", "log.2027-01-05", "log"],
        ["log.20261231", "log.20270105", "log"],
        ["log-1798000000", "log-1798000060", "log"],
        ["changelog.0001", "changelog.0002", "changelog.0003"],
        ["1798000000.rdfp", "1798000060.rdfp", "1798003600.rdfp"],
    ],
    ids=lambda names: names[0],
)
def test_files_are_read_in_name_order(log, create_reader, names):
    for number, name in enumerate(names):
        append_values(log / name, number)
    reader = create_reader(log, order="rotated" if names[0] == "log.10" else "auto")
    assert [reader.read_values(1) for _ in range(4)] == [[0], [1], [2], []]


def test_ambiguous_numbering_requires_the_order_setting(log, create_reader):
    append_values(log / "log.1", 1)
    append_values(log / "log.2", 2)
    with pytest.raises(ConfigError, match="ambiguous-file-order"):
        create_reader(log).read_values()
    assert create_reader(log, order="natural").read_values() == [1, 2]


def test_ignored_names_are_not_read(log, create_reader):
    append_values(log / "patch-0001", 1)
    for name in ("README.md", "source.cfg", "tmp-0002", ".patch-0002", "patch-0002.part", "a.md5"):
        (log / name).write_text("This is not a patch.\n")
    (log / "archive-1").mkdir()
    os.mkfifo(log / "control")
    assert create_reader(log).read_values() == [1]


@pytest.mark.parametrize("text", ["[A S P 1]", "H id <urn:a> / [A S P 1]", "A S P 1"])
def test_file_with_a_partial_first_row_is_not_ignored(log, text):
    for length in range(8):
        (log / "live").write_text(build_patch(text)[:length])
        reader = SourceReader(log, restarts=False)
        with suppress(Waiting):
            reader.read_values()
        (log / "live").write_text(build_patch(text))
        assert reader.read_values() == [1]


def test_symlink_to_a_sibling_file_is_ignored(log, create_reader, tmp_path):
    append_values(tmp_path / "elsewhere", 1)
    (log / "first.rdfp").symlink_to(tmp_path / "elsewhere")
    append_values(log / "patch-2", 2)
    (log / "latest").symlink_to("patch-2")
    assert create_reader(log).read_values() == [1, 2]


def test_directory_of_rdf_documents_is_rejected_with_a_glob(log, create_reader):
    (log / "data.ttl").write_text("<urn:s> <urn:p> 7 .")
    with pytest.raises(ConfigError, match=r"\*\.ttl"):
        create_reader(log).read_values()
    assert create_reader(log / "*.ttl").read_values() == [7]


def test_recursive_glob_matches_subdirectories(log, create_reader):
    reader = create_reader(log / "**" / "*.rdfp")
    for number, name in enumerate(["2026/12/a.rdfp", "2027/1/a.rdfp", "2027/1/b.rdfp"]):
        (log / name).parent.mkdir(parents=True, exist_ok=True)
        append_values(log / name, number)
        assert reader.read_values() == [number]


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_file_resumes_and_a_truncated_one_waits(log, create_reader, suffix, module):
    compressed_content = module.compress(build_patch("[A S P 1] [A S P 2]").encode())
    reader = create_reader(log)
    for length in (0, 20):
        (log / f"p.rdfp.{suffix}").write_bytes(compressed_content[:length])
        with pytest.raises(Waiting):
            reader.read_values()
        assert reader.log.locate_position("end") is None
    (log / f"p.rdfp.{suffix}").write_bytes(compressed_content)
    assert [reader.read_values(1) for _ in range(3)] == [[1], [2], []]
    (log / f"q.rdfp.{suffix}").write_text(build_patch("[A S P 3]"))
    with pytest.raises(DataError, match="decompression-failed"):
        reader.read_values()


@pytest.mark.parametrize("source", ["", "log"], ids=["directory", "file"])
@pytest.mark.parametrize("width", [1, 3], ids=["logrotate", "jena"])
def test_file_is_followed_through_rotation(log, create_reader, source, width):
    live_path, reader = log / "log", create_reader(log / source)
    append_values(live_path, 1)
    assert reader.read_values() == [1]
    append_values(live_path, 2)
    rotate_files(live_path, width)
    assert reader.read_values() == [2]
    append_values(live_path, 3, 4)
    assert reader.read_values(1) == [3]
    for number in (5, 6):
        rotate_files(live_path, width)
        append_values(live_path, number)
    compress_file(log / f"log.{2:0{width}}")
    assert reader.read_values() == [4, 5, 6]
    assert reader.read_values() == []


def test_differing_compressed_variant_is_rejected(log, create_reader):
    append_values(log / "p.rdfp", 1)
    compress_file(log / "p.rdfp")
    append_values(log / "p.rdfp", 1, 2)
    assert create_reader(log).read_values() == [1, 2]
    (log / "p.rdfp").write_text(build_patch("[A S P 2]"))
    with pytest.raises(DataError, match="only one of them"):
        create_reader(log).read_values()


def test_rotation_during_a_read_skips_nothing(log):
    live_path = log / "log"
    for number in (1, 2, 3):
        rotate_files(live_path)
        append_values(live_path, number)
    values = []
    for entry in FileSource(str(live_path)).read_entries(None):
        values.append(entry.transaction.rows[0][3][1])
        if len(values) < 3:
            rotate_files(live_path)
            append_values(live_path, 3 + len(values))
    assert values == list("12345")


def test_rotations_with_a_common_prefix_are_distinguished(log, create_reader):
    live_path, reader = log / "log", create_reader(log / "log")
    for _ in range(3):
        rotate_files(live_path)
        append_values(live_path, 1)
        os.utime(live_path, (0, 0))  # A recent file could be a copy that awaits truncation.
        assert (reader.read_values(), reader.read_values()) == ([1], [])


def test_file_is_followed_through_copytruncate(log, create_reader):
    live_path, reader = log / "log", create_reader(log / "log")
    append_values(live_path, 1, 2)
    reader.read_values(1)
    shutil.copy(live_path, log / "log.1")
    live_path.write_text(build_patch("[A S P 3]"))
    assert reader.read_values() == [2, 3]


@pytest.mark.parametrize("rotation_count", [0, 2])
@pytest.mark.parametrize("is_copied", [True, False], ids=["copied", "compressed"])
def test_start_of_a_live_file_is_found_after_rotation(
    log, create_reader, rotation_count, is_copied
):
    live_path, reader = log / "log", create_reader(log / "log")
    for number in range(rotation_count):
        append_values(live_path, number)
        rotate_files(live_path)
    live_path.touch()
    file_source = FileSource(str(live_path))
    reader.position, reader.applied_files = file_source.create_baseline(
        file_source.locate_position("log")
    )
    assert reader.read_values() == []
    append_values(live_path, 3)
    rotate_files(live_path)
    if is_copied:
        (log / "log.1").rename(live_path)
        shutil.copy(live_path, log / "log.1")
    else:
        compress_file(log / "log.1")
    live_path.write_text(build_patch("[A S P 4]"))
    assert reader.read_values() == [3, 4]


@pytest.mark.parametrize("initial_read_count", [1, 2])
def test_read_waits_between_copy_and_truncate(log, create_reader, initial_read_count):
    live_path, reader = log / "log", create_reader(log / "log", settle=60)
    append_values(log / "log-20270104", 1)
    append_values(live_path, 2)
    reader.read_values(initial_read_count)
    append_values(live_path, 3)
    shutil.copy(live_path, log / "log-20270105")
    with pytest.raises(Waiting):
        reader.read_values()
    live_path.write_text(build_patch("[A S P 4]"))
    reader.read_values()
    assert reader.values == [1, 2, 3, 4]


def test_writer_may_finish_the_renamed_file(log, create_reader):
    reader = create_reader(log / "log")
    (log / "log.1").write_text(build_patch("[A S P 1] TX"))
    (log / "log").touch()
    with pytest.raises(Waiting):
        reader.read_values()
    with (log / "log.1").open("a") as file:
        file.write(build_patch("A S P 2 / TC"))
    append_values(log / "log", 3)
    assert reader.read_values() == [2, 3]


def test_moved_or_renamed_log_resumes(log, tmp_path):
    append_values(log / "a.rdfp", 1)
    reader = SourceReader(log, restarts=True)
    reader.read_values()
    reader.source = shutil.copytree(log, tmp_path / "moved")
    append_values(reader.source / "a.rdfp", 2)
    assert reader.read_values() == [2]
    (reader.source / "a.rdfp").rename(reader.source / "b.rdfp")
    append_values(reader.source / "b.rdfp", 3)
    assert reader.read_values() == [3]


@pytest.mark.parametrize("content", ["", "[A S P 1]", "[A S P 1] [A S P 7] [A S P 3]"])
def test_rewritten_or_truncated_file_is_rejected(log, create_reader, content):
    append_values(log / "p.rdfp", 1, 2)
    reader = create_reader(log)
    reader.read_values(), reader.read_values()
    (log / "p.rdfp").write_text(build_patch(content))
    with pytest.raises(DataError, match="cursor-file-changed"):
        reader.read_values()


def test_gap_waits_until_it_is_filled(log, create_reader):
    append_values(log / "patch-1", 1)
    append_values(log / "patch-3", 3)
    reader = create_reader(log)
    for _ in range(2):
        with pytest.raises(Waiting, match="number 2 is missing"):
            reader.read_values()
    append_values(log / "patch-2", 2)
    assert reader.read_values() == [2, 3]
    append_values(log / "patch-9", 9)
    assert create_reader(log, ignore_gaps=True).read_values() == [1, 2, 3, 9]


def test_late_file_is_reported(log, create_reader):
    append_values(log / "patch-9", 9)
    append_values(log / "patch-10", 10)
    reader = create_reader(log)
    reader.read_values()
    append_values(log / "patch-8", 8)
    with pytest.raises(DataError, match="patch-8 was added"):
        reader.read_values()


def test_late_file_is_reported_though_old_ones_were_deleted(log, create_reader):
    for day in range(1, 28, 2):
        append_values(log / f"2027-01-{day:02}", day)
    reader = create_reader(log)
    reader.read_values()
    for day in (1, 3, 5):
        (log / f"2027-01-{day:02}").unlink()
    assert reader.read_values() == []
    append_values(log / "2027-01-24", 24)
    with pytest.raises(DataError, match="2027-01-24 was added"):
        reader.read_values()


def test_late_file_among_dated_rotations_is_reported(log, create_reader):
    for number, name in enumerate(["log-2027-01-03", "log-2027-01-05", "log"]):
        append_values(log / name, number)
    reader = create_reader(log / "log")
    reader.read_values()
    (log / "log").rename(log / "log-2027-01-06")
    assert reader.read_values() == []
    append_values(log / "log-2027-01-04", 4)
    with pytest.raises(DataError, match="log-2027-01-04 was added"):
        reader.read_values()


def test_deleting_the_preceding_file_does_not_halt(log, create_reader):
    append_values(log / "patch-1", 1, 2)
    append_values(log / "patch-2", 3)
    append_values(log / "patch-3", 4)
    reader = create_reader(log)
    reader.read_values()
    (log / "patch-2").unlink()
    for number in (5, 6):
        append_values(log / "patch-3", number)
        assert reader.read_values() == [number]


def test_growth_behind_the_cursor_is_reported(log, create_reader):
    (log / "patch-1").touch()
    append_values(log / "patch-2", 2)
    reader = create_reader(log)
    reader.read_values(), reader.read_values()
    append_values(log / "patch-1", 1)
    with pytest.raises(DataError, match="patch-1 was added"):
        reader.read_values()


def test_applied_files_may_be_deleted_but_not_unread_ones(log, create_reader):
    reader = create_reader(log)
    for number in (1, 2):
        append_values(log / f"patch-{number}", number)
        assert reader.read_values() == [number]
        (log / f"patch-{number}").unlink()
        assert reader.read_values() == []
    append_values(log / "patch-5", 5)
    with pytest.raises(DataError, match="numbers 3 to 4 are missing"):
        reader.read_values()


def test_deleting_a_partially_read_file_halts(log, create_reader):
    append_values(log / "patch-1", 1, 2)
    append_values(log / "patch-2", 3)
    reader = create_reader(log)
    reader.read_values(1)
    (log / "patch-1").unlink()
    with pytest.raises(DataError, match="may have had unapplied"):
        reader.read_values()


def test_prev_must_name_the_last_patch(log, create_reader):
    uuid = "3e2f70fa-5a0e-4857-ad41-5e3bb91b4840"
    (log / "p.rdfp").write_text(
        build_patch(f"H id <uuid:{uuid}> / [A S P 1]")
        + build_patch(f'H id <urn:b> / H prev "id:{uuid.upper()}" / TX / TA')
        + build_patch("H id <urn:c> / H prev <urn:b> / [A S P 2] H id <urn:d> / [A S P 3]")
        + "H id <urn:e> .\nH prev <urn:c>\n"
        + build_patch("[A S P 4]")
    )
    reader = create_reader(log)
    assert reader.read_values(3) == [1, 2, 3]
    with pytest.raises(DataError, match="follows urn:c, but the preceding patch is urn:d"):
        reader.read_values()


def test_rows_without_tx_wait_for_the_settle_interval(log, create_reader):
    (log / "p.rdfp").write_text(build_patch("A S P 1"))
    reader = create_reader(log, settle=60)
    with pytest.raises(Waiting):
        reader.read_values()
    os.utime(log / "p.rdfp", (0, 0))
    assert reader.read_values() == [1]


def test_unfinished_file_with_a_successor_halts(log, create_reader):
    (log / "patch-1").write_text(build_patch("TX / A S P 1"))
    (log / "patch-2").touch()
    reader = create_reader(log)
    with pytest.raises(Waiting):
        reader.read_values()
    append_values(log / "patch-2", 2)
    with pytest.raises(DataError, match="no TC"):
        reader.read_values()


def test_locate_resolves_file_names_and_offsets(log):
    append_values(log / "patch-1", 1, 2)
    append_values(log / "patch-2", 3)
    source = FileSource(str(log))
    first, _, last = (entry.position for entry in source.read_entries(None))
    assert source.locate_position(first.display_name).key == first.key
    assert source.locate_position("end").key == last.key
    assert [
        entry.position.key for entry in source.read_entries(source.locate_position("patch-2"))
    ] == [last.key]
    for label in ("patch-1@3", "patch-7", "@"):
        with pytest.raises(UsageError):
            source.locate_position(label)
