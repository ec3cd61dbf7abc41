import gc
import gzip
import subprocess
from contextlib import contextmanager

import pyoxigraph
import pytest

from syncd.config.loader import validate_settings
from syncd.config.pipeline_factory import BuildOptions, build_pipelines
from syncd.config.settings import Settings
from syncd.formats.rdf import blocks
from syncd.formats.rdf.jena_labels import decode_label
from syncd.replication.retry import catch_up
from syncd.replication.sparql import bulk_load
from syncd.stores.embedded import EmbeddedStore
from tests.support import (
    SYNCD,
    G,
    P,
    S,
    build_patch,
    format_integer,
    read_integer_objects,
    read_quads,
    run_cli,
    wait_until,
)

DUMP_VALUES = list(range(100))


def format_nquads(values, subject=S):
    return "".join(f"{subject} {P} {format_integer(value)} .\n" for value in values)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """About ten rows to a chunk, and three chunks to a bulk load."""
    monkeypatch.setattr(blocks, "BLOCK_SIZE", 620)
    monkeypatch.setattr(bulk_load, "MAX_BULK_ROWS", 30)
    monkeypatch.setattr(bulk_load, "MIN_BULK_ROWS", 15)


@pytest.fixture
def dump(tmp_path):
    (tmp_path / "dump.nq").write_text(format_nquads(DUMP_VALUES))
    return tmp_path / "dump.nq"


@pytest.fixture
def run_sync(log, store):
    return lambda *options: run_cli("sync", log, "--to", store, *options)


@pytest.fixture
def open_pipeline(log, store):
    @contextmanager
    def open_with_options(**options):
        pipeline_options = {key.replace("_", "-"): value for key, value in options.items()}
        document = {"pipelines": [{"source": str(log), "target": str(store), **pipeline_options}]}
        settings = validate_settings(Settings, document)
        (pipeline,) = build_pipelines(
            settings, settings.pipelines[0], BuildOptions(creates_store=True)
        )
        try:
            yield pipeline
        finally:
            pipeline.close()

    return open_with_options


@pytest.fixture
def load_first_batch(open_pipeline, dump):
    def load(**options):
        with open_pipeline(
            snapshot={"files": str(dump), **options.pop("snapshot", {})}, **options
        ) as pipeline:
            while not pipeline.statistics.batches:
                pipeline.run_step()
            return pipeline.statistics.added

    return load


def test_dump_is_loaded_first_and_then_no_longer_required(run_sync, log, store, dump):
    (log / "patch-1").write_text(build_patch("[A S P 500]"))
    (log / "patch-2").write_text(build_patch("[D S P 0 / A S P 100]"))
    arguments = ("--snapshot", dump, "--start-at", "patch-2")
    assert run_sync(*arguments).code == 0
    assert read_integer_objects(store) == list(range(1, 101))
    dump.unlink()
    (log / "patch-3").write_text(build_patch("[D S P 1]"))
    assert run_sync(*arguments, "--json").json["transactions"] == 1
    assert "nothing new" in run_sync().out
    assert read_integer_objects(store) == list(range(2, 101))


def test_loaded_dump_is_not_required_with_an_empty_log(run_sync, log, store, dump):
    assert run_sync("--snapshot", dump, "--start-at", "end").code == 0
    dump.unlink()
    (log / "patch-1").write_text(build_patch("[D S P 0]"))
    assert run_sync("--snapshot", dump, "--start-at", "end").code == 0
    assert read_integer_objects(store) == DUMP_VALUES[1:]


def test_several_files_load_into_a_server(log, tmp_path, oxigraph):
    (tmp_path / "a.ttl").write_text(f"[] {P} 1 .")
    (tmp_path / "b.ttl").write_text(f"[] {P} 1 .")
    (tmp_path / "c.trig.gz").write_bytes(gzip.compress(f"{G} {{ [] {P} 2 }}".encode()))
    files = ("--snapshot", tmp_path / "*.ttl", "--snapshot", tmp_path / "c.trig.gz")
    assert run_cli("sync", log, "--to", oxigraph.url, *files).code == 0
    assert read_integer_objects(oxigraph.url) == [1, 1, 2]
    assert len({s for s, *_ in read_quads(oxigraph.url)}) == 3


def test_load_resumes_without_reloading(run_sync, store, dump, load_first_batch):
    loaded_count = load_first_batch()
    assert 0 < loaded_count < 100
    assert run_sync("--snapshot", dump, "--json").json["added"] == 100 - loaded_count
    assert read_integer_objects(store) == DUMP_VALUES


def test_start_at_end_is_resolved_when_the_cursor_is_created(
    run_sync, open_pipeline, log, store, dump
):
    (log / "patch-1").write_text(build_patch("[A S P 500]"))
    with open_pipeline(snapshot=str(dump), start_at="end") as pipeline:
        pipeline.run_step()
    (log / "patch-2").write_text(build_patch("[A S P 100]"))
    arguments = ("--snapshot", dump, "--start-at", "end")
    assert run_sync(*arguments).code == 0
    assert read_integer_objects(store) == [*DUMP_VALUES, 100]
    assert run_cli("seek", log, "--to", store, "--at", "start").code == 0
    assert run_sync(*arguments, "--json").json["added"] == 101
    with open_pipeline(snapshot=str(dump), start_at="end") as pipeline:
        entries = list(pipeline.source.read_entries(None))
    assert sum(len(entry.transaction.rows) for entry in entries) == 101
    sort_keys = [entry.position.sort_key for entry in entries]
    assert sort_keys == sorted(set(sort_keys))


@pytest.mark.parametrize("new_values", [[7, *DUMP_VALUES[1:]], DUMP_VALUES[:10], []])
def test_changed_dump_is_refused(new_values, run_sync, store, dump, load_first_batch):
    loaded_count = load_first_batch()
    dump.write_text(format_nquads(new_values))
    result = run_sync("--snapshot", dump)
    assert result.code == 65 and "snapshot has changed" in result.err
    assert read_integer_objects(store) == DUMP_VALUES[:loaded_count]


def test_replay_refuses_another_dump_before_loading_any(run_sync, log, store, dump):
    run_sync("--snapshot", dump)
    dump.write_text(format_nquads([*DUMP_VALUES, 100]))
    run_cli("seek", log, "--to", store, "--at", "start")
    assert "snapshot has changed" in run_sync("--snapshot", dump).err
    assert read_integer_objects(store) == DUMP_VALUES


def test_partial_load_requires_the_snapshot_setting(run_sync, load_first_batch):
    load_first_batch()
    result = run_sync()
    assert result.code == 78 and "--snapshot FILE" in result.err


@pytest.mark.slow
@pytest.mark.parametrize("invalid_row", [f"{S} {P} .\n", f"{S} {P} <urn:%zz> .\n"])
@pytest.mark.parametrize("remedy", ["correct", "ignore", "skip"])
def test_invalid_row_halts_and_each_remedy_resumes(invalid_row, remedy, run_sync, log, store, dump):
    dump.write_text(format_nquads(range(50)) + invalid_row + format_nquads(range(50, 100)))
    result = run_sync("--snapshot", dump)
    assert result.code == 65 and "dump.nq, line" in result.err
    if remedy == "correct":
        dump.write_text(format_nquads(DUMP_VALUES))
    elif remedy == "skip":
        position = result.err.rpartition("--at ")[2].split()[0]
        assert (
            run_cli("skip", log, "--to", store, "--snapshot", dump, "--at", position, "--rows").code
            == 0
        )
    assert run_sync("--snapshot", dump, *["--ignore-bad-tuples"] * (remedy == "ignore")).code == 0
    assert read_integer_objects(store) == DUMP_VALUES


def test_syntax_error_in_a_document_cannot_be_ignored(run_sync, tmp_path):
    (tmp_path / "dump.ttl").write_text(f"{S} {P} 1 .\n{S} {P} .\n")
    result = run_sync("--snapshot", tmp_path / "dump.ttl", "--ignore-bad-tuples")
    assert result.code == 65 and "line 2" in result.err and "skip" not in result.err


@pytest.mark.parametrize("name", ["missing.nq", "log"])
def test_invalid_dump_path_creates_no_store(name, run_sync, tmp_path, store):
    assert run_sync("--snapshot", tmp_path / name).code == 78
    assert not store.exists()


def test_lag_decreases_during_the_load(open_pipeline, dump):
    # The lag advances by whole read buffers, which are 128 KiB from Python 3.14.
    dump.write_text(format_nquads(range(300)).replace("\n", f" #{'x' * 2000}\n"))
    with open_pipeline(snapshot=str(dump)) as pipeline:
        lags = [pipeline.source.measure_lag(None).behind]
        catch_up(
            pipeline, lambda: lags.append(pipeline.source.measure_lag(pipeline.position).behind)
        )
    assert lags == sorted(lags, reverse=True) and len(set(lags)) > 3
    assert (lags[0], lags[-1]) == (dump.stat().st_size, 0)


def test_snapshot_added_to_an_existing_cursor_logs_a_warning(run_sync, log, store, dump):
    (log / "patch-1").write_text(build_patch("[A S P 500]"))
    run_sync()
    assert "snapshot_not_loaded" in run_sync("--snapshot", dump).err
    assert read_integer_objects(store) == [500]


@pytest.mark.parametrize(("labels", "dump_label"), [("jena", "BabX2D12"), ("plain", "ab-12")])
def test_blank_node_labels_match_those_of_the_log(labels, dump_label, run_sync, log, store, dump):
    dump.write_text(format_nquads([1, 2], f"_:{dump_label}"))
    (log / "patch-1").write_text(build_patch("[D <_:ab-12> P 1]"))
    result = run_sync("--snapshot", dump)
    assert result.code == 78 and "[snapshot-labels]" in result.err
    assert run_sync("--snapshot", dump, "--labels", labels).code == 0
    assert read_quads(store) == {("<urn:syncd:genid:ab-12>", P, format_integer(2), "")}


def test_labels_setting_must_match_the_dump_and_the_cursor(run_sync, dump, load_first_batch):
    dump.write_text(format_nquads(DUMP_VALUES, "_:b1"))
    assert "not a Jena-encoded label" in run_sync("--snapshot", dump, "--labels", "jena").err
    load_first_batch(snapshot={"labels": "plain"})
    assert "was loaded with labels: plain" in run_sync("--snapshot", dump, "--labels", "jena").err


@pytest.mark.parametrize(
    ("encoded", "label"),
    [("BaXXX2DX3A", "aX-:"), ("BXX2D", "X2D"), ("BXE9", "é"), ("B", None), ("BX", None)],
)
def test_jena_labels_are_decoded(encoded, label):
    assert decode_label(encoded) == label


def load_nquads(store, text):
    pyoxigraph.Store(store).load(text, pyoxigraph.RdfFormat.N_QUADS)


def test_start_at_without_a_snapshot_requires_a_prefilled_store(run_sync, log, store):
    (log / "patch-1").write_text(build_patch("[A S P 500]"))
    for _ in range(2):
        result = run_sync("--start-at", "end")
        assert result.code == 78 and "store is empty" in result.err
    load_nquads(store, format_nquads([1]))
    assert run_sync("--start-at", "end").code == 0
    (log / "patch-2").write_text(build_patch("[A S P 2]"))
    assert run_sync("--start-at", "end", "--json").json["transactions"] == 1
    assert read_integer_objects(store) == [1, 2]


@pytest.mark.parametrize("text", [f"_:b {P} {S} .", f"{S} {P} _:b {G} .", f"{S} {P} {S} _:g ."])
def test_start_at_rejects_unaddressable_blank_nodes(text, run_sync, log, store):
    (log / "patch-1").write_text(build_patch("[A S P 1]"))
    load_nquads(store, text)
    result = run_sync("--start-at", "end")
    assert result.code == 78 and "syncd convert" in result.err


class Crash(BaseException):
    pass


@pytest.fixture
def crash_after_bulk_load(open_pipeline, dump, monkeypatch):
    load = EmbeddedStore.bulk_load

    def load_and_crash(*arguments):
        load(*arguments)
        monkeypatch.setattr(EmbeddedStore, "bulk_load", load)
        raise Crash

    monkeypatch.setattr(EmbeddedStore, "bulk_load", load_and_crash)
    with open_pipeline(snapshot=str(dump)) as pipeline:
        with pytest.raises(Crash):
            catch_up(pipeline)
        return pipeline.cursor.read_records()


def test_interrupted_bulk_load_is_detected_and_repaired(
    crash_after_bulk_load, run_sync, open_pipeline, store, dump
):
    assert len(crash_after_bulk_load) == 2 and read_integer_objects(store)
    assert run_sync("--snapshot", dump).code == 0
    assert read_integer_objects(store) == DUMP_VALUES
    with open_pipeline() as pipeline:
        assert len(pipeline.cursor.read_records()) == 1


def test_interrupted_bulk_load_rejects_another_dump(crash_after_bulk_load, run_sync, dump):
    dump.write_text(format_nquads([7, *DUMP_VALUES[1:]]))
    assert "snapshot has changed" in run_sync("--snapshot", dump).err


def test_bulk_load_and_sparql_store_the_same_quads(log, tmp_path):
    objects = ['"01"^^<http://www.w3.org/2001/XMLSchema#int>', '"é\\\\u0041\\n"@EN--rtl', "_:b"]
    objects += [f"<<( _:b {P} {format_integer('+1')} )>>", '""']
    text = "".join(
        f"<urn:s{n}> {P} {o} {g} .\n" for n in range(5) for o in objects for g in ("", G)
    )
    (tmp_path / "dump.nq").write_text(text)
    arguments = ("sync", log, "--snapshot", tmp_path / "dump.nq", "--labels", "plain", "--to")
    assert run_cli(*arguments, tmp_path / "bulk").code == 0
    assert run_cli(*arguments, tmp_path / "sparql", "--batch-size", 1).code == 0
    assert len(read_quads(tmp_path / "bulk")) == 50
    assert read_quads(tmp_path / "bulk") == read_quads(tmp_path / "sparql")


@pytest.mark.slow
def test_killed_load_converges(log, dump, oxigraph):
    dump.write_text(format_nquads(range(12_000)))
    command = [SYNCD, "sync", log, "--to", oxigraph.url, "--snapshot", dump, "--batch-size", "1"]
    with subprocess.Popen(command) as process:
        wait_until(lambda: read_quads(oxigraph.url))
        process.kill()
    subprocess.run(command, check=True)
    assert read_integer_objects(oxigraph.url) == list(range(12_000))


def test_bulk_batches_are_larger_than_others(run_sync, dump, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_SIZE", 2**17)
    monkeypatch.setattr(bulk_load, "MAX_BULK_ROWS", 250_000)
    dump.write_text(format_nquads(range(12_000)))
    # One batch holds the dump, and one moves on to the log.
    assert run_sync("--snapshot", dump, "--json").json["batches"] == 2


def test_halt_during_a_bulk_load_releases_the_store(run_sync, store, dump):
    dump.write_text(format_nquads(range(50)) + "?\n")
    gc.disable()
    try:
        assert run_sync("--snapshot", dump).code == 65
        assert len(pyoxigraph.Store(store)) > 30
    finally:
        gc.enable()
