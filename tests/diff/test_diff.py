import gzip
import io
import random
import subprocess
import tempfile

import pyoxigraph
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from syncd import diff_datasets
from syncd.diff.quad_diff import QuadDiff
from syncd.diff.quad_history import RowCollector
from syncd.filesystem import external_sort
from syncd.formats.rdf.nquads_writer import format_nquads_line
from tests.support import SYNCD, build_patch, read_integer_objects, read_quads, run_cli

BLANKS = st.sampled_from([f"<_:n{number}>" for number in range(6)])
NODES = BLANKS | BLANKS | st.just("<urn:s>")
OBJECTS = st.one_of(
    NODES,
    NODES,
    st.sampled_from(['"a"', '"a"@en', '"<_:n1> %d \\" <_:n2>"']),
    st.builds("<<( {} <urn:p> {} )>>".format, NODES, NODES),
)
GRAPHS = st.sampled_from(["", "", "", "<urn:g>", "<_:n0>"])
DATASETS = st.lists(
    st.tuples(GRAPHS, NODES, st.sampled_from(["<urn:p>", "<urn:q%20>"]), OBJECTS).map("\t".join),
    max_size=10,
)


def diff_lines(old, new, **options):
    with QuadDiff(**options) as difference:
        difference.compare_quads(old, new)
        return list(difference.generate_rows())


def apply_rows(rows, state):
    for op, s, p, o, g in rows:
        line = "\t".join((g, s, p, o))
        assert (line in state) == (op == "D")
        state ^= {line}


def canonicalize_dataset(dataset):
    """Canonicalize `dataset` with Oxigraph, as an independent oracle."""
    text = "".join(format_nquads_line(*external_sort.decode_row("A", line)[1:]) for line in dataset)
    parsed = pyoxigraph.Dataset(pyoxigraph.parse(text, pyoxigraph.RdfFormat.N_QUADS))
    parsed.canonicalize(pyoxigraph.CanonicalizationAlgorithm.UNSTABLE)
    return sorted(map(str, parsed))


def build_edge_lines(pairs, seed):
    """Return quad lines that are isomorphic for every `seed`, with random labels and order."""
    names = sorted({node for pair in pairs for node in pair}, key=str)
    generator = random.Random(seed)
    label = dict(zip(names, generator.sample(range(10**6), len(names)), strict=True))
    lines = [f"\t<_:{label[a]}>\t<urn:p>\t<_:{label[b]}>" for a, b in pairs]
    return generator.sample(lines, len(lines))


def build_cycle(name, size):
    return [((name, index), (name, (index + 1) % size)) for index in range(size)]


@settings(max_examples=40)
@given(st.lists(DATASETS, min_size=1, max_size=4))
def test_a_series_of_diffs_gives_the_last_version(versions):
    state = set()
    for old, new in zip([[], *versions], versions, strict=False):
        apply_rows(diff_lines(old, new), state)
        assert canonicalize_dataset(state) == canonicalize_dataset(new)


@settings(max_examples=40)
@given(DATASETS, st.lists(DATASETS, min_size=1, max_size=3))
def test_diff_with_original_labels_reaches_each_version(first, versions):
    state = set(first)
    for new in versions:
        apply_rows(diff_lines(list(state), new, keep_old_labels=True), state)
        assert canonicalize_dataset(state) == canonicalize_dataset(new)
        assert not diff_lines(list(state), new, keep_old_labels=True)


@settings(max_examples=100)
@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), max_size=16))
def test_diff_ignores_labels_and_order(pairs):
    assert not diff_lines(build_edge_lines(pairs, 1), build_edge_lines(pairs, 2))


@pytest.mark.parametrize(
    "pairs",
    [
        [(index, index + 1) for index in range(2000)],
        build_cycle("a", 2000),
        [("hub", index) for index in range(2000)],
        [(index // 2, index) for index in range(2, 2048)],
        [pair for name in range(500) for pair in build_cycle(name, 3)],
        [(a, b) for a in range(20) for b in range(20)],
        [
            e
            for n, size in enumerate((6, 3, 3))
            for a, b in build_cycle(n, size)
            for e in ((a, b), (9, a))
        ],
    ],
    ids=["chain", "ring", "star", "tree", "duplicates", "clique", "unequal rings on a hub"],
)
def test_symmetric_structures_give_no_rows(pairs):
    assert not diff_lines(build_edge_lines(pairs, 1), build_edge_lines(pairs, 2))


def test_removing_one_duplicate_component_gives_one_delete():
    duplicates = [f"\t<urn:s>\t<urn:p>\t<_:{name}>" for name in "abc"]
    assert [row[0] for row in diff_lines(duplicates, duplicates[1:])] == ["D"]


def test_canonical_labels_are_stable_across_releases():
    cycle = ["\t<_:a>\t<urn:p>\t<_:b>", "\t<_:b>\t<urn:p>\t<_:c>", "\t<_:c>\t<urn:q>\t<_:a>"]
    label_prefix = "<_:b1-ca176c8aa5b905509890391e9b8f9580-0-"
    assert [(s, o) for _, s, _, o, _ in diff_lines([], cycle)] == [
        (f"{label_prefix}0>", f"{label_prefix}2>"),
        (f"{label_prefix}1>", f"{label_prefix}0>"),
        (f"{label_prefix}2>", f"{label_prefix}1>"),
    ]


def test_diff_ignores_syntax_and_escaping(tmp_path):
    (old := tmp_path / "old.ttl").write_bytes(
        b'\xef\xbb\xbf@prefix : <urn:> .\r\n:s :p [ :q "a"@EN ], 1, "gone" .'
    )
    (new := tmp_path / "new.nt.gz").write_bytes(
        gzip.compress(
            b'_:x <urn:q> "\\u0061"@en .\n<urn:s> <urn:p> _:x .\n<urn:s> <urn:p> "n\xc3\xa9" .\n'
            b'<urn:s> <urn:p> "1"^^<http://www.w3.org/2001/XMLSchema#integer> .\n'
        )
    )
    assert run_cli("diff", old, new).out.splitlines()[1:] == [
        "TX .",
        'D <urn:s> <urn:p> "gone" .',
        'A <urn:s> <urn:p> "né" .',
        "TC .",
    ]


@pytest.mark.parametrize("options", [[], ["--transaction-size", 2]])
def test_separate_runs_sync_to_the_last_file(tmp_path, log, store, options):
    old = "/dev/null"
    for number, members in enumerate(("1 2 3", "1 2 4", "5")):
        (new := tmp_path / f"v{number}.ttl").write_text(f"<urn:s> <urn:p> ({members}), (7 7) .")
        (log / f"patch-{number}").write_text(run_cli("diff", old, new, *options).out)
        old = new
    assert run_cli("sync", log, "--to", store).code == 0
    assert sorted(o[1] for _, _, o, _ in read_quads(store) if o[0] == '"') == ["5", "7", "7"]
    assert len(read_quads(store)) == 8


def test_append_mirrors_a_dump(tmp_path, store):
    log, dump = tmp_path / "new-log", tmp_path / "dump.ttl"
    for objects, files in (("1, 2", 1), ("2, 1", 1), ("2, 3", 2)):
        dump.write_text(f"<urn:s> <urn:p> {objects} .")
        assert run_cli("diff", "--append", log, dump).code == 0
        assert len(list(log.glob("patch-*"))) == files
    first, second = (path.read_text().split() for path in sorted(log.glob("patch-*")))
    assert second[4:7] == ["H", "prev", first[2]]
    run_cli("sync", log, "--to", store)
    assert read_integer_objects(store) == [2, 3]


def test_append_preserves_labels_of_an_external_log(tmp_path, log):
    (log / "patch-1").write_text(build_patch('[A _:a P "stays" / A _:b P "goes"]'))
    (dump := tmp_path / "dump.ttl").write_text('[] <urn:p> "stays" .')
    run_cli("diff", "--append", log, dump)
    assert (log / "patch-2").read_text().endswith('TX .\nD <_:b> <urn:p> "goes" .\nTC .\n')


def test_append_rejects_a_log_without_its_first_patch(tmp_path, log):
    (dump := tmp_path / "dump.ttl").write_text("<urn:s> <urn:p> 1, 2 .")
    run_cli("diff", "--append", log, dump, "--transaction-size", 1)
    min(log.glob("patch-*")).unlink()
    contents = {path: path.read_bytes() for path in log.glob("patch-*")}
    result = run_cli("diff", "--append", log, dump)
    assert result.code == 65 and "patch-000002.rdfp" in result.err
    assert {path: path.read_bytes() for path in log.glob("patch-*")} == contents


def test_empty_or_invalid_dump_does_not_modify_the_log(tmp_path, log):
    (log / "patch-1").write_text(build_patch("[A S P 1]"))
    (empty := tmp_path / "empty.ttl").write_text("# nothing\n")
    (invalid := tmp_path / "broken.nt").write_text('<urn:s> <urn:p> "a" .\n<urn:s> <urn:p\n')
    (truncated := tmp_path / "cut.nt.gz").write_bytes(
        gzip.compress(b'<urn:s> <urn:p> "a" .\n')[:-9]
    )
    for dump, code, expected_text in (
        (empty, 65, "--force"),
        (invalid, 65, "line 2"),
        (truncated, 75, "truncated"),
    ):
        result = run_cli("diff", "--append", log, dump)
        assert (result.code, expected_text in result.err) == (code, True)
    assert len(list(log.glob("patch-*"))) == 1
    assert "-1" in run_cli("diff", "--append", log, empty, "--force").out


def test_invalid_arguments_are_reported(tmp_path, log):
    (file := tmp_path / "a.ttl").touch()
    (unknown := tmp_path / "a.csv").touch()
    assert "input file does not exist" in run_cli("diff", file, tmp_path / "b.ttl").err
    assert ".ttl" in run_cli("diff", unknown, file).err
    assert "--append" in run_cli("diff", log, file).err
    assert "requires a log directory" in run_cli("diff", "--append", file, file).err


def test_full_temporary_directory_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(external_sort, "RUN_SIZE", 1)
    monkeypatch.setattr(
        tempfile, "TemporaryFile", lambda: io.BufferedRandom(io.FileIO("/dev/full", "w+"))
    )
    (file := tmp_path / "a.ttl").write_text("<urn:s> <urn:p> 1 .")
    result = run_cli("diff", file, file)
    assert (result.code, result.out, "[temporary-file-failed]" in result.err) == (75, "", True)


def test_binary_patch_syncs(tmp_path, log, store):
    (new := tmp_path / "new.ttl").write_text("<urn:s> <urn:p> 1, 2 .")
    command = [SYNCD, "diff", "/dev/null", new, "--format", "binary"]
    (log / "patch-1.trp").write_bytes(subprocess.check_output(command))
    run_cli("sync", log, "--to", store)
    assert read_integer_objects(store) == [1, 2]


def test_value_is_retained_when_another_lexical_form_is_deleted(tmp_path, log, store):
    for objects, expected_summary in (("1, 01, 2, 3", "+4 -0"), ("1, 2", "+1 -2")):
        (dump := tmp_path / "dump.ttl").write_text(f"<urn:s> <urn:p> {objects} .")
        assert run_cli("diff", "--append", log, dump).out.startswith(expected_summary)
        run_cli("sync", log, "--to", store)
    assert read_integer_objects(store) == [1, 2]


def test_dump_that_is_open_for_writing_is_not_appended(log, tmp_path):
    with open(dump := tmp_path / "dump.ttl", "wb", buffering=0) as writer:
        writer.write(b"<urn:s> <urn:p> 12.")
        assert run_cli("diff", "--append", log, dump).code == 75
        assert not list(log.glob("patch*"))
        writer.write(b"95 .")
    assert run_cli("diff", "--append", log, dump).code == 0
    assert '"12.95"' in next(log.glob("patch*")).read_text()


@pytest.mark.parametrize("batch_size", [1, 2, 3, 256])
def test_retained_literal_is_restored_across_batches(batch_size, monkeypatch):
    monkeypatch.setattr(external_sort, "BATCH_SIZE", batch_size)
    old = [
        f'\t<urn:{subject}>\t<urn:p>\t"{lexical}"^^<http://www.w3.org/2001/XMLSchema#integer>'
        for subject in "abc"
        for lexical in ("09", "1", "2", "3", "4", "5", "9")
    ]
    for deleted, restored in ((old[7], old[13]), (old[13], old[7])):
        rows = diff_lines(old, [line for line in old if line != deleted])
        assert rows == [*map(external_sort.decode_row, "DA", (deleted, restored))]


def test_large_files_that_two_processes_read_give_the_same_result(tmp_path):
    paths = [tmp_path / "old.nt", tmp_path / "new.nt"]
    for start, path in enumerate(paths):
        path.write_text(
            "".join(
                f'<urn:s> <urn:p> "{number:050}" .\n_:{start}b{number} <urn:p> "{number}" .\n'
                for number in range(start, start + 4000)
            )
        )

    def run_diff():
        return subprocess.run([SYNCD, "diff", *paths], capture_output=True, text=True, check=False)

    collector = RowCollector()
    assert diff_datasets(*paths, collector).unchanged == 7998
    expected_rows = [f"{' '.join(row)}." for row in collector.take_rows()]
    assert run_diff().stdout.splitlines()[2:-1] == expected_rows
    for path in paths:
        with path.open("a") as file:
            file.write("<urn:s> <urn:p\n")
        result = run_diff()
        assert (result.returncode, result.stdout) == (65, "")
        assert f"{path}, line 8001" in result.stderr and "Traceback" not in result.stderr
