"""Patches from other producers, and from standard input."""

from io import BytesIO

import pytest

from syncd import RDFChangesGraphs
from syncd.diff.quad_history import RowCollector
from syncd.formats.patch_thrift.writer import RDFChangesWriterBinary
from syncd.sources.patch_file import read_patch
from tests.support import build_patch, read_integer_objects, read_quads, run_cli

UUID = "0b6f2a54-1c1e-4b0e-8d55-7d1f2e3a4b5"


@pytest.mark.parametrize("is_binary", [False, True])
def test_bare_uuid_is_an_id_and_prev_is_checked(log, store, is_binary):
    for number, prev in ((1, None), (2, f"{UUID}1"), (3, f"{UUID}1")):
        scheme = "uuid:" if is_binary else ""
        text = f"H id <{scheme}{UUID}{number}> .\n" + (f"H prev <{prev}> .\n" if prev else "")
        content = (text + build_patch(f"[A S P {number}]")).encode()
        if is_binary:
            read_patch(content, RDFChangesWriterBinary(output := BytesIO()))
            content = output.getvalue().replace(b"\x29uuid:", b"\x24")  # With its length.
            assert b"uuid:" not in content
        (log / f"patch-{number}").write_bytes(content)
    result = run_cli("sync", log, "--to", store)
    assert (result.code, read_integer_objects(store)) == (
        65,
        [1, 2],
    ) and f"follows {UUID}1" in result.err


def test_aborted_transaction_may_have_any_number_of_bad_rows(log, store):
    bad_rows = "A <urn:s> <urn:p> .\n" * 1500
    (log / "patch-1").write_text(f"TX .\n{bad_rows}TA .\n{build_patch('[A S P 1]')}")
    assert (run_cli("sync", log, "--to", store).code, read_integer_objects(store)) == (0, [1])
    (log / "patch-2").write_text(f"TX .\n{bad_rows}TC .\n")
    assert run_cli("sync", log, "--to", store).code == 65


@pytest.mark.parametrize(("parameter", "expected"), [("drop", "<urn:g>"), ("select", "<urn:x:1>")])
def test_graph_pattern_may_be_a_string(parameter, expected):
    sink = RowCollector()
    content = build_patch("[A S P 1 G / A S P 2 <urn:x:1>]").encode()
    read_patch(content, RDFChangesGraphs(sink, **{parameter: "urn:x:*"}))
    assert [row[4] for row in sink.take_rows()] == [expected]


@pytest.mark.parametrize("is_stdin_first", [False, True])
def test_blank_node_labels_of_standard_input_do_not_merge(log, store, is_stdin_first):
    (log / "patch-1").write_text(build_patch("[A _:b0 P 1]"))
    first, second = ("-", log) if is_stdin_first else (log, "-")

    def run_sync(source, *options):
        return run_cli(
            "sync", source, "--to", store, *options, stdin=build_patch("[A _:b0 P 2]").encode()
        )

    assert run_sync(first).code == 0
    result = run_sync(second)
    assert result.code == 78 and "labels would merge" in result.err and len(read_quads(store)) == 1
    assert run_sync(second, "--skolem-base", "urn:example:genid:").code == 0
    assert len({subject for subject, *_ in read_quads(store)}) == 2


def test_runs_without_a_cursor_share_labels(store):
    for notation in ("[A _:b0 P 1 / A _:b0 P 2]", "[D _:b0 P 1]"):
        assert run_cli("sync", "-", "--to", store, stdin=build_patch(notation).encode()).code == 0
    assert read_integer_objects(store) == [2]
