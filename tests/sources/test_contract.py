"""The contract that every `PatchSource` implementation satisfies."""

import gzip
import json
import shutil
from contextlib import ExitStack, closing

import pytest

from syncd.config.loader import validate_settings
from syncd.config.settings import PipelineSettings
from syncd.config.source_factory import open_sources
from syncd.errors import ConfigError, DataError, UsageError
from syncd.position import Position
from tests.servers.delta import Delta
from tests.support import build_patch, read_integer_objects, run_cli


class GrowingFile:
    def __init__(self, request, name):
        self.source = request.getfixturevalue("tmp_path") / name

    def create(self):
        self.source.touch()

    def append(self, text):
        with self.source.open("a") as file:
            file.write(text)

    def remove(self):
        self.source.unlink()


class Directory(GrowingFile):
    def create(self):
        self.source.mkdir()

    def append(self, text):
        (self.source / f"patch-{len(list(self.source.iterdir())) + 1}").write_text(text)

    def remove(self):
        shutil.rmtree(self.source)


class CompressedDirectory(Directory):
    def append(self, text):
        path = self.source / f"patch-{len(list(self.source.iterdir())) + 1}.gz"
        path.write_bytes(gzip.compress(text.encode()))


class FakeDeltaLog:
    fixture = "fake_delta"

    def __init__(self, request, name):
        self.server, self.name = request.getfixturevalue(self.fixture), name
        self.source = f"{self.server.url}/{name}"

    def create(self):
        self.server.create_log(self.name)

    def append(self, text):
        self.server.append(self.name, text)

    def remove(self):
        self.server.remove_log(self.name)


class DeltaLog(FakeDeltaLog):
    fixture = "delta"


class KafkaTopic(FakeDeltaLog):
    fixture = "kafka"

    def create(self):
        self.server.create_topic(self.name)

    def append(self, text):
        self.server.send_records(self.name, [text])

    def remove(self):
        self.server.remove_topic(self.name)


@pytest.fixture(scope="module")
def delta(tmp_path_factory):
    with Delta(tmp_path_factory.mktemp("delta")) as server:
        yield server


@pytest.fixture(
    params=[
        GrowingFile,
        Directory,
        CompressedDirectory,
        FakeDeltaLog,
        pytest.param(DeltaLog, marks=pytest.mark.interop),
        pytest.param(KafkaTopic, marks=pytest.mark.interop),
    ]
)
def log_fixture(request, name):
    """Yield an empty log. `write` appends a patch for each argument; `open` gives a reader."""
    log_fixture = request.param(request, name)
    log_fixture.create()
    settings = validate_settings(
        PipelineSettings, {"source": str(log_fixture.source), "target": "unused"}
    )
    with ExitStack() as stack:
        log_fixture.open = lambda: stack.enter_context(closing(open_sources(settings, False)[name]))
        log_fixture.write = lambda *patches: [
            log_fixture.append(build_patch(item)) for item in patches
        ]
        yield log_fixture


def summarize_entries(entries):
    """Return each transaction as its objects, negative if deleted; `None` if it was aborted."""
    return [
        None
        if entry.transaction.aborted
        else [int(o.split('"')[1]) * (1 if op == "A" else -1) for op, _, _, o, _ in rows]
        for entry in entries
        for rows in [entry.transaction.rows]
    ]


def round_trip_position(position):
    return Position.from_json(json.loads(json.dumps(position.to_json())))


def read_positions(log):
    return [round_trip_position(entry.position) for entry in log.read_entries(None)]


def write_mixed_patches(log_fixture):
    log_fixture.write(
        "[A S P 1]", "[A S P 2 / D S P 1] TX / A S P 9 / TA [A S P 3]", "[]", "[A S P 4]"
    )
    return [[1], [2, -1], None, [3], [], [4]]


def test_empty_log_yields_no_entries(log_fixture):
    log = log_fixture.open()
    log.check_access()
    assert list(log.read_entries(None)) == []
    assert log.locate_position("start") is log.locate_position("end") is None
    assert log.measure_lag(None).behind == 0


def test_missing_log_is_an_error(log_fixture):
    log_fixture.remove()
    with pytest.raises(ConfigError):
        log_fixture.open().check_access()


def test_transactions_are_ordered_with_increasing_positions(log_fixture):
    expected = write_mixed_patches(log_fixture)
    log = log_fixture.open()
    assert summarize_entries(log.read_entries(None)) == expected
    positions = read_positions(log)
    assert [item.sort_key for item in positions] == sorted({item.sort_key for item in positions})
    assert len({item.display_name for item in positions}) == len(positions)


def test_resumes_exactly_after_any_position(log_fixture):
    expected = write_mixed_patches(log_fixture)
    positions, log = read_positions(log_fixture.open()), log_fixture.open()
    for count, position in enumerate(positions, 1):
        later_entries = list(log.read_entries(position))
        assert summarize_entries(later_entries) == expected[count:]
        assert [entry.position.key for entry in later_entries] == [
            item.key for item in positions[count:]
        ]


def test_scopes_are_the_same_on_every_run(log_fixture):
    write_mixed_patches(log_fixture)
    first, *later_entries = log_fixture.open().read_entries(None)
    resumed_entries = log_fixture.open().read_entries(round_trip_position(first.position))
    assert [entry.scope for entry in resumed_entries] == [entry.scope for entry in later_entries]
    assert first.scope


def test_appended_entries_are_read_after_an_empty_poll(log_fixture):
    log, position = log_fixture.open(), None
    for number in (1, 2, 3):
        assert list(log.read_entries(position)) == []
        log_fixture.write(f"[A S P {number}]")
        entries = list(log.read_entries(position))
        assert summarize_entries(entries) == [[number]]
        position = entries[0].position


def test_reads_may_be_interleaved_or_abandoned(log_fixture):
    expected = write_mixed_patches(log_fixture)
    log = log_fixture.open()
    first_reader, second_reader = log.read_entries(None), log.read_entries(None)
    first_entries = [next(first_reader), next(first_reader)]
    assert summarize_entries([next(second_reader)]) == expected[:1]
    del second_reader
    assert (
        summarize_entries([*first_entries, *first_reader])
        == summarize_entries(log.read_entries(None))
        == expected
    )


def test_locate_resolves_each_display_name(log_fixture):
    expected = write_mixed_patches(log_fixture)
    log = log_fixture.open()
    positions = read_positions(log)
    for count, position in enumerate(positions, 1):
        located = round_trip_position(log.locate_position(position.display_name))
        assert (located.key, located.display_name) == (position.key, position.display_name)
        assert summarize_entries(log.read_entries(located)) == expected[count:]
    assert log.locate_position("end").key == positions[-1].key
    for label in ("", "nowhere", "-1", "٣", "9" * 5000, positions[-1].display_name + "0"):
        with pytest.raises(UsageError):
            log.locate_position(label)


def test_lag_decreases_to_zero(log_fixture):
    write_mixed_patches(log_fixture)
    log = log_fixture.open()
    lags = [log.measure_lag(position).behind for position in (None, *read_positions(log))]
    # The size of a compressed file counts as stored until the cursor is inside it.
    assert lags == sorted(lags, reverse=True) or isinstance(log_fixture, CompressedDirectory)
    assert lags[-2] > lags[-1] == 0


@pytest.mark.parametrize("length", [1, 2, 3], ids=["shorter", "as long", "longer"])
def test_recreated_log_is_rejected(log_fixture, length):
    log_fixture.write("[A S P 1]", "[A S P 2]")
    open_source = log_fixture.open()
    position = read_positions(open_source)[-1]
    log_fixture.remove()
    log_fixture.create()
    log_fixture.write(*(f"[A S P {number}]" for number in range(5, 5 + length)))
    for log in (open_source, log_fixture.open()):
        with pytest.raises(DataError):
            next(log.read_entries(position))


def test_position_of_another_source_kind_is_rejected(log_fixture):
    log_fixture.write("[A S P 1]")
    with pytest.raises(DataError, match="log-mismatch"):
        next(log_fixture.open().read_entries(Position((0, 1), "1", "", None, {"kind": "other"})))


def test_non_ascii_terms_are_preserved(log_fixture):
    log_fixture.write('[A <_:b1> P "Łódź 😀\\n" G]')
    (entry,) = log_fixture.open().read_entries(None)
    assert entry.transaction.rows == [("A", "<_:b1>", "<urn:p>", '"Łódź 😀\\n"', "<urn:g>")]
    assert not entry.is_document


def test_sync_and_seek(log_fixture, store):
    def run_command(*command):
        result = run_cli(*command, log_fixture.source, "--to", store, "--json")
        assert result.code == 0, result.err
        return result.json

    write_mixed_patches(log_fixture)
    assert run_command("sync", "--batch-size", 1)["aborted"] == 1
    assert read_integer_objects(store) == [2, 3, 4]
    log_fixture.write("[A S P 5]")
    run_command("seek", "--at", "end")
    log_fixture.write("[D S P 2]")
    assert run_command("sync")["transactions"] == 1
    assert read_integer_objects(store) == [3, 4]
