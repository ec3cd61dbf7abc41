import bz2
import gzip
import io
import lzma
import subprocess
import sys

import pytest
from rdflib import Dataset, Graph, Literal, URIRef

import syncd
from syncd import (
    DataError,
    PatchSummary,
    PatchTxnAbort,
    RDFChanges,
    RDFChangesCollector,
    RDFChangesCounter,
    RDFChangesExternalTxn,
    RDFChangesLog,
    RDFChangesLogSummary,
    RDFChangesN,
    RDFChangesOnStartFinish,
    RDFChangesSuppressEmpty,
    RDFChangesWrapper,
    RDFChangesWriterText,
    RDFChangesWriteUpdate,
    read_patch,
)
from tests.patches import EventRecorder, Generator, record_events, replay_events, serialize_events
from tests.support import P, S, build_patch, format_integer

ALL_EVENTS_PATCH = build_patch(
    'H id <uuid:0123456789> / [PA "ex" "urn:ex:" / A S P 1 / D S P 2 G / PD "ex" G] Z / '
    "TX / A S P 3 / TA"
).encode()
EXPORTED = {name: getattr(syncd, name) for name in syncd.__all__}
SINKS = [
    name
    for name, exported in EXPORTED.items()
    if isinstance(exported, type) and issubclass(exported, RDFChanges)
]


def build_arguments(name, tmp_path):
    return {
        "RDFChangesApply": [Dataset()],
        "RDFChangesApplyGraph": [Graph()],
        "RDFChangesManagedOutput": [tmp_path / "log"],
        "RDFChangesN": [EventRecorder()],
        "RDFChangesSparql": [tmp_path / "store"],
        "RDFChangesWriteUpdate": [io.StringIO()],
        "RDFChangesWriterBinary": [io.BytesIO()],
        "RDFChangesWriterText": [io.StringIO()],
        "VersionObjectCreator": [EventRecorder(), ["urn:Member"]],
    }.get(name, [EventRecorder()] * issubclass(EXPORTED[name], RDFChangesWrapper))


@pytest.mark.parametrize("name", SINKS)
@pytest.mark.parametrize("method", ["add", "delete"])
def test_subclass_receives_every_row(name, method, tmp_path):
    received = []

    def override(self, g, s, p, o):
        received.append(o.value)
        getattr(super(subclass, self), method)(g, s, p, o)

    subclass = type("Mine", (EXPORTED[name],), {method: override})
    events = record_events(build_patch("[A S P 1 / D S P 2 / A S P 3 / D S P 4]").encode())
    for syntax in ("text", "binary"):
        sink = subclass(*build_arguments(name, tmp_path))
        read_patch(serialize_events(events, syntax), RDFChangesN(RDFChangesWrapper(sink)))
    assert received == {"add": [1, 3], "delete": [2, 4]}[method] * 2


def test_every_jena_class_is_exported():
    jena_names = (
        "Apply ApplyGraph Base Collector Counter ExternalTxn Log LogSummary ManagedOutput N NoOp "
        "OnStartFinish SuppressEmpty Wrapper WriterBinary WriterText WriteUpdate"
    )
    assert {f"RDFChanges{name}" for name in jena_names.split()} < set(SINKS) < set(dir(syncd))


def test_text_patches_need_no_large_library():
    script = (
        "import io, sys, syncd\n"
        f"syncd.read_patch({build_patch('[A S P 1]').encode()},"
        " syncd.RDFChangesWriterText(sys.stdout))\n"
        "print({'rdflib', 'httpx', 'thrift', 'pyoxigraph', 'pydantic_core'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).endswith(b"TC .\nset()\n")


def test_rdflib_term_filter_preserves_other_events():
    class NoDeletes(RDFChangesWrapper):
        def delete(self, g, s, p, o):
            pass

        def header(self, field, value):
            super().header(field, value)

    events = Generator(1).generate_events(20)
    replay_events(events, NoDeletes(recorder := EventRecorder()))
    assert recorder.events == [event for event in events if event[0] != "D"]


@pytest.mark.parametrize("syntax", ["text", "binary"])
def test_read_patch_takes_paths_bytes_and_streams(tmp_path, syntax):
    events = Generator(2).generate_events(3)
    data = serialize_events(events, syntax)
    sources = [data, io.BytesIO(data)] + [io.StringIO(data.decode("utf-8", "replace"))] * (
        syntax == "text"
    )
    for suffix, compress in {
        "": bytes,
        ".gz": gzip.compress,
        ".bz2": bz2.compress,
        ".xz": lzma.compress,
    }.items():
        (path := tmp_path / f"patch{suffix}").write_bytes(compress(data))
        sources += [path, str(path)]
    with open(tmp_path / "patch", "rb", buffering=0) as raw:
        for source in [*sources, raw]:
            assert record_events(source) == events


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (b"TX .\nA <urn:s> .\nTC .\n", DataError, "line 2"),
        (b"TX .\nA <urn:s> <urn:p> 1 .\n", syncd.Waiting, "inside a transaction"),
        (io.StringIO('A <urn:s> <urn:p> "\ud800" .\n'), DataError, "not valid UTF-8"),
    ],
)
def test_parse_error_aborts_once_and_finishes(source, error, message):
    with pytest.raises(error, match=message):
        read_patch(source, counter := RDFChangesCounter())
    assert (counter.summary.commits, counter.summary.aborts, counter.summary.finishes) == (0, 1, 1)


@pytest.mark.parametrize(
    ("source", "message"), [("TX .\nTC .", "encode"), ("absent", "No such file")]
)
def test_string_source_is_interpreted_as_path(source, message):
    with pytest.raises(syncd.SyncdError, match=message):
        read_patch(source, EventRecorder())


def test_a_text_stream_that_cannot_be_decoded_is_a_data_error():
    with pytest.raises(DataError, match="binary mode"):
        read_patch(io.TextIOWrapper(io.BytesIO(b"\xff"), "utf-8"), EventRecorder())


def test_collector_replays_received_events():
    events = Generator(3).generate_events(5)
    read_patch(serialize_events(events, "text"), collector := RDFChangesCollector())
    collector.apply(first := EventRecorder())
    collector.apply(second := EventRecorder())
    assert first.events == second.events == events
    assert collector.headers["id"] == URIRef("uuid:4")
    collector.reset()
    collector.apply(first)
    assert (first.events, collector.headers) == (events, {})


def test_counter_counts_aborted_rows_too():
    read_patch(ALL_EVENTS_PATCH, counter := RDFChangesCounter())
    assert counter.summary == PatchSummary(1, 1, 1, 2, 1, 1, 1, 2, 1, 1, 1)


def test_log_summary_prints_one_line_per_patch():
    sink = RDFChangesLogSummary((lines := []).append)
    read_patch(ALL_EVENTS_PATCH, sink)
    read_patch(build_patch("[D S P 1]").encode(), sink)
    assert lines == [
        "01234567: 2 added, 1 deleted; prefixes: 1 added, 1 deleted",
        "no id: 0 added, 1 deleted; prefixes: 0 added, 0 deleted",
    ]


def test_log_prints_one_escaped_line_per_event():
    sink = RDFChangesLog((lines := []).append)
    read_patch(ALL_EVENTS_PATCH, sink)
    assert " ".join(line.split()[0] for line in lines) == (
        "Start Header Begin AddPrefix Add Delete DeletePrefix Commit Segment Begin Add Abort Finish"
    )
    assert lines[5] == f"Delete {S} {P} {format_integer(2)} <urn:g>"
    sink.add_prefix(None, "a\nb", "\x1b")
    assert lines[-1] == r"AddPrefix a\nb: <\x1b>"


def test_fan_out_calls_all_sinks_and_releases_them_on_error():
    read_patch(ALL_EVENTS_PATCH, RDFChangesN(first := EventRecorder(), second := EventRecorder()))
    assert first.events == second.events == record_events(ALL_EVENTS_PATCH)

    class FailingSink(RDFChanges):
        def txn_commit(self):
            raise RuntimeError

        txn_abort = finish = txn_commit

    with pytest.raises(RuntimeError):
        read_patch(ALL_EVENTS_PATCH, RDFChangesN(FailingSink(), counter := RDFChangesCounter()))
    assert (counter.summary.commits, counter.summary.aborts, counter.summary.finishes) == (0, 1, 1)


def test_external_txn_joins_patches_in_the_callers_transaction():
    with RDFChangesWriteUpdate(out := io.StringIO()) as sink:
        sink.txn_begin()
        for text in ("[A S P 1] Z", "[D S P 1]"):
            read_patch(build_patch(text).encode(), RDFChangesExternalTxn(sink))
        assert not out.getvalue()
        sink.txn_commit()
    assert "DELETE" in out.getvalue() and "INSERT" not in out.getvalue()


def test_external_txn_raises_at_an_abort_and_hides_no_other_error():
    with pytest.raises(PatchTxnAbort):
        read_patch(ALL_EVENTS_PATCH, RDFChangesExternalTxn(EventRecorder()))
    with pytest.raises(DataError, match="3 or 4 terms"):
        read_patch(build_patch("[A S P]").encode(), RDFChangesExternalTxn(EventRecorder()))


def test_on_start_finish_callbacks_replace_the_events():
    calls, counter = [], RDFChangesCounter()
    hooks = lambda: calls.append("start"), lambda: calls.append("finish")
    read_patch(ALL_EVENTS_PATCH, RDFChangesOnStartFinish(counter, *hooks))
    assert calls == ["start", "finish"]
    assert (counter.summary.starts, counter.summary.finishes, counter.summary.adds) == (0, 0, 2)


def test_suppress_empty_aborts_empty_transactions():
    text = build_patch('[] [A S P 1] [] [PD "ex"] TX / A S P 1 / TA / []').encode()
    read_patch(text, RDFChangesSuppressEmpty(recorder := EventRecorder()))
    endings = [event[0] for event in recorder.events if event[0] in ("TC", "TA")]
    assert endings == ["TA", "TC", "TA", "TC", "TA", "TA"]


def test_update_writer_omits_aborted_rows():
    read_patch(ALL_EVENTS_PATCH, RDFChangesWriteUpdate(out := io.StringIO()))
    assert format_integer(1) in out.getvalue() and format_integer(3) not in out.getvalue()


@pytest.mark.parametrize(("begun", "ending"), [(True, '"x" .\nTA .\n'), (False, "TC .\n")])
def test_an_exception_aborts_only_an_open_transaction(begun, ending):
    with pytest.raises(KeyError), RDFChangesWriterText(out := io.StringIO()) as writer:
        writer.txn_begin()
        writer.add(None, URIRef("urn:s"), URIRef("urn:p"), Literal("x"))
        if not begun:
            writer.txn_commit()
        raise KeyError
    assert out.getvalue().endswith(ending)


@pytest.mark.parametrize("patches", [["A S P 1", "A S P"], ["A S P 1 / H id <urn:2> / A S P"]])
def test_error_does_not_abort_earlier_implicit_transaction(patches):
    writer = RDFChangesWriterText(out := io.StringIO())
    with pytest.raises(DataError):
        for text in patches:
            read_patch(build_patch(text).encode(), writer)
    assert format_integer(1) in out.getvalue() and "TA" not in out.getvalue()


def test_oversized_row_is_not_written(monkeypatch):
    monkeypatch.setattr("syncd.formats.patch_writer.MAX_ROW_SIZE", 100)
    writer = RDFChangesWriterText(out := io.StringIO())
    writer.rows([("A", S, P, S, "")] * 10)
    with pytest.raises(DataError, match="longer than the limit"):
        writer.rows([("A", S, P, f'"{"x" * 100}"', "")])
    assert len(record_events(out.getvalue().encode())) == 10
